"""Whatever the search finds is valid, quick, and the same each time."""

import os
import subprocess
import sys
from itertools import product

import pytest

from schedproof import PipelineSchedule, verify
from schedproof.core.pipeline.search import _Search, search_pipeline
from schedproof.core.pipeline.workload import Workload
from schedproof.specs.numbers import jit
from schedproof.specs.pipeline.costs import PipelineCosts
from tests.support.limits import PATIENCE, sampled
from tests.support.pipeline_times import makespan_and_peak
from tests.support.pipeline_workloads import PROFILES, drawn, profile, torch_schedules

#: Ranks, stages on each, placement and microbatches.
SHAPES = [
    (4, 1, "loop", 8),
    (4, 2, "loop", 8),
    (4, 2, "v", 8),
    (4, 2, "v", 16),
    (8, 1, "loop", 24),
    (8, 2, "loop", 16),
    (8, 2, "loop", 24),
    (8, 2, "v", 24),
    (16, 1, "loop", 64),
    (16, 2, "loop", 64),
    (16, 2, "v", 64),
]
#: A shape, its costs, its limit, and the makespan that a separate, model-made search reached.
REFERENCE = [
    ((4, 2, "loop", 8), "rand", 8, 5_392),
    ((4, 1, "loop", 8), "rand", 4, 2_554),
    ((8, 1, "loop", 24), "slow", 16, 8_250),
    ((8, 2, "loop", 24), "embed", 16, 17_630),
    ((8, 2, "loop", 24), "slow", 23, 15_720),
    ((8, 2, "loop", 24), "skew", 8, 22_340),
    ((8, 2, "v", 24), "even", 16, 15_100),
    ((8, 2, "v", 24), "loss", 16, 18_860),
    ((8, 2, "v", 24), "skew", 12, 16_360),
    ((16, 2, "loop", 64), "slow", 47, 42_260),
    ((16, 2, "v", 64), "skew", 32, 40_890),
]
#: A search of this one cannot stop early, since it never meets the bound.
OPEN = PipelineCosts([(0.7, 0.3, 0.9), (0.1, 0.8, 0.2), (0.6, 0.4, 0.3)], transfer=0.15)
OPEN_SHAPE = {"ranks": 2, "microbatches": 3, "memory": 2}


def checked(costs, **shape):
    """Searches, proves the rows, and holds their figures against an independent timer."""
    found = search_pipeline(costs, **shape)
    assert (
        verify(PipelineSchedule(found.rows, microbatches=shape["microbatches"])).verdict == "proved"
    )
    makespan, peak = makespan_and_peak(found.rows, costs.stages, costs.transfer)
    assert found.makespan == pytest.approx(makespan)
    assert peak <= (shape["memory"] or peak)
    assert found.bound <= found.makespan
    losses = [m for row in found.rows for s, k, m in row if (s, k) == (len(costs.stages) - 1, "F")]
    assert losses == list(range(shape["microbatches"]))
    return found


def planned(shape, name, memory):
    ranks, depth, placement, microbatches = shape
    costs = profile(name, ranks * depth)
    return checked(
        costs, ranks=ranks, microbatches=microbatches, placement=placement, memory=memory
    )


@pytest.mark.parametrize("seed", sampled(range(300), every=30))
def test_any_shape_gets_a_valid_plan(seed):
    costs, shape = drawn(seed, most_ranks=4, most_stages=12, most_microbatches=6)
    found = checked(costs, **shape)
    assert not found.standard or found.makespan <= found.standard.makespan


@pytest.mark.parametrize(("shape", "name"), sampled(product(SHAPES, PROFILES), every=23))
def test_in_the_memory_of_torchs_best_it_is_no_slower_and_near_the_bound(shape, name):
    costs = profile(name, shape[0] * shape[1])
    tables = torch_schedules(*shape).values()
    makespan, peak = min(makespan_and_peak(rows, costs.stages, costs.transfer) for rows in tables)
    found = planned(shape, name, peak)
    assert found.standard[1:] == (makespan, peak)
    assert found.makespan <= min(makespan, 1.05 * found.bound)


@pytest.mark.parametrize(("shape", "name", "memory", "makespan"), sampled(REFERENCE, every=11))
def test_it_is_within_a_hundredth_of_the_reference(shape, name, memory, makespan):
    assert planned(shape, name, memory).makespan <= 1.01 * makespan


def test_the_least_limit_works_though_no_standard_schedule_fits():
    found = planned((2, 3, "loop", 4), "skew", 3)
    assert found.standard is None


def test_a_standard_schedule_that_nothing_beats_keeps_its_whole_backwards():
    found = planned((1, 1, "loop", 2), "even", None)
    assert found.standard.name == "1F1B"
    assert list(map(str, found.rows[0])) == ["0F0", "0B0", "0F1", "0B1"]


def test_progress_rises_to_one_as_the_makespan_falls():
    calls = []
    found = search_pipeline(OPEN, **OPEN_SHAPE, progress=lambda *call: calls.append(call))
    shares, makespans = map(list, zip(*calls, strict=True))
    assert found.bound < found.makespan
    assert len(calls) > 10
    assert shares == sorted(shares)
    assert makespans == sorted(makespans, reverse=True)
    assert calls[-1] == (1, found.makespan)


def test_compiled_and_interpreted_searches_agree_at_every_step(monkeypatch):
    def search(threshold):
        monkeypatch.setattr(jit, "COMPILE_ABOVE", threshold)
        work = Workload(OPEN, ranks=2, microbatches=3, placement="loop", memory=4)
        return [(time, order.tolist()) for time, order in _Search(work).orders(None)]

    assert search(0) == search(10**12)


def test_another_process_finds_the_same_rows_without_torch_or_numba():
    code = f"""
import sys
sys.modules["torch"] = sys.modules["numba"] = None
from schedproof.core.pipeline.search import PipelineCosts, search_pipeline
print(search_pipeline({OPEN!r}, **{OPEN_SHAPE!r}))
"""
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True, timeout=PATIENCE
    )
    assert printed == f"{search_pipeline(OPEN, **OPEN_SHAPE)}\n"
