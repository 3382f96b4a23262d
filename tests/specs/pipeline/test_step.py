import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import PipelineCosts, PipelineSchedule, simulate
from schedproof.specs.pipeline.activations import peak_activations
from schedproof.specs.pipeline.step import bubble
from schedproof.strategies import pipeline_schedules
from tests.support.pipeline_times import makespan_and_peak
from tests.support.pipelines import BOTH_SEND, GOOD, table
from tests.support.shared import ROOT

COSTS = PipelineCosts([(1, 2, 4), (8, 16, 32)], transfer=100)
TIMES = st.one_of(st.integers(0, 3), st.floats(0, 1e3), st.sampled_from([1e-9, 1e15]))
REFERENCE = ROOT.parent / "shared" / "tools" / "pipeline_time.py"


@st.composite
def timed_tables(draw):
    schedule = draw(pipeline_schedules(comms=False))
    actions = [[action for cell in row for action in cell] for row in schedule.actions()]
    stages = 1 + max(action.stage for row in actions for action in row)
    times = draw(st.lists(st.tuples(TIMES, TIMES, TIMES), min_size=stages, max_size=stages))
    return actions, PipelineCosts(times, transfer=draw(TIMES))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(timed_tables())
def test_a_table_takes_exactly_as_long_as_the_model_says(drawn):
    rows, costs = drawn
    schedule = PipelineSchedule(rows)
    ours = simulate(schedule, costs=costs).makespan, peak_activations(schedule.actions())
    assert ours == makespan_and_peak(schedule.rows, costs.stages, costs.transfer)


@pytest.mark.nightly
@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference timer is not here")
@settings(max_examples=400, deadline=None, derandomize=True)
@given(timed_tables())
def test_the_step_and_the_peak_are_those_of_the_reference_timer(drawn):
    rows, costs = drawn
    schedule, timer = PipelineSchedule(rows), runpy.run_path(str(REFERENCE))["makespan_and_peak"]
    ours = simulate(schedule, costs=costs).makespan, peak_activations(schedule.actions())
    assert ours == timer(schedule.rows, costs.stages, costs.transfer)


@pytest.mark.parametrize("text", ["0F0,0B0 / 1F0,1B0", GOOD])
def test_both_forms_pay_once_for_each_transfer(text):
    assert simulate(table(text), costs=COSTS).makespan == 1 + 100 + 8 + 48 + 100 + 6


def test_transfers_that_torch_adds_overlap_and_lie_on_the_critical_path():
    timeline = simulate(table("0F0,0F1,0B0,0B1 / 1F0,1B0,1F1,1B1"), costs=COSTS)
    assert timeline.makespan == 1 + 100 + 2 * 56 + 100 + 6
    assert " ".join(timeline.critical_path) == "0F0 0F0.transfer 1F0 1B0 1F1 1B1 1B1.transfer 0B1"
    assert timeline.plan.queues["rank0.sends#2"] == ["0F1.transfer"]


def test_an_overlap_takes_all_its_inputs_first_and_runs_its_parts_in_turn():
    schedule = table("0F0,0F1,0B0,0B1 / (1F0;1F1)OVERLAP_F_B,(1B0;1B1)OVERLAP_F_B")
    assert simulate(schedule, costs=COSTS).makespan == 2 + 100 + 2 * 56 + 100 + 2 * 6


def test_transfers_that_are_written_out_queue_as_the_transport_says():
    assert simulate(table(BOTH_SEND), costs=COSTS).makespan is None
    assert simulate(table(BOTH_SEND), costs=COSTS, p2p="buffered").makespan == 419


@pytest.mark.parametrize(
    ("text", "end"),
    [("0F0,0B0,0F1,0B1 / 1F0,1F1,1B0,1B1", 109), ("0F0,0B0,0B7 / 1F0", 109), ("0B0 / 1F0,1B0", 0)],
    ids=["deadlock", "stray", "lost"],
)
def test_a_faulty_table_runs_as_far_as_it_can(text, end):
    timeline = simulate(table(text), costs=COSTS)
    assert (timeline.makespan, timeline.end) == (None, end)


def test_the_bubble_is_the_idle_share_of_all_ranks():
    assert bubble(COSTS, ranks=2, microbatches=2, step=252) == 0.75
    assert bubble(COSTS, ranks=2, microbatches=2, step=18, inference=True) == 0.5
    assert bubble(PipelineCosts([(0, 0, 0)]), ranks=1, microbatches=1, step=0) == 0
