"""torch's schedule objects, on a process group that sends nothing."""

import operator
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, build_stage, schedules
from torch.distributed.pipelining._utils import PipeInfo
from torch.nn.functional import mse_loss
from torch.testing._internal.distributed.fake_pg import FakeStore

from examples import deferred_receives
from schedproof import InputError, snapshot
from schedproof.proofs.pipeline.check import pipeline_plan
from tests.support.pipelines import TRANSPORTS, around, check, codes, table

SHARDED = around("UNSHARD", "REDUCE_GRAD RESHARD")
LOOP = "0F0,2F0,2B0,0B0 / 1F0,3F0,3B0,1B0"
V = "0F0,3F0,3B0,0B0 / 1F0,2F0,2B0,1B0"


@pytest.fixture
def second_of_two():
    dist.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    yield
    dist.destroy_process_group()


def stage(index, stages=2, wrapper=None):
    module = torch.nn.Linear(2, 2)
    if wrapper == "fsdp":
        fully_shard(module, mesh=DeviceMesh("cpu", [0, 1]))
    if wrapper == "ddp":
        module = torch.nn.parallel.DistributedDataParallel(module, init_sync=False)
    return PipelineStage(module, index, stages, torch.device("cpu"))


def stand_in(stages):
    return SimpleNamespace(
        num_stages=stages, group_size=stages, group_rank=0, stage_index=0, submod=None
    )


def loaded(text, stages, format=None, kind=schedules._PipelineScheduleRuntime, **options):
    rows = dict(enumerate(table(text).rows))
    rows = {rank: list(map(schedules._Action.from_str, row)) for rank, row in rows.items()}
    schedule = kind(stages, 1 + ("0F1" in text), **{"loss_fn": mse_loss, **options})
    format = format or ("compute_comms" if "SEND" in text else "compute_only")
    schedule._prepare_schedule_with_comms(rows, format)
    return schedule


@pytest.mark.parametrize("kind", [schedules.Schedule1F1B, schedules.ScheduleGPipe])
@pytest.mark.parametrize(("stages", "microbatches"), [(1, 2), (2, 2), (2, 3), (4, 4), (5, 8)])
def test_a_stock_loop_is_proved_under_every_transport(kind, stages, microbatches):
    schedule = kind(stand_in(stages), microbatches)
    assert [codes(schedule, p2p=p2p) for p2p in TRANSPORTS] == [""] * 4
    assert not check(schedule).warnings


def test_1f1b_is_judged_by_its_loop_and_not_by_its_table():
    schedule = schedules.Schedule1F1B(stand_in(2), 2)
    assert codes(type(snapshot(schedule))(schedule.pipeline_order)) == "extra-task lost-task"
    report = check(schedule)
    assert report
    assert report.notes == [
        "read from the loop that it runs, with 2 ranks, 2 stages and 2 microbatches"
    ]
    assert [each[:25] for each in report.assumptions[1:]] == ["every rank runs this loop"]
    queues = pipeline_plan(schedule).queues
    assert ",".join(queues["rank1"]) == (
        "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1,1REDUCE_GRAD"
    )
    # Without its batches, that very order hangs.
    assert codes(" / ".join(",".join(queues[f"rank{rank}"]) for rank in range(2))) == "deadlock"


def test_a_loop_gets_a_second_opinion():
    report = check(schedules.Schedule1F1B(stand_in(2), 2), engine="auto")
    assert report.claim("deadlock-free").engines == ["graph", "z3"] and report


def test_the_snapshot_of_a_loop_is_its_computation():
    schedule = schedules.Schedule1F1B(stand_in(2), 2)
    before = snapshot(schedule)
    assert before.to_csv() == "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n"
    assert before.microbatches == 2
    assert codes(schedule, before) == codes(before, schedule) == ""


