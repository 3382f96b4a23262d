"""Large plans: the compiled kernels, the work that is avoided, and the limits."""

from functools import partial

import numpy as np
import pytest

from benchmarks.plans import expert_layers
from benchmarks.ranges import RANGES, as_transfers, in_queues
from schedproof import Plan, verify
from schedproof.proofs.checker import orderings, precedence
from schedproof.proofs.checker.execution import Execution
from tests.support.plans import codes, plan, plan_of, verdicts


def fan(writers, readers):
    """Accumulators of one range, one event, then a reader for each of its tiles."""
    first, tile = np.arange(writers), np.arange(readers)
    queues = {f"w{q}": first[q::50] for q in range(50)} | {"r": writers + tile}
    return Plan.from_arrays(
        writers + readers,
        queues,
        accumulates=(first, 0, 0, readers),
        signals=(first, 0),
        waits=(writers + tile, 0, writers),
        reads=(writers + tile, 0, tile, tile + 1),
    )


def test_sets_that_one_event_separates_form_no_pairs(monkeypatch):
    monkeypatch.setattr(orderings, "unordered", None)
    assert verify(fan(100_000, 100_000), engine="graph").verdict == "proved"


def test_a_semaphore_of_one_queue_needs_no_held_back_run(monkeypatch):
    def ring(lag):
        tile = np.arange(100)
        return Plan.from_arrays(
            200,
            {"dma": tile, "cube": 100 + tile},
            writes=(tile, 0, tile, tile + 1),
            reads=(100 + tile, 0, tile, tile + 1),
            signals=(tile, 0),
            waits=(100 + tile, 0, tile + 1 - lag),
        )

    monkeypatch.setattr(Execution, "held_back", None)
    assert verify(ring(0), engine="graph").verdict == "proved"
    assert verify(ring(1), engine="graph").findings[0].count == 100


def test_one_short_wait_among_many_tasks_is_found():
    assert verify(plan_of(expert_layers(60_000))).verdict == "proved"
    report = verify(plan_of(expert_layers(60_000, short=True)))
    assert codes(report) == ["race"]
    assert "waits for only 127 of the 128 signals" in report.findings[0].hint


@pytest.mark.parametrize("ranges", RANGES)
@pytest.mark.parametrize(
    "shape",
    [in_queues, partial(in_queues, readers=3, mode="accumulates"), as_transfers],
    ids=["two queues", "three readers of accumulations", "a queue for each access"],
)
def test_nested_ranges_are_decided_with_few_pairs(monkeypatch, shape, ranges):
    steps, pairs = 128, []

    def counting(run, first, then, deadline):
        pairs.append(len(first))
        return precedence.unordered(run, first, then, deadline)

    monkeypatch.setattr(orderings, "THIN_ABOVE", 0)
    monkeypatch.setattr(orderings, "unordered", counting)
    assert verify(shape(steps, ranges), engine="graph").verdict == "proved"
    assert codes(verify(shape(steps, ranges, race=True), engine="graph")) == ["race"]
    assert sum(pairs) < steps**2 / 4


def test_a_cache_of_20_000_steps_is_proved_although_200_million_pairs_conflict():
    assert verify(in_queues(20_000), engine="graph").verdict == "proved"


def test_graph_out_of_time_is_unknown(monkeypatch):
    monkeypatch.setattr(precedence, "_UNTIMED_WORK", -1)
    report = verify(plan(), engine="graph", timeout=1e-9)
    assert verdicts(report)["dependencies"] == "unknown"
    assert "ran out of time" in report.claim("dependencies").reason


def test_a_huge_count_or_range_costs_nothing():
    most = 2**63 - 1
    tasks = [{"id": "a", "writes": [["x", 1, most]]}, {"id": "b", "reads": [["x", most - 1, most]]}]
    assert codes(verify(plan(tasks))) == ["race"]
    assert codes(verify(plan([{"id": "a", "waits": {"e": most}}]))) == ["deadlock"]
