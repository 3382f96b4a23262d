import json
import shutil

import pytest
import torch
import torch.distributed as dist

from examples.models import init_group
from schedproof import inductor_options, verify
from schedproof.inductor.saving import finish_saving, saver_for
from tests.support.inductor import c10d, gather_then_reduce, squares
from tests.support.wrappers import DATA, reasons, text_of

pytestmark = pytest.mark.usefixtures("no_cxx")


def gather(x):
    return c10d.wait_tensor(c10d.all_gather_into_tensor(x, 2, "0"))


def scatter(x):
    return c10d.wait_tensor(c10d.reduce_scatter_tensor(x, "sum", 2, "0"))


def run_rank(rank, folder, functions):
    init_group(rank, 2)
    torch._dynamo.reset()
    compiled = {f: torch.compile(f, options=inductor_options(save=folder)) for f in set(functions)}
    for function in functions:
        compiled[function](torch.ones(4))


def test_every_call_is_saved_in_its_order(tmp_path):
    run_rank(0, tmp_path, [gather, scatter, gather, scatter])
    [manifest] = tmp_path.glob("*.json")
    codes = [(tmp_path / name).read_text() for name in json.loads(manifest.read_text())["calls"]]
    assert ["all_gather_into_tensor" in code for code in codes] == [True, False, True, False]
    assert verify(tmp_path).verdict == "unknown"  # Rank 1 is missing.
    # Both ranks compile in one order, and only their later calls differ.
    run_rank(1, tmp_path, [gather, scatter, scatter, gather])
    assert "mismatched-message" in [finding.code for finding in verify(tmp_path).findings]


def test_a_run_that_fails_before_its_first_call_leaves_no_proof_of_an_earlier_one(tmp_path):
    shutil.copytree(DATA / "saved_v1", tmp_path, dirs_exist_ok=True)
    inductor_options(save=tmp_path)
    assert json.loads((tmp_path / "rank0.schedproof-wrappers.json").read_text())["calls"] == []


def test_a_refuted_compile_leaves_no_proof_of_an_earlier_run(tmp_path):
    shutil.copytree(DATA / "saved_v1", tmp_path, dirs_exist_ok=True)
    dist.destroy_process_group()
    options = inductor_options({"reorder_for_locality": True}, save=tmp_path)
    init_group(0, 2)
    with pytest.raises(Exception, match="Inductor's code is not proved"):
        torch.compile(gather_then_reduce, options=options)(*squares())
    assert json.loads((tmp_path / "rank0.schedproof-wrappers.json").read_text())["calls"] == []


def test_a_graph_before_or_after_the_group_makes_no_world_of_one(tmp_path):
    dist.destroy_process_group()
    saver_for(tmp_path).called(text_of("pass"), {})
    init_group(0, 2)
    saver_for(tmp_path).called(text_of("x.zero_()"), {})
    dist.destroy_process_group()
    saver_for(tmp_path).called(text_of("pass"), {})
    finish_saving()
    assert "rank 1 is missing" in reasons(verify(tmp_path, engine="graph"))
