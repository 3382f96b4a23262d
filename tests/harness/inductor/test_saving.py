import json

import pytest
import torch

from examples.models import init_group
from schedproof import inductor_options, verify
from tests.support.inductor import c10d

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
