"""Every pair of tasks, and not only those that a claim asks about."""

import numpy as np
import pytest

from schedproof.proofs.checker import chains, precedence
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.problem import Undecided
from tests.support.plans import plan
from tests.support.precedences import CASES


def every_pair(size):
    return np.divmod(np.arange(size * size), size)


@pytest.mark.parametrize(
    "limits", [{}, {"_CLOCK_CELLS": 11}, {"CLOCK_WIDTH": 2, "CHAINS_ABOVE": 0}]
)
def test_just_the_unordered_pairs_are_returned(monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(precedence, name, value)
    for subject, precedes in CASES:
        first, then = every_pair(len(subject))
        expected = np.flatnonzero(~precedes[first, then] & (first != then))
        found = precedence.unordered(Execution(subject), first, then, np.inf)
        assert found.tolist() == expected.tolist()


def test_one_unordered_pair_among_ordered_ones_is_found_with_no_work_spent_on_counting(monkeypatch):
    monkeypatch.setattr(precedence, "_COUNTING_WORK", -1)
    for subject, precedes in CASES:
        run, ordered = Execution(subject), np.argwhere(precedes)
        for pair in np.argwhere(~precedes & (run.time[:, None] < run.time))[-2:]:
            first, then = np.vstack([ordered, pair]).T
            assert precedence.unordered(run, first, then, np.inf).tolist() == [len(ordered)]


def test_short_chains_are_all_of_the_order_in_a_small_plan_with_no_partial_wait(monkeypatch):
    monkeypatch.setattr(chains, "REACH", 1000)
    for subject, precedes in CASES:
        run = Execution(subject)
        first, then = np.nonzero(run.queue[:, None] != run.queue)
        if not run.has_partial_waits:
            assert chains.chained(run, first, then).tolist() == precedes[first, then].tolist()


def test_a_short_chain_among_many_queues_needs_no_clocks(monkeypatch):
    monkeypatch.setattr(precedence, "CHAINS_ABOVE", 2)
    monkeypatch.setattr(precedence, "_sweep", None)
    tasks = [{"id": i, "waits": {f"e{i}": min(i, 1)}, "signals": [f"e{i + 1}"]} for i in range(3)]
    assert not len(precedence.unordered(Execution(plan(tasks)), np.r_[0], np.r_[2], np.inf))


def test_the_search_for_a_chain_looks_at_only_so_many_tasks(monkeypatch):
    monkeypatch.setattr(chains, "REACH", 4)
    tasks = [{"id": i, "waits": {f"e{i}": min(i, 1)}, "signals": [f"e{i + 1}"]} for i in range(7)]
    found = chains.chained(Execution(plan(tasks)), np.zeros(6, int), np.arange(1, 7))
    assert found.tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize("count", [4, 3], ids=["sweeps", "held-back runs"])
def test_time_that_runs_out_between_passes_decides_nothing(monkeypatch, count):
    monkeypatch.setattr(precedence, "_UNTIMED_WORK", 1)
    monkeypatch.setattr(precedence, "CLOCK_WIDTH", 1 if count == 4 else 256)
    tasks = [{"id": i, "signals": ["e", "e"]} for i in range(2)]
    run = Execution(plan([*tasks, {"id": 2, "waits": {"e": count}}]))
    pairs = np.r_[0, 1], np.r_[2, 2]
    assert not len(precedence.unordered(run, *pairs, np.inf))
    with pytest.raises(Undecided, match="ran out of time"):
        precedence.unordered(run, *pairs, 0)
