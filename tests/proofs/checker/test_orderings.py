import random
from itertools import product

import numpy as np
import pytest

from schedproof.proofs.checker import orderings, precedence
from schedproof.proofs.checker.chains import gated
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.orderings import Orderings, broken
from schedproof.proofs.problem import Undecided
from schedproof.specs.plan.columns import Ragged
from tests.support.plans import plan
from tests.support.precedences import CASES


def demands(rng, precedes):
    """Sets, and the pairs of them that hold, and those that do not. Few of the latter are asked."""
    tasks = range(len(precedes))
    sets = [[task] for task in tasks]
    sets += [rng.choices(tasks, k=rng.randint(2, 3)) for _ in range(8)]
    sets += [np.flatnonzero(row).tolist() for row in (*precedes, *precedes.T) if row.any()]
    allowed = precedes | np.eye(len(precedes), dtype=bool)
    pairs = list(product(range(len(sets)), repeat=2))
    holds = [all(allowed[a, b] for a in sets[i] for b in sets[j]) for i, j in pairs]
    kept = [pair for pair, true in zip(pairs, holds, strict=True) if true]
    return sets, kept, [pair for pair, true in zip(pairs, holds, strict=True) if not true]


def asked(run, sets, pairs):
    first, then = np.array(pairs).T
    return broken(Orderings(Ragged.of(sets), first, then, np.arange(len(pairs))), run, np.inf)


DEMANDS = [demands(random.Random(0), precedes) for _, precedes in CASES]


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"THIN_ABOVE": 0},
        {"THIN_ABOVE": 0, "PROBE_ABOVE": 0, "GATES_ABOVE": 4, "_PAIRS_AT_ONCE": 97},
    ],
)
def test_one_broken_ordering_among_those_that_hold_is_found(monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(orderings, name, value)
    rng = random.Random(0)
    for (subject, precedes), (sets, kept, wrong) in list(zip(CASES, DEMANDS, strict=True))[:60]:
        run = Execution(subject)
        assert not any(map(len, asked(run, sets, kept)))
        for i, j in rng.sample(wrong, min(3, len(wrong))):
            pairs = rng.sample(kept, min(len(kept), rng.choice([0, 5, 100])))
            pairs.insert(row := rng.randint(0, len(pairs)), (i, j))
            found = asked(run, sets, pairs)
            assert set(found.buffer.tolist()) == {row}
            assert set(found.first.tolist()) <= set(sets[i])
            assert set(found.then.tolist()) <= set(sets[j])
            assert not precedes[found.first, found.then].any()


def test_no_broken_ordering_is_taken_for_one_that_a_gate_separates():
    for (subject, _), (sets, _, wrong) in zip(CASES, DEMANDS, strict=True):
        first, then = np.array(wrong[::3]).T
        assert not gated(Execution(subject), Ragged.of(sets), first, then).any()


def test_a_set_of_several_queues_is_not_implied_by_one_that_starts_later_in_the_first(monkeypatch):
    monkeypatch.setattr(orderings, "THIN_ABOVE", 0)
    tasks = [{"id": 0}, {"id": 1, "signals": ["e"]}, {"id": 2}, {"id": 3, "signals": ["f"]}]
    tasks.append({"id": 4, "waits": {"e": 1, "f": 1}})
    run = Execution(plan(tasks, {"p": [0, 1], "q": [2], "r": [3], "s": [4]}))
    found = asked(run, [[0, 2], [1, 3], [4]], [(0, 2), (1, 2)])
    assert (found.first.tolist(), found.then.tolist()) == ([2], [4])


def test_sets_that_any_of_their_first_events_separates_are_settled_by_it():
    tasks = [{"id": 0, "signals": ["e", "f", "g"]}, {"id": 1, "signals": ["g", "g", "f"]}]
    tasks += [{"id": 2, "waits": {"f": 2}}, {"id": 3, "waits": {"g": 3}}]
    sets = Ragged.of([[0, 1], [2], [3]])
    assert gated(Execution(plan(tasks)), sets, np.r_[0, 0], np.r_[1, 2]).all()


def test_time_that_runs_out_between_batches_of_pairs_decides_nothing(monkeypatch):
    monkeypatch.setattr(orderings, "_PAIRS_AT_ONCE", 2)
    monkeypatch.setattr(precedence, "_UNTIMED_WORK", 2)
    run = Execution(plan([{"id": task} for task in range(4)], {"q": range(4)}))
    demanded = Orderings(Ragged.of([[1, 0], [2, 3]]), np.r_[0], np.r_[1], np.r_[0])
    assert not len(broken(demanded, run, np.inf).first)
    with pytest.raises(Undecided, match="ran out of time"):
        broken(demanded, run, 0)


@pytest.mark.parametrize("late", ["source", "target"])
def test_a_fault_between_tasks_close_in_time_is_found_before_all_pairs_are_formed(
    monkeypatch, late
):
    monkeypatch.setattr(orderings, "THIN_ABOVE", 0)
    formed = []

    def counting(run, first, then, deadline):
        formed.append(len(first))
        return precedence.unordered(run, first, then, deadline)

    monkeypatch.setattr(orderings, "unordered", counting)
    a, b = (3, 8) if late == "source" else (7, 12)
    tasks = [{"id": i, "signals": [f"e{i}"]} for i in range(8)]
    tasks += [
        {"id": j, "waits": {f"e{i}": 1 for i in range(8) if (i, j) != (a, b)}} for j in range(8, 16)
    ]
    found = asked(Execution(plan(tasks)), [range(8), range(8, 16)], [(0, 1)])
    assert (found.first.tolist(), found.then.tolist()) == ([a], [b])
    assert sum(formed) <= 16


def test_a_pair_that_breaks_several_orderings_is_listed_once_with_its_first_buffer():
    run = Execution(plan([{"id": task} for task in range(4)]))
    found = asked(run, [[1], [2, 3], [0, 1], [3]], [(0, 1), (2, 3), (2, 1)])
    assert np.transpose(found).tolist() == [[0, 2, 2], [0, 3, 1], [1, 2, 0], [1, 3, 0]]
