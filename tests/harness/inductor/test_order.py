from functools import partial

import pytest
import torch
from torch import nn
from torch._inductor.utils import fresh_cache
from torch.distributed.tensor import DTensor

from examples import models, under_inductor
from schedproof import inductor_options, verify
from schedproof.inductor.stamp import read_stamps
from tests.support.gloo import on_gloo
from tests.support.inductor import (
    NO_PROBES,
    c10d,
    code_of,
    compiled_reports,
    gather_then_reduce,
    letters,
    prefetchable,
    shards,
    squares,
)

pytestmark = pytest.mark.filterwarnings("error:.*(proved order|without overlap|without a proof)")
BUCKETS = dict.fromkeys(
    ("bucket_all_gathers", "bucket_reduce_scatters", "bucket_all_reduces"), True
)
MODELS = {
    "fsdp-llama": models.fsdp_model,
    "tp-llama": models.tp_model,
    "moe": models.moe_model,
    "moe-dynamic": partial(models.moe_model, dynamic=True),
}


@pytest.mark.usefixtures("no_cxx")
@pytest.mark.parametrize(
    "passes", [[], ["sink_waits", "raise_comms", "reorder_compute_for_overlap"]]
)
def test_the_order_outlasts_fusion_and_inductors_later_passes(passes):
    def step(x, *shards):
        for shard in shards:
            weight = c10d.wait_tensor(c10d.all_gather_into_tensor(shard * 2, 2, "0"))
            x = (x @ weight).relu()
        return c10d.wait_tensor(c10d.all_reduce(x, "sum", "0")) * (x @ weight)

    others = {
        "reorder_for_compute_comm_overlap": bool(passes),
        "reorder_for_compute_comm_overlap_passes": passes,
    }
    with torch._inductor.config.patch(estimate_op_runtime=lambda node: 1.0):
        [report] = compiled_reports(step, others=others, max_memory_growth=None)
    assert report and letters(code_of(report)) == "LLwMwMLMw"


@pytest.mark.usefixtures("no_cxx")
def test_a_launch_in_place_stays_behind_the_wait_of_one_that_reads_its_input():
    [report] = compiled_reports(gather_then_reduce, squares())
    assert "all_reduce_.default(buf0" in code_of(report)
    assert report and letters(code_of(report)).replace("M", "") == "LwLw"


@pytest.mark.usefixtures("no_cxx")
def test_a_graph_that_does_not_communicate_is_left_to_inductor():
    [report] = compiled_reports(lambda x: (x @ x.T).relu(), shards()[:1])
    assert report and [stamp.calls for stamp in read_stamps(code_of(report))] == [[]]


@pytest.mark.usefixtures("no_cxx")
def test_the_body_of_a_branch_is_overlapped_too():
    def step(flag, *args):
        return torch.cond(flag, prefetchable, lambda x, *_: x.clone(), args)

    [report] = compiled_reports(step, (torch.tensor(True), *shards()))
    assert report and not report.warnings and letters(code_of(report)) == "LLwMwM"


@pytest.mark.usefixtures("no_cxx")
def test_buckets_reach_the_emitted_code():
    [report] = compiled_reports(bucket_all_gathers=True, max_memory_growth=None, check_passes=True)
    assert report and report.claim("same-values").verdict == "proved"
    assert letters(code_of(report)).count("L") == 1


def checked_step(model, batch, **options):
    """The reports of a step that has eager mode's gradients, and keeps the proved order."""
    reports, given = [], [*model.parameters()]
    options = inductor_options(on_report=reports.append, **options)
    gradients = []
    for run in (torch.compile(model, fullgraph=True, options=options), model):
        found = torch.autograd.grad(run(batch).square().mean(), given)
        gradients.append([each.to_local() if isinstance(each, DTensor) else each for each in found])
    torch.testing.assert_close(*gradients)
    assert [(report.verdict, report.warnings) for report in reports] == [("proved", [])] * 2
    return reports


def linear_steps(rank, folder):
    """Layers with nothing between them need no C++ kernel."""
    torch.manual_seed(0)
    model = models.sharded(nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in "abc")), rank, 2)
    batch = torch.randn(256, 8) + rank
    both = {}, BUCKETS | {"max_memory_growth": None}
    with fresh_cache(), torch._inductor.config.patch(NO_PROBES):
        runs = [checked_step(model, batch, save=folder, **options) for options in both]
        return [[letters(code_of(report)) for report in reports] for reports in runs]


def test_a_sharded_step_has_eagers_gradients_on_gloo(tmp_path):
    for reordered, bucketed in on_gloo(linear_steps, 2, tmp_path):
        assert reordered == ["LLLwMwMwM", "MLMMLMMLwww"]
        assert "".join(bucketed).count("L") < 6
    assert verify(tmp_path)


@pytest.mark.nightly
def test_the_example_has_eagers_gradients(tmp_path):
    for reports, same in on_gloo(under_inductor.step, 2, tmp_path, timeout=1200):
        assert same and [report.verdict for report in reports] == ["proved", "proved"]
    assert verify(tmp_path)


def model_step(rank, name, options, folder):
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        reports = checked_step(*MODELS[name](rank=rank), save=folder, **options)
    return [read_stamps(code_of(report)) for report in reports]


@pytest.mark.nightly
@pytest.mark.parametrize("options", [{}, BUCKETS], ids=["reordered", "bucketed"])
@pytest.mark.parametrize("name", MODELS)
def test_real_models_have_eagers_gradients_in_the_proved_order(name, options, tmp_path):
    for stamps in on_gloo(model_step, 2, name, options, tmp_path, timeout=1200):
        assert all(stamp.calls for [stamp] in stamps)
    assert verify(tmp_path)
