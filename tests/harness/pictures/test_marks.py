from dataclasses import replace

from schedproof import verify
from schedproof.pictures.layout import lay_out
from schedproof.pictures.marks import marks_of
from schedproof.specs.report import Finding
from tests.support.plans import plan, plan_of, racing


def drawn(subject, finding=None):
    layout = lay_out(subject)
    marks = marks_of(finding or verify(subject, engine="graph").findings[0], layout)
    name = [layout.names[task] for task in layout.task]
    return {name[bar] for bar in marks.bars}, {
        f"{name[link.source]} {link.verb} {name[link.target]}" for link in marks.links
    }


def test_a_wait_cycle_goes_through_the_tasks_that_owe_the_signals(cycle):
    assert drawn(cycle)[1] == {
        "recv a waits for send a",
        "send a stands behind recv b",
        "recv b waits for send b",
        "send b stands behind recv a",
    }


def test_a_starved_task_is_marked_but_is_in_no_cycle():
    assert drawn(plan([{"id": "a", "waits": {"e": 2}, "signals": ["e"]}])) == ({"a"}, set())


def test_a_race_joins_its_pair():
    assert drawn(plan_of(racing()))[1] == {"fetch races with matmul"}


def test_a_race_that_names_a_launch_is_drawn_to_its_transfer():
    tasks = [{"id": "x"}, {"id": "x's transfer", "writes": ["b"]}, {"id": "y", "reads": ["b"]}]
    finding = replace(verify(plan(tasks), engine="graph").findings[0], tasks=["x", "y"])
    assert drawn(plan(tasks), finding)[1] == {"x's transfer races with y"}


def test_a_name_that_the_plan_lacks_is_passed_over(cycle):
    finding = Finding(code="race", claim="race-free", tasks=["load", "gone"], message="")
    assert drawn(cycle, finding) == ({"load"}, set())


def test_an_arrow_to_a_task_that_the_plan_lacks_is_not_drawn(cycle):
    (race, *_), (deadlock,) = (verify(each).findings for each in (plan_of(racing()), cycle))
    assert drawn(plan([{"id": "fetch"}]), race) == ({"fetch"}, set())
    assert drawn(plan([{"id": "recv a"}]), deadlock) == ({"recv a"}, set())


def test_a_baseline_that_runs_has_a_cycles_tasks_marked_but_no_arrows(cycle):
    sends_first = {
        name: sorted(ids, key=lambda id: id.startswith("recv"))
        for name, ids in cycle.queues.items()
    }
    baseline = cycle.with_queues(sends_first)
    marked = {"recv a", "recv b", "send a", "send b"}
    assert drawn(baseline, verify(cycle).findings[0]) == (marked, set())