def test_objects_that_are_not_modelled_or_have_nothing_loaded_are_refused():
    with pytest.raises(InputError, match="lock step"):
        check(schedules.PipelineScheduleMulti([stand_in(4)], 8))
    with pytest.raises(InputError, match="no pipeline_order_with_comms"):
        check(schedules._PipelineScheduleRuntime([stand_in(4)], 8))
    own_loop = type("Own", (schedules._ScheduleForwardOnly,), {"_step_microbatches": print})
    with pytest.raises(InputError, match="no pipeline_order to check"):
        check(own_loop(stand_in(4), 8))
    with pytest.raises(InputError, match="is needed; got object"):
        check(object())
    edited = loaded(around(), [stand_in(2)])
    edited.pipeline_order_with_comms[0].append(None)
    with pytest.raises(InputError, match="has an idle cell"):
        check(edited)
    edited.pipeline_order_with_comms = {0: ["0F0", "0B0"]}
    with pytest.raises(InputError, match="has 2 stages, but its table has 1"):
        check(edited)


def test_activations_are_unknown_if_real_stages_have_no_loss_to_free_them(second_of_two):
    def verdict(**options):
        schedule = schedules.Schedule1F1B(stage(1), 2, **options)
        return check(schedule, memory=2).claim("activations").verdict

    assert (verdict(loss_fn=mse_loss), verdict()) == ("proved", "unknown")
    assert codes(schedules._ScheduleForwardOnly(stage(1), 2), inference=True, memory=2) == ""


def test_a_function_of_the_users_leaves_the_activations_unknown():
    schedule = loaded(around(), [stand_in(2)])
    schedule.register_custom_function(schedules.FORWARD, print)
    for limit in (1, 2):
        assert check(schedule, memory=limit).claim("activations").verdict == "unknown"


def test_cells_that_a_pass_left_as_text_are_refused():
    edited = loaded(around(), [stand_in(2)])
    edited.pipeline_order_with_comms[1] = snapshot(edited).rows[1]
    with pytest.raises(InputError, match="has a cell of type str, which torch cannot run"):
        check(edited)


def test_a_step_of_the_users_is_assumed_to_run_torchs():
    stock = schedules.ScheduleGPipe(stand_in(2), 2)
    own = type("Timed", (schedules.ScheduleGPipe,), {"step": lambda self: None})(stand_in(2), 2)
    assert check(own).assumptions == [
        *check(stock).assumptions,
        "Timed's own step() runs torch's step() once on every rank",
    ]


def test_a_live_schedule_knows_how_many_microbatches_it_needs():
    live = deferred_receives.on_paper("LoopedBFS", False)
    for row in live.pipeline_order_with_comms.values():
        row[:] = [action for action in row if action.microbatch_index != 3]
    assert codes(live) == "lost-task"


def test_a_table_that_was_loaded_as_it_is_needs_its_sends():
    assert codes(loaded("0F0,0B0 / 1F0,1B0", [stand_in(2)], "compute_comms")) == "lost-task"
    assert codes(loaded("0F0,0B0 / 1F0,1B0", [stand_in(2)], "compute_only")) == ""


@pytest.mark.parametrize(
    ("text", "wrapper", "options", "expected"),
    [
        (around(after=""), None, {}, "scale_grads=True, but no stage has a REDUCE_GRAD, so torch"),
        (around(after=""), None, {"scale_grads": False}, ""),
        (around(after=""), None, {"loss_fn": None}, "unscaled-gradients"),
        ("0F0,0SEND_F0,0RECV_B0,0B0 / 1RECV_F0,1F0,1B0,1SEND_B0", None, {}, ""),
        (around("UNSHARD", "RESHARD"), "fsdp", {"scale_grads": False}, "1 is wrapped in FSDP, but"),
        (around("UNSHARD", "RESHARD"), None, {"scale_grads": False}, "unscaled-gradients"),
        (SHARDED, "fsdp", {}, ""),
        (around(), "fsdp", {}, "1UNSHARD is missing"),
    ],
)
def test_an_object_shows_which_fsdp_actions_it_needs(
    second_of_two, text, wrapper, options, expected
):
    report = check(loaded(text, [stage(1, wrapper=wrapper)], **options))
    said = [*(each.message for each in report.findings), *(each.code for each in report.warnings)]
    assert [expected in each for each in said] == [True] * bool(expected)


