import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import (
    InputError,
    NotProvedError,
    PipelineCosts,
    plan_pipeline,
    planning,
    simulate,
    verify,
)
from schedproof.proofs.pipeline import check as checking
from schedproof.specs.report import ReportWarning
from tests.support.pipeline_optimum import optimum, rank_of_stages
from tests.support.pipeline_plans import job_of, requests
from tests.support.pipeline_runs import on_paper
from tests.support.pipeline_times import makespan_and_peak

SHAPE = {"ranks": 2, "stages": 4, "microbatches": 4}
SKEW = PipelineCosts([(100, 120, 80)] * 4, transfer=10)


def examples(quick, nightly):
    return settings(max_examples=quick if settings().derandomize else nightly)


@examples(10, 150)
@given(requests())
def test_every_plan_is_proved_and_fits_also_with_torchs_transfers(tmp_path_factory, asked):
    planned = plan_pipeline(**asked)
    job = job_of(planned, asked, tmp_path_factory.mktemp("plan"))
    limit = asked["memory"] or planned.peak
    assert planned.report.claim("activations").verdict == "proved"
    for subject in (job.path, on_paper(job)):
        report = verify(subject, engine="graph", p2p="rank", memory=limit)
        assert report and not report.warnings, str(report)

    costs = asked["costs"]
    step, peak = makespan_and_peak(planned.schedule.rows, costs.stages, costs.transfer)
    assert planned.makespan == pytest.approx(step)
    assert simulate(planned.schedule, costs=costs).makespan == pytest.approx(step)
    assert planned.peak == peak <= limit
    assert planned.lower_bound <= planned.makespan
    assert 0 <= planned.bubble < 1
    if planned.standard:
        assert planned.standard.peak <= (asked["memory"] or planned.standard.peak)
        assert planned.makespan <= planned.standard.makespan
    placed = {s: rank for rank, stages in enumerate(planned.stages_of) for s in stages}
    assert placed == dict(enumerate(rank_of(asked)))


def rank_of(asked):
    return rank_of_stages(asked["ranks"], asked["stages"], asked["placement"])


@examples(10, 150)
@given(requests(ranks=3, most_forwards=9, cost=st.integers(0, 20)))
def test_the_optimum_lies_between_the_bound_and_the_plan(asked):
    planned, costs = plan_pipeline(**asked), asked["costs"]
    arguments = (asked["microbatches"], costs.stages, costs.transfer, asked["memory"])
    assert planned.lower_bound <= optimum(rank_of(asked), *arguments) <= planned.makespan


@pytest.mark.parametrize("placement", ["loop", "v"])
def test_the_least_limit_is_named_and_is_the_least_that_any_schedule_meets(placement):
    with pytest.raises(InputError, match=r"least.* 2\b"):
        plan_pipeline(**SHAPE, placement=placement, memory=1)
    assert optimum(rank_of_stages(2, 4, placement), 2, SKEW.stages, 10, 1) is None
    planned = plan_pipeline(**SHAPE, placement=placement, memory=2)
    assert (planned.peak, planned.standard) == (2, None)
    assert "best standard schedule that fits, simulated: none fits" in planned.report.notes


def test_the_figures_of_a_pipeline_that_can_be_timed_on_paper():
    # The chain 0F0, 1F0, 1I0, 0I0, 0W0 lasts 1 + 5 + 4 + 5 + 5 + 2 + 3, with its two transfers.
    costs = PipelineCosts([(1, 2, 3), (4, 5, 6)], transfer=5)
    planned = plan_pipeline(ranks=2, stages=2, microbatches=1, costs=costs)
    assert (planned.makespan, planned.lower_bound, planned.peak) == (25, 25, 1)
    assert planned.bubble == pytest.approx(1 - 21 / 50)
    assert "simulated bubble: 58.0% of the ranks' time is idle" in str(planned)
    assert "lower bound on the simulated step: 25; the plan equals it" in str(planned)
    assert pickle.loads(pickle.dumps(planned)) == planned


