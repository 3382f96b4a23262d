import numpy as np
import pytest

from schedproof.proofs.checker import chains
from schedproof.proofs.checker.chains import chained, gated
from schedproof.proofs.checker.execution import Execution
from schedproof.specs.plan.columns import Ragged
from tests.support.plans import plan


def separated(tasks, first, then, queues=None):
    sets = Ragged.of([first, then])
    return gated(Execution(plan(tasks, queues)), sets, np.r_[0], np.r_[1]).item()


@pytest.fixture
def no_search(monkeypatch):
    """A task is then seen to lead only to the tasks of its own queue."""
    monkeypatch.setattr(chains, "REACH", 1)


@pytest.mark.parametrize("side", ["signals", "waits"])
@pytest.mark.parametrize(("before", "found"), [(0, True), (3, True), (4, False)])
def test_the_first_four_events_of_either_side_are_tried(no_search, side, before, found):
    others = {"signals": 4, "waits": 4} | {side: before}
    signals, waits = ([f"{name}{k}" for k in range(count)] for name, count in others.items())
    tasks = [
        {"id": 0, "signals": ["gate"]},
        {"id": 1, "signals": [*signals, "gate"]},
        {"id": 2, "waits": dict.fromkeys(waits, 1) | {"gate": 2}},
        {"id": 3, "waits": {"gate": 2}},
        {"id": 4, "signals": waits},
    ]
    assert separated(tasks, [0, 1], [2, 3]) == found


def test_the_task_that_launches_the_earliest_transfer_is_a_gate(monkeypatch):
    monkeypatch.setattr(chains, "REACH", 2)
    tasks = [{"id": i, "signals": [f"done{i}"]} for i in (0, 1)]
    tasks += [{"id": 2 + i, "waits": {f"done{i}": 1}} for i in (0, 1)]
    tasks += [{"id": 4 + i, "signals": [f"go{i}"]} for i in (0, 1)]
    tasks += [{"id": 6 + i, "waits": {f"go{i}": 1}} for i in (0, 1)]
    streams = {f"stream{task}": [task] for task in (0, 1, 6, 7)}
    assert separated(tasks, [1, 0], [6, 7], {"host": [2, 3, 4, 5]} | streams)
    assert not separated(tasks, [1, 0], [6, 7], {"host": [2, 4, 3, 5]} | streams)


def test_a_transfer_precedes_all_that_its_host_does_after_the_wait_however_late(no_search):
    tasks = [{"id": 0, "signals": ["done"]}, {"id": 1}, {"id": 2, "waits": {"done": 1}}]
    run = Execution(plan([*tasks, {"id": 3}, {"id": 4}], {"stream": [0], "host": [1, 2, 3, 4]}))
    assert chained(run, np.zeros(4, int), np.arange(1, 5)).tolist() == [False, True, True, True]


def test_the_waiter_in_a_tasks_own_queue_is_found_among_those_of_many(no_search):
    tasks = [{"id": 0, "signals": ["e"]}, *({"id": i, "waits": {"e": 1}} for i in range(1, 9))]
    assert chained(Execution(plan(tasks)), np.zeros(8, int), np.arange(1, 9)).all()