def test_a_stand_in_for_a_stage_shows_nothing_of_fsdp():
    report = check(loaded(around(after=""), [stand_in(2)], scale_grads=False))
    assert [warning.code for warning in report.warnings] == ["unscaled-gradients"]


def test_only_other_ranks_stages_are_assumed_to_be_unwrapped(second_of_two):
    assert len(check(loaded(around(), [stage(1)])).assumptions) == 3
    text = "0UNSHARD," + around().replace(" / ", ",0RESHARD / ")
    assert len(check(loaded(text, [stage(1)])).assumptions) == 2


@pytest.mark.parametrize(
    ("text", "held", "options", "message"),
    [
        (LOOP, [1, 3], {}, ""),
        (LOOP, [1, 3], {"loss_fn": None}, ""),
        (V, [1, 2], {}, ""),
        (V, [1, 3], {}, "rank 1 was given stages 1 and 3, but its actions need stages 1 and 2"),
        (LOOP, [3, 1], {}, "rank 1 was given stages 3 and 1, but its actions need stages 1 and 3"),
        (LOOP, [1], {}, "rank 1 was given stage 1, but its actions need stages 1 and 3"),
        (V, [1, 2], {"loss_fn": None}, "stages 1 and 2 share a rank, and without a loss"),
    ],
)
def test_a_rank_needs_the_stages_of_its_row(second_of_two, text, held, options, message):
    report = check(loaded(text, [stage(index, 4) for index in held], **options))
    found = [(each.code, each.message[: len(message)]) for each in report.findings]
    assert found == [("unfit-stages", message)] * bool(message)


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("1F0,1I0,1F1,1B1,1W0", {}, "unfit-stages"),
        ("1F0,1I0,1F1,1B1,1W0", {"loss_fn": None}, ""),
        ("1F0,1I0,1F1,1W0,1B1", {}, ""),
    ],
)
def test_ddp_needs_a_whole_backward_last(second_of_two, row, options, expected):
    text = f"0F0,0F1,0B0,0B1 / {row}"
    assert codes(loaded(text, [stage(1, wrapper="ddp")], **options)) == expected
    assert codes(loaded(text, [stage(1)], **options)) == ""
    assert codes(loaded("1F0,1B0 / 0F0,0I0,0W0", [stage(0, wrapper="ddp")], **options)) == ""


def test_a_first_stages_own_w_averages_nothing_under_ddp(second_of_two):
    first = stage(0, wrapper="ddp")
    first.dw_builder = lambda: lambda: None
    assert codes(loaded("1F0,1B0 / 0F0,0I0,0W0", [first])) == "unfit-stages"
    assert codes(loaded("1F0,1B0 / 0F0,0B0", [first])) == ""


def test_a_loop_needs_one_rank_for_each_stage(second_of_two):
    assert codes(schedules.Schedule1F1B(stage(1, wrapper="fsdp"), 4)) == ""
    assert codes(schedules.Schedule1F1B(stage(0), 4)) == "unfit-stages"
    (finding,) = check(schedules.Schedule1F1B(stage(1, 4), 4)).findings
    assert finding.message == (
        "the actions put stage 2 on rank 2, but the stage objects look for it on rank 0"
    )
    assert finding.hint.startswith("give the schedule one rank for each row")


def traced(skip):
    """The middle one of three stages. The first has two outputs."""
    graph = torch.fx.Graph()
    first = graph.call_module("submod_0", (graph.placeholder("x"),))
    near, far = (graph.call_function(operator.getitem, (first, index)) for index in (0, 1))
    graph.call_module("submod_2", (graph.call_module("submod_1", (near,)), *[far] * skip))
    return build_stage(torch.nn.Linear(2, 2), 1, PipeInfo(graph, 3, False), torch.device("cpu"))


