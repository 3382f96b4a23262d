"""The exhaustive search against something plainer still: timing every order of every row."""

from contextlib import suppress
from itertools import product

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.pipeline_optimum import optimum, rank_of_stages
from tests.support.pipeline_times import makespan_and_peak

COST = st.integers(0, 9)


def orders(chains):
    """Every way to merge the chains."""
    if not any(chains):
        yield []
    for index, chain in enumerate(chains):
        if chain:
            for rest in orders([*chains[:index], chain[1:], *chains[index + 1 :]]):
                yield [chain[0], *rest]


def rows_of(stage, microbatches):
    for backwards in product(["IW", "B"], repeat=microbatches):
        yield from orders([[f"{stage}{k}{m}" for k in f"F{b}"] for m, b in enumerate(backwards)])


def quickest(microbatches, costs, transfer, memory):
    steps = []
    for rows in product(*(rows_of(stage, microbatches) for stage in range(len(costs)))):
        with suppress(ValueError):
            step, peak = makespan_and_peak(rows, costs, transfer)
            steps += [step] * (peak <= memory)
    return min(steps)


@settings(max_examples=1 if settings().derandomize else 30)
@given(st.lists(st.tuples(COST, COST, COST), min_size=2, max_size=2), COST, st.integers(1, 2))
@example([(3, 1, 5), (2, 4, 7)], 2, 2)
def test_it_finds_the_quickest_of_all_tables(costs, transfer, memory):
    assert optimum([0, 1], 2, costs, transfer, memory) == quickest(2, costs, transfer, memory)


def test_it_meets_the_known_step_of_a_zero_bubble_v():
    # The last rank waits for one forward, and is never idle after that.
    assert optimum(rank_of_stages(2, 4, "v"), 4, [(1, 1, 1)] * 4, 0, 4) == 1 + 4 * 2 * 3
