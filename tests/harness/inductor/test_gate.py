from unittest import mock

import pytest
import torch
from torch._inductor.fx_passes import bucketing, micro_pipeline_tp, overlap_scheduling, post_grad

from examples.models import toy_cost
from schedproof.inductor.stamp import read_stamps
from tests.support.inductor import c10d, code_of, compiled_reports, gather_then_reduce, squares

pytestmark = pytest.mark.usefixtures("no_cxx")
BUCKETS = {"bucket_all_gathers_fx": "all"}


def stages(report):
    return [stage.name for stamp in read_stamps(code_of(report)) for stage in stamp.stages]


def estimate(node, _size):
    return toy_cost(node)


def drop_a_wait(graph):
    wait = graph.find_nodes(op="call_function", target=c10d.wait_tensor.default)[0]
    wait.replace_all_uses_with(wait.args[0])
    graph.erase_node(wait)


def test_the_passes_that_touch_communication_are_proved_and_no_others():
    def step(x, first, second):
        for shard in (first, second):
            x = x @ c10d.wait_tensor(c10d.all_gather_into_tensor(shard, 2, "0"))
        return c10d.wait_tensor(c10d.all_reduce(x.clone().relu() + 0, "sum", "0"))

    [report] = compiled_reports(step, others=BUCKETS, check_passes=True)
    assert report and report.claim("same-values").verdict == "proved"
    assert stages(report) == [
        "Inductor's pass bucket_all_gathers",
        "Inductor's pass reinplace_inplaceable_ops",
        "the overlapped graph",
    ]


@pytest.mark.parametrize(
    "more",
    [
        pytest.param({}, marks=pytest.mark.nightly),
        pytest.param({"insert_overlap_deps": True}, marks=pytest.mark.nightly),
        {"insert_overlap_deps": True, "collective_bucketing": True},
    ],
)
def test_inductors_own_overlap_scheduling_is_proved(more):
    theirs = more | {
        "enable_overlap_scheduling": True,
        "custom_runtime_estimation": estimate,
        "compute_estimator": "analytical",
        "enable_fusion_regions": False,
        "pre_bucketing_fsdp_collectives": False,
    }
    others = {f"aten_distributed_optimizations.{key}": theirs[key] for key in theirs}
    # Its roofline model imports triton even when every cost is given.
    with mock.patch.object(overlap_scheduling, "estimate_roofline_runtime_ms", toy_cost):
        [report] = compiled_reports(others=others, check_passes=True)
    assert report and not report.warnings
    assert "Inductor's pass overlap_scheduling" in stages(report)


def test_a_pass_that_fails_is_named():
    with (
        mock.patch.object(bucketing, "bucket_all_gather", lambda gm, *_: drop_a_wait(gm.graph)),
        pytest.raises(Exception, match="output of Inductor's pass bucket_all_gathers is not"),
    ):
        compiled_reports(others=BUCKETS, check_passes=True)


def test_the_race_that_reinplacing_brings_about_is_named():
    others = {"reorder_for_locality": True}
    with pytest.raises(Exception, match="output of Inductor's pass reinplace_inplaceable_ops is"):
        compiled_reports(gather_then_reduce, squares(), others, check_passes=True)


def test_a_pass_that_crosses_two_results_is_named_though_nothing_races():
    def cross(gm, *_):
        target = c10d.all_gather_into_tensor.default
        first, second = gm.graph.find_nodes(op="call_function", target=target)
        first.args, second.args = second.args, first.args

    with (
        mock.patch.object(bucketing, "bucket_all_gather", cross),
        pytest.raises(Exception, match="output of Inductor's pass bucket_all_gathers is not"),
    ):
        compiled_reports(others=BUCKETS, check_passes=True)


def test_async_tp_is_named_though_inductor_does_not_observe_it():
    with (
        mock.patch.object(
            micro_pipeline_tp, "find_all_gather_patterns", lambda g: drop_a_wait(g) or []
        ),
        pytest.raises(Exception, match="output of Inductor's pass micro_pipeline_tp_pass is not"),
    ):
        compiled_reports(others={"_micro_pipeline_tp": True}, check_passes=True)


def test_a_change_between_two_passes_is_placed():
    sorts = iter([post_grad.stable_topological_sort, drop_a_wait])
    with (
        mock.patch.object(post_grad, "stable_topological_sort", lambda graph: next(sorts)(graph)),
        pytest.raises(Exception, match="step between bucket_all_gathers and reinplace_inplaceable"),
    ):
        compiled_reports(others=BUCKETS, check_passes=True)


def test_a_fault_that_was_there_before_is_not_blamed_on_the_pass():
    def racy(x, first, second):
        gathered = [c10d.all_gather_into_tensor(shard, 2, "0") for shard in (first, second)]
        early = c10d.all_reduce(x, "sum", "0")
        return torch.cat([early @ c10d.wait_tensor(each) for each in gathered])

    with pytest.raises(Exception, match="the input of Inductor's pass"):
        compiled_reports(racy, others=BUCKETS, check_passes=True)
