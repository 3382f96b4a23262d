"""What holds across axes: the mean over data-parallel replicas, and the grid of two axes.

A region's goals speak of one group. They carry over to a mesh because each axis acts within its
own groups: the ranks of a TP group have the same tokens, and those of an EP, CP or DP group hold
the same TP shard. A `DeviceMesh` is such a grid by construction, and `grid_rank` is proved to be.
"""

from collections.abc import Iterator
from typing import assert_never

from schedproof.proofs.inline.goals import GROUP, Goal, degree
from schedproof.proofs.smt.symbolic import Int, as_int, below, implies, variables
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.inline import steps as s


def replica_goals(steps: tuple[s.ReplicaStep, ...]) -> Iterator[Goal]:
    """A gradient is (`own` times this replica's, plus `others` times each other's) / `divisor`."""
    own, others, divisor = as_int(1), as_int(0), as_int(1)
    for step in steps:
        match step:
            case s.SumGradients():
                own = others = own + (degree - 1) * others
            case s.DivideGradients():
                divisor *= degree
            case _:
                assert_never(step)
    sentence = "each gradient has every replica's part with the same weight"
    yield Goal("backward", sentence, "SumGradients", own == others)
    # Weights that add up to one also leave alone what an earlier backward pass has averaged.
    sentence = "the weights of the replicas' gradients add up to one"
    yield Goal("backward", sentence, "DivideGradients", own + (degree - 1) * others == divisor)


def grid_goals(steps: s.Steps) -> Iterator[Goal]:
    if steps.tp == 1 or steps.ep * steps.cp == 1:
        return
    height, row, column, other_row, other_column = variables(
        "rows row column other_row other_column"
    )
    given = [*GROUP, below(row, height), below(other_row, height)]
    given += [below(column, degree), below(other_column, degree)]

    def rank_at(row: Int, column: Int) -> Int:
        return as_int(trace(s.grid_rank, row, column, degree).value)

    here, there = rank_at(row, column), rank_at(other_row, other_column)
    goal = below(here, height * degree)
    goal &= implies(here == there, (row == other_row) & (column == other_column))
    yield Goal(
        "shards", "ranks and pairs (tokens, TP shard) match one to one", "grid_rank", goal, given
    )
