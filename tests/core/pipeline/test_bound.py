"""No schedule beats the lower bound."""

import pytest

from schedproof.core.pipeline.bound import lower_bound
from schedproof.core.pipeline.workload import Workload
from schedproof.specs.pipeline.costs import PipelineCosts
from tests.support.limits import sampled
from tests.support.pipeline_optimum import optimum, rank_of_stages
from tests.support.pipeline_workloads import drawn, profile


def test_the_exact_optimum_is_never_below_it():
    tight = []
    for seed in sampled(range(1_500), every=25):
        costs, shape = drawn(seed, most_ranks=3, most_stages=4, most_microbatches=3)
        rank_of = rank_of_stages(shape["ranks"], len(costs.stages), shape["placement"])
        least = optimum(
            rank_of, shape["microbatches"], costs.stages, costs.transfer, shape["memory"]
        )
        bound = lower_bound(Workload(costs, **shape))
        assert bound <= least + 1e-9, seed
        tight.append(bound == pytest.approx(least))
    assert sum(tight) > len(tight) / 2


@pytest.mark.parametrize(
    ("costs", "ranks", "microbatches", "memory", "bound"),
    [
        pytest.param(profile("even", 2), 1, 5, None, 3_000, id="work alone"),
        pytest.param(profile("slow", 4), 4, 1, None, 1_260, id="one microbatch's path"),
        pytest.param(profile("even", 4), 4, 8, 4, 2_700, id="idling at the start"),
        pytest.param(profile("even", 4), 4, 8, 1, 7_200, id="one activation at a time"),
        pytest.param(profile("even", 4), 4, 7, 2, 3_600, id="lifetimes, rounded up"),
        pytest.param(profile("skew", 16), 8, 24, 8, 17_640, id="lifetimes of two stages"),
        pytest.param(PipelineCosts([(0, 0, 0)] * 2), 2, 3, None, 0, id="no cost"),
    ],
)
def test_each_cause_of_delay_counts(costs, ranks, microbatches, memory, bound):
    work = Workload(costs, ranks=ranks, microbatches=microbatches, placement="loop", memory=memory)
    assert lower_bound(work) == bound
