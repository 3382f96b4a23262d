import random

import numpy as np
import pytest

from schedproof import Plan
from schedproof.proofs.checker import relays
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.relays import relayed


def run_of(waits, signals):
    """Each task's events. It has a queue to itself, and waits for every signal."""
    (waiter, awaited), (giver, given) = (
        np.array([(task, event) for task, row in enumerate(rows) for event in row]).T
        for rows in (waits, signals)
    )
    plan = Plan.from_arrays(
        len(waits),
        {f"q{task}": [task] for task in range(len(waits))},
        signals=(giver, given),
        waits=(waiter, awaited, np.bincount(given)[awaited]),
    )
    return Execution(plan)


def test_just_the_pairs_that_events_order_are_found_if_each_task_has_few():
    rng, size = random.Random(0), 9
    for _ in range(40):
        # An event's signals come from tasks before some place, and its waits from the others.
        waits, signals = [[] for _ in range(size)], [[] for _ in range(size)]
        for event in range(5):
            place = rng.randrange(1, size)
            for rows, tasks in ((signals, range(place)), (waits, range(place, size))):
                for task in set(rng.choices(tasks, k=2)):
                    rows[task] += [event][: 3 - len(rows[task])]
        waits = [[e for e in row if any(e in given for given in signals)] for row in waits]
        ordered = np.array(
            [[bool({*given} & {*awaited}) for awaited in waits] for given in signals]
        )
        for task in range(size):
            ordered |= np.outer(ordered[:, task], ordered[task])
        first, then = np.divmod(np.arange(size * size), size)
        assert (relayed(run_of(waits, signals), first, then) == ordered.ravel()).all()


@pytest.mark.parametrize(("steps", "found"), [(4, True), (5, False)])
def test_a_search_looks_at_only_so_many_relays(monkeypatch, steps, found):
    monkeypatch.setattr(relays, "_REACH", 4)
    events = [[event] for event in range(steps + 1)]
    run = run_of([[], *events], [*events, []])
    assert relayed(run, np.array([0]), np.array([steps + 1])).tolist() == [found]
