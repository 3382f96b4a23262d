"""torch is the judge of what a rank holds, and of what inference returns."""

import logging
import weakref
from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from torch.distributed.pipelining import PipelineStage, schedules
from torch.nn.functional import mse_loss

from schedproof import InputError, PipelineSchedule, verify
from schedproof.specs.pipeline.activations import holdings
from schedproof.strategies import pipeline_schedules
from tests.support.gloo_pool import GlooPool, RankRaised, RanksHung, subgroup
from tests.support.pipeline_runs import WIDTH, Job, loads
from tests.support.pipelines import saved, table

pytestmark = pytest.mark.nightly
WORLD = 3
V = "0F0,0F1,3F0,3B0,3F1,3B1,0B0,0B1 / 1F0,2F0,1F1,2F1,2B0,1B0,2B1,1B1"


@pytest.fixture(scope="module")
def pool():
    with GlooPool(WORLD) as pool:
        yield pool


class Saved:
    def __init__(self, tensor):
        self.tensor = tensor.detach()


class Watched(torch.nn.Module):
    """Notes, after each forward, for how many of its rank's forwards autograd still has tensors."""

    def __init__(self, forwards, counts, view):
        super().__init__()
        linears = [torch.nn.Linear(WIDTH, WIDTH, dtype=torch.double) for _ in range(2)]
        self.layers = torch.nn.Sequential(linears[0], torch.nn.GELU(), linears[1], torch.nn.Tanh())
        self.forwards, self.counts, self.view = forwards, counts, view

    def forward(self, x):
        self.forwards.append(alive := weakref.WeakSet())

        def pack(tensor):
            alive.add(box := Saved(tensor))
            return box

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda box: box.tensor):
            y = self.layers(x)
        self.counts.append(sum(map(bool, self.forwards)))
        return y.view(1, WIDTH) if self.view else y


def stages_of(rank, rows, counts, views=()):
    """The whole model, this rank's stages, and each stage's rank."""
    logging.disable(logging.ERROR)
    group, forwards = subgroup(range(len(rows))), []
    cells = PipelineSchedule(rows).actions()
    ranks = {a.stage: at for at, row in enumerate(cells) for cell in row for a in cell}
    torch.manual_seed(0)
    whole = torch.nn.Sequential(*(Watched(forwards, counts, s in views) for s in sorted(ranks)))
    x = torch.empty(1, WIDTH, dtype=torch.double, requires_grad=True)
    stages = [
        PipelineStage(
            whole[s], s, len(ranks), torch.device("cpu"), x if s else x.detach(), x, group=group
        )
        for s in sorted(ranks)
        if ranks[s] == rank
    ]
    return whole, stages, ranks


def runtime(stages, rows, ranks, **options):
    """Puts the rows in place by hand, as `_load_csv` would after its demand for backwards."""
    microbatches = sum(cell.count("0F") for cell in rows[ranks[0]])
    schedule = schedules._PipelineScheduleRuntime(stages, microbatches, **options)
    order = {r: [schedules._Action.from_str(c) for c in row if c] for r, row in enumerate(rows)}
    if "SEND" not in str(rows):
        order = schedules._add_send_recv(order, ranks.__getitem__, len(ranks))
    schedule.pipeline_order_with_comms = order
    for stage in stages:
        stage.stage_index_to_group_rank = ranks
    return schedule, torch.randn(microbatches, WIDTH, dtype=torch.double)


def counts_in_a_step(rank, rows, loss_fn=mse_loss, views=(), outputs=True):
    _, stages, ranks = stages_of(rank, rows, counts := [], views)
    if not stages:
        return None
    schedule, x = runtime(stages, rows, ranks, loss_fn=loss_fn, scale_grads=False)
    for _ in range(2):
        counts.clear()
        last = stages[-1].is_last and loss_fn
        schedule.step(*[x] * stages[0].is_first, target=x if last else None, return_outputs=outputs)
    return counts, verify(schedule, engine="graph", p2p="buffered", memory=99).claim("activations")


def infers(rank, rows, how="step"):
    """Whether the outputs are the unsplit model's, and the verdict on the live object."""
    whole, stages, ranks = stages_of(rank, rows, [])
    if not stages:
        return True, None
    schedule, x = runtime(stages, rows, ranks, loss_fn=mse_loss if how == "eval" else None)
    if how == "loop":
        schedule = schedules._ScheduleForwardOnly(stages[0], len(x))
    verdict = None
    with suppress(InputError):
        verdict = verify(schedule, engine="graph", p2p="buffered", inference=True).verdict
    target = {"target": x} if how == "eval" and stages[-1].is_last else {}
    with torch.no_grad():
        for _ in range(2):
            y = (schedule.eval if how == "eval" else schedule.step)(
                *[x] * stages[0].is_first, **target
            )
        return not stages[-1].is_last or torch.allclose(y, whole(x)), verdict