@pytest.mark.parametrize(
    ("step", "other", "words"),
    [
        (90, 100, "takes 10.0% less"),
        (103, 100, "takes 3.0% longer"),
        (10_001, 10_000, "takes under 0.1% longer"),
        (0.1 + 0.2, 0.3, "equals it"),
        (0, 0, "equals it"),
    ],
)
def test_two_steps_are_compared_in_words(step, other, words):
    assert planning._compared(step, other) == words


@pytest.mark.parametrize(
    ("weights", "warned"), [((0, 0, 0, 0), False), ((80, 0, 0, 0), False), ((0, 0, 80, 0), True)]
)
@pytest.mark.parametrize(("placement", "memory"), [("loop", 3), ("v", None)])
def test_only_a_stage_with_a_w_is_split_and_ddp_is_named(weights, warned, placement, memory):
    costs = PipelineCosts([(100, 120, weight) for weight in weights], transfer=10)
    planned = plan_pipeline(**SHAPE, placement=placement, costs=costs, memory=memory)
    rows = planned.schedule.rows
    split = {int(cell[0]) for row in rows for cell in row if cell[1] in "IW"}
    assert split == {stage for stage, weight in enumerate(weights) if weight}
    assert makespan_and_peak(rows, costs.stages, 10) == (planned.makespan, planned.peak)
    assert ("DistributedDataParallel" in str(planned)) == warned


def test_numpys_integers_serve_as_counts():
    asked = {"ranks": 2, "stages": 2, "microbatches": 2, "memory": 2}
    assert plan_pipeline(**{k: np.int64(n) for k, n in asked.items()}) == plan_pipeline(**asked)


def test_progress_tells_of_the_search_and_the_proof_and_changes_nothing():
    steps = []
    planned = plan_pipeline(**SHAPE, costs=SKEW, memory=3, progress=steps.append)
    assert planned == plan_pipeline(**SHAPE, costs=SKEW, memory=3)
    assert any(step.startswith("searching, ") for step in steps)
    assert any("deadlock-free" in step for step in steps)


@pytest.mark.parametrize(
    ("spoil", "claim"),
    [
        (lambda rows: [row[::-1] for row in rows], "deadlock-free"),
        (lambda rows: [[a for a in row if a.microbatch < 3] for row in rows], "permutation"),
        (lambda rows: [sorted(row, key=lambda a: a.kind == "W") for row in rows], "activations"),
    ],
)
def test_the_search_is_not_trusted(monkeypatch, spoil, claim):
    search = planning.search_pipeline

    def spoiled(*arguments, **options):
        found = search(*arguments, **options)
        return replace(found, rows=spoil(found.rows))

    monkeypatch.setattr(planning, "search_pipeline", spoiled)
    with pytest.raises(NotProvedError, match="a bug in schedproof") as raised:
        plan_pipeline(**SHAPE, memory=4)
    assert raised.value.report.claim(claim).verdict == "refuted"


def test_a_plan_that_torch_would_not_load_is_withheld(monkeypatch):
    warning = ReportWarning(code="runtime-rejects", message="torch would not load it")
    monkeypatch.setattr(checking, "rejections", lambda _: [warning])
    with pytest.raises(NotProvedError, match="torch would not load it"):
        plan_pipeline(**SHAPE)


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"ranks": 0}, "ranks"),
        ({"ranks": True}, "ranks"),
        ({"stages": "4"}, "stages"),
        ({"microbatches": 2.5}, "microbatches"),
        ({"placement": "w"}, "placement"),
        ({"memory": 0}, "least limit"),
        ({"memory": 4.5}, "memory"),
        ({"progress": True}, "progress must be a function"),
        ({"costs": [(1, 1, 1)] * 4}, "costs must be a PipelineCosts or a path"),
        (
            {"costs": PipelineCosts([(1, 1, 1)] * 2)},
            "costs are for 2 stages, but the pipeline has 4",
        ),
    ],
)
def test_a_bad_argument_is_named(wrong, error):
    with pytest.raises(InputError, match=error):
        plan_pipeline(**SHAPE | wrong)
