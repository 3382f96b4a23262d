"""What a task graph's report leaves open, assumes and covers."""

import pytest

from schedproof import InputError, verify
from schedproof.proofs.mirage.check import check_task_graph, task_graph_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.mirage.file import encode_file
from schedproof.specs.mirage.graph import TaskGraph
from tests.support.mirage import NONE, chain, graph, task

RACY = [task(["x"], ["y"]), task(["y"], ["z"])]


def check(made, against=None, **options):
    return verify(made, against, "graph", **options)


def v2(made, *queues):
    return made | {"v2_worker_task_queues": queues}


def edited(made, position, **fields):
    made["all_tasks"][position] |= fields
    return made


@pytest.mark.parametrize(
    "made",
    [
        graph(*RACY, task([], [], type=777)),
        edited(graph(*RACY), 3, dependent_event=2**32),
    ],
    ids=["an unknown type", "two GPUs"],
)
def test_a_race_is_not_certain_beside_what_may_order_it(made):
    report = check(made, workers=2)
    assert (report.claim("race-free").verdict, report.findings) == ("unknown", [])


def test_task_0_may_not_even_wait_for_event_0():
    made = edited(chain(), 0, dependent_event=0)
    assert "task 0, which ends" in check(made).claim("deadlock-free").reason


def test_only_a_dealt_task_must_trigger_an_event():
    made = graph(task(["x"], ["y"], triggers=NONE), task(["x"], ["z"]))
    assert "task 2 triggers no event" in check(made, workers=1).claim("deadlock-free").reason
    assert check(v2(made, [1, 2, 3])).verdict == "proved"


def test_the_fewest_workers_decide_whether_a_ring_overflows(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.mirage.doubts._RING", 2)
    made = graph(*(task(["x"], [f"y{k}"]) for k in range(21)))
    assert "there are 20 workers" in check(made).claim("deadlock-free").reason


def test_a_doubt_about_the_baseline_touches_only_dependencies():
    report = check(chain(), edited(chain(), 0, dependent_event=2))
    assert report.claim("deadlock-free").verdict == "proved"
    assert report.claim("dependencies").reason.startswith("in the baseline, task 0")


def test_a_hang_of_only_the_first_iteration_is_found():
    """From the second iteration on, the wait for event 2 would be no wait."""
    made = graph(task(["x"], ["y"], waits=2), *(task(["x"], [name], triggers=2) for name in "ab"))
    made["all_events"][2]["num_triggers"] = 1
    (finding,) = check(made, workers=1).findings
    assert (finding.code, finding.message[:11]) == ("deadlock", "iteration 1")


def test_a_wait_is_checked_in_the_iteration_in_which_it_has_gone():
    """It is for 1 of 3 triggers in the first, and so for none in the second."""
    late = [task(["x"], [name], waits=3, triggers=2) for name in "uv"]
    writer, reader = task(["x"], ["y"], triggers=2), task(["y"], ["z"], waits=2, triggers=3)
    made = v2(graph(writer, reader, *late), [1, 2], [3, 4, 5])
    made["all_events"][2]["num_triggers"] = 1
    assert check(made).findings[0].message.startswith("iteration 2 on")


def test_one_iteration_stands_for_all_if_no_wait_shrinks():
    steps = []
    made = TaskGraph(encode_file(v2(chain(), [1, 2, 3])))
    check_task_graph(made, None, Settings(engine="graph", progress=steps.append), None)
    assert steps.count("graph: permutation") == 2  # with its queues, and without


@pytest.mark.parametrize(
    ("against", "tasks", "order"),
    [
        (None, "", ""),
        (chain(), ", against the baseline's", ", and the baseline's order of conflicting tasks"),
    ],
)
def test_a_proof_for_any_dealing_says_what_it_covers(against, tasks, order):
    report = check(chain(), against)
    assert report.claim("permutation").covered == f"3 tasks, dealt to any number of workers{tasks}"
    assert report.claim("dependencies").covered == f"each iteration ends after all its tasks{order}"


@pytest.mark.parametrize(
    ("made", "workers", "last"),
    [
        (chain(), 2, []),
        (chain(), 3, ["a scheduler that has no task"]),
        (
            graph(*(task(["x"], [f"y{k}"]) for k in range(20))),
            None,
            ["a scheduler that has no task"],
        ),
        (v2(chain(), [1], [2], [3]), None, ["the v2 runtime"]),
    ],
)
def test_a_report_lists_just_the_assumptions_of_its_graph(made, workers, last):
    starts = ["the kernels are those", "each task's variant", *last, "every queue keeps running"]
    lines = check(made, workers=workers).assumptions
    assert len(lines) == len(starts) and all(map(str.startswith, lines, starts)), lines


@pytest.mark.parametrize(("workers", "noted"), [(None, False), (2, False), (4096, True)])
def test_a_v2_file_is_checked_once_on_its_own_queues(workers, noted):
    report = check(v2(graph(*RACY), [1, 2], [3]), workers=workers)
    assert report.findings[0].message.startswith("iteration 1 on 2 workers")
    assert any("workers is not used" in note for note in report.notes) == noted
    assert not report.source


def test_a_graph_that_is_not_modelled_has_no_plan():
    with pytest.raises(InputError, match="no timeline to draw"):
        task_graph_plan(TaskGraph(encode_file(chain() | {"grids": []})), None)
