import pytest

from schedproof import InputError, PipelineSchedule, Plan, Task, simulate


def test_a_plan_and_a_pipeline_are_timed():
    assert simulate(Plan.from_tasks([Task("a")], {"q": ["a"]}), default_cost=5).makespan == 5
    whole = PipelineSchedule([["0F0", "0B0"], ["1F0", "1B0"]])
    split = PipelineSchedule([["0F0", "0I0", "0W0"], ["1F0", "1I0", "1W0"]])
    assert (simulate(whole).makespan, simulate(split).makespan) == (6, 5)


def test_anything_else_is_refused():
    with pytest.raises(InputError, match="takes a Plan or a pipeline, not a list"):
        simulate(["0F0"])
