"""The rebuilt schedules are torch's own."""

from itertools import product

import pytest

from schedproof.core.pipeline.standard import standard_schedules
from schedproof.core.pipeline.workload import Workload
from tests.support.limits import sampled
from tests.support.pipeline_times import makespan_and_peak
from tests.support.pipeline_workloads import profile, torch_schedules

LAYOUTS = [(1, "loop"), (2, "loop"), (3, "loop"), (4, "loop"), (2, "v")]
SHAPES = list(product([2, 3, 4, 5], LAYOUTS, [1, 2, 3, 4, 5, 7, 8, 9, 10, 13]))


def rebuilt(costs, **shape):
    work = Workload(costs, **shape, memory=None)
    return {each.figures.name: each for each in standard_schedules(work)}


@pytest.mark.parametrize(("ranks", "layout", "microbatches"), sampled(SHAPES, every=7))
def test_each_has_the_rows_the_time_and_the_peak_of_torchs(ranks, layout, microbatches):
    depth, placement = layout
    costs = profile("rand", ranks * depth)
    ours = rebuilt(costs, ranks=ranks, microbatches=microbatches, placement=placement)
    theirs = torch_schedules(ranks, depth, placement, microbatches)
    for name, rows in theirs.items():
        twin = ours["GPipe" if (name, depth) == ("LoopedBFS", 1) else name]
        assert twin.figures[1:] == makespan_and_peak(rows, costs.stages, costs.transfer), name
        if name != "LoopedBFS":  # which takes its backwards in reverse
            assert [list(map(str, row)) for row in twin.rows()] == rows, name
    assert ours
    assert ours.keys() <= theirs.keys()


def test_one_rank_has_the_schedules_of_both_placements():
    theirs = {**torch_schedules(1, 2, "loop", 4), **torch_schedules(1, 2, "v", 4)}
    for placement in ("loop", "v"):
        ours = rebuilt(profile("skew", 2), ranks=1, microbatches=4, placement=placement)
        assert ours.keys() == theirs.keys()


@pytest.mark.parametrize(("stages", "placement"), [(6, "v"), (3, "loop")])
def test_some_shapes_have_no_standard_schedule(stages, placement):
    assert rebuilt(profile("even", stages), ranks=2, microbatches=4, placement=placement) == {}