def forwards_of(schedule):
    kept = ("F", "SEND_F", "RECV_F")
    rows = schedule.actions()
    return [[str(a) for cell in row for a in cell if a.kind in kept] for row in rows]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(schedule=pipeline_schedules(max_ranks=WORLD))
def test_autograd_never_keeps_more_than_is_counted(pool, schedule):
    results = pool.run(counts_in_a_step, schedule.rows)
    for row, (real, claim) in zip(schedule.actions(), results, strict=False):
        ours = [len(held) for at, held in holdings(row) for a in row[at] if a.kind == "F"]
        assert all(seen <= counted for seen, counted in zip(real, ours, strict=True)), (real, ours)
        assert real == ours or any(len(cell) > 1 for cell in row)
        assert claim.verdict == "proved"


def test_a_view_from_a_split_last_stage_keeps_activations_as_the_report_says(pool):
    schedule = table("0F0,0B0,0F1,0B1 / 1F0,1I0,1W0,1F1,1I1,1W1")
    assert "returns no view" in verify(schedule, engine="graph", memory=1).assumptions[-1]
    for outputs, counts in ((True, [1, 2]), (False, [1, 1])):
        assert pool.run(counts_in_a_step, schedule.rows, mse_loss, [1], outputs)[1][0] == counts


def test_without_a_loss_nothing_is_freed_and_the_limit_is_not_proved(pool):
    rows = table("0F0,0B0,0F1,0B1,0F2,0B2 / 1F0,1B0,1F1,1B1,1F2,1B2").rows
    counts, claim = pool.run(counts_in_a_step, rows, None)[0]
    assert (counts, claim.verdict) == ([1, 2, 3], "unknown")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(schedule=pipeline_schedules(max_ranks=WORLD))
def test_what_is_proved_as_inference_gives_the_outputs_of_the_unsplit_model(pool, schedule):
    rows = forwards_of(schedule)
    assert verify(PipelineSchedule(rows), engine="graph", inference=True)
    assert pool.run(infers, rows)[: len(rows)] == [(True, "proved")] * len(rows)


def test_torchs_own_loop_of_forwards_is_proved_and_runs(pool):
    rows = table("0F0,0F1 / 1F0,1F1 / 2F0,2F1").rows
    assert pool.run(infers, rows, "loop") == [(True, "proved")] * 3


@pytest.mark.parametrize(
    "text",
    ["0F0,0F1 / 1F1,1F0", "0F0,0SEND_F0,0F1,0SEND_F1 / 1RECV_F1,1RECV_F0,1F0,1F1"],
    ids=["outputs", "messages"],
)
def test_what_is_refuted_for_its_order_gives_wrong_outputs(pool, text):
    assert pool.run(infers, table(text).rows)[1] == (False, "refuted")


def test_a_deadlock_of_forwards_hangs():
    rows = table("0F0,2RECV_F0,2F0,0SEND_F0 / 1RECV_F0,1F0,1SEND_F0").rows
    report = verify(PipelineSchedule(rows), engine="graph", p2p="buffered", inference=True)
    assert report.findings[0].code == "deadlock"
    with GlooPool(2, still=3) as pool, pytest.raises(RanksHung):
        pool.run(infers, rows)


def test_eval_runs_a_training_table_unless_neighbours_share_a_rank(pool):
    rows = table("0F0,0F1,0B0,0B1 / 1F0,1B0,1F1,1B1").rows
    assert pool.run(infers, rows, "eval") == [(True, None)] * WORLD
    with pytest.raises(RankRaised, match="doesn't have backward"):
        pool.run(infers, table(V).rows, "eval")


@pytest.mark.parametrize(
    ("text", "format"),
    [("0F0 / 1F0", "compute_only"), ("0F0,0SEND_F0 / 1RECV_F0,1F0", "compute_comms")],
)
def test_torchs_loader_refuses_forwards_alone_as_the_warning_says(tmp_path, text, format):
    report = verify(path := saved(tmp_path, text), engine="graph", inference=True)
    assert [warning.code for warning in report.warnings] == ["runtime-rejects"]
    assert not loads(Job(str(path), format, 2, 2, 1))