def test_a_skip_connection_is_never_proved():
    text = "0F0,0B0 / 1F0,1B0 / 2F0,2B0"
    dist.init_process_group("fake", rank=1, world_size=3, store=FakeStore())
    try:
        plain, skipping = traced(False), traced(True)
    finally:
        dist.destroy_process_group()
    assert codes(loaded(text, [plain])) == codes(schedules.Schedule1F1B(plain, 3)) == ""
    (finding,) = check(loaded(text, [skipping])).findings
    assert finding.message.startswith("stage 0 feeds stage 2, and torch's runtime raises")
    report = check(schedules.Schedule1F1B(skipping, 3))
    assert report.verdict == "unknown" and "stage 0 feeds stage 2" in report.claims[0].reason


@pytest.mark.parametrize("base", [schedules.Schedule1F1B, schedules.ScheduleGPipe])
def test_a_subclass_is_judged_only_if_torchs_loop_runs_it(base, monkeypatch):
    assert codes(type("Named", (base,), {})(stand_in(2), 2)) == ""
    own = type("Own", (base,), {"_step_microbatches": lambda self: None})(stand_in(2), 2)
    replaced = base(stand_in(2), 2)
    replaced._step_microbatches = print
    monkeypatch.setattr(base, "_step_microbatches", lambda self: None)
    for schedule in (own, replaced, base(stand_in(2), 2)):
        report = check(schedule)
        assert {claim.verdict for claim in report.claims} == {"unknown"} and not report.warnings
        assert "has a _step_microbatches of its own" in report.claims[0].reason


def test_a_custom_function_leaves_only_the_plans_own_faults_certain():
    def verdict(text):
        schedule = loaded(text, [stand_in(2)])
        schedule.register_custom_function(schedules.OVERLAP_F_B, print)
        return check(schedule)

    report = verdict(around())
    assert {claim.verdict for claim in report.claims} == {"unknown"}
    assert "a custom function for OVERLAP_F_B; to check the table alone" in report.claims[0].reason
    assert verdict(around(after="")).verdict == "unknown"
    assert verdict(around().replace("1RECV_F0,1RECV_F1", "1RECV_F1,1RECV_F0")).verdict == "refuted"


@pytest.mark.parametrize("kind", [schedules.Schedule1F1B, schedules.ScheduleGPipe])
def test_a_loop_needs_no_unshard_of_its_baselines_since_fsdps_hooks_do_that(kind):
    assert [codes(kind(stand_in(2), count), SHARDED) for count in (2, 3)] == ["", "extra-task"]


def test_an_object_is_read_for_inference_whatever_holds_its_rows():
    runtime = loaded("0F0,0B0 / 1F0,1B0", [stand_in(2)])
    for row in runtime.pipeline_order_with_comms.values():
        row[:] = [action for action in row if str(action).endswith("F0")]
    assert (codes(runtime, inference=True), codes(runtime)) == ("", "lost-task")
    own = type("Own", (schedules._ScheduleForwardOnly,), {"_step_microbatches": print})
    loop = own(stand_in(2), 1)
    loop.pipeline_order = {0: ["0F0"], 1: ["1F0"]}
    assert " for inference" in check(loop, inference=True).notes[0]


def test_eval_cannot_run_if_the_last_two_stages_share_a_rank():
    first = stand_in(3)
    first.group_size = 2
    schedule = loaded("0F0,0B0 / 1F0,2F0,2B0,1B0", [first])
    with pytest.raises(InputError, match="stages 1 and 2 share a rank"):
        check(schedule, inference=True)


def test_blame_judges_copies_by_the_object_and_the_baseline_by_its_table(second_of_two):
    def blame(text, baseline, wrapper=None, **options):
        (finding,) = check(loaded(text, [stage(1, wrapper=wrapper)], **options), baseline).findings
        return finding.blame

    bare = around(after="")
    half = f"{bare},1REDUCE_GRAD"
    assert blame(half, bare, scale_grads=False).tasks == ("1REDUCE_GRAD",)
    # With no REDUCE_GRAD at all, this object would fail still.
    assert blame(half, bare) is None
    assert blame("0F0,0B0 / 1F0,1I0,1W0", "0F0,0B0 / 1F0,1B0", "ddp") is None
