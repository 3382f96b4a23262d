"""Compact lowering, for any routing and any size.

A compact task stands in the plan for a cell, and not for rows. The first two theorems show that
each routed row belongs to exactly one task, which is what makes a cell a set of rows. They hold
for any number of tasks from 1 up, and so for images of other planners too.
"""

from schedproof.core.megakernel.compact_maps import (
    activation_tasks,
    first_position,
    piece_rows,
    strided_tile,
    transfer_tasks,
    turns,
)
from schedproof.core.megakernel.executor.offsets import tile_rows
from schedproof.core.megakernel.index_maps import ratr_source
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.symbolic import Bool, Int, as_int, below, implies, variables
from schedproof.proofs.smt.tracing import trace

start, rows, row, height, task, tasks = variables("start rows row height task tasks")

tokens, tile, ranks, workers, local_experts = variables("tokens tile ranks workers local_experts")
rank, length, slot, turn = variables("rank length slot turn")


def _piece(piece: Int) -> tuple[Int, Int, Bool]:
    traced = trace(piece_rows, start, rows, piece, tasks)
    first, stop = traced.value
    return as_int(first), as_int(stop), traced.defined


def pieces_partition() -> list[Obligation]:
    """By induction over the pieces, those before one hold each row below its first once."""
    given = [rows >= 0, below(task, tasks)]
    (first, stop, defined), (following, _, also) = _piece(task), _piece(task + 1)
    return [
        Obligation(
            "base",
            "the first piece starts where its range starts",
            [*given, task == 0],
            defined & (first == start),
        ),
        Obligation("forward", "no piece ends before it starts", given, defined & (first <= stop)),
        Obligation(
            "next-piece",
            "the next piece starts where this one ends",
            [*given, task + 1 < tasks],
            defined & also & (following == stop),
        ),
        Obligation(
            "covers",
            "the last piece ends where its range ends",
            [*given, task == tasks - 1],
            defined & (stop == start + rows),
        ),
        Obligation(
            "even",
            "no piece exceeds an even share by a whole row",
            given,
            defined & ((stop - first - 1) * tasks < rows),
        ),
    ]


def _takes(task: Int, turn: Int) -> tuple[Bool, Bool]:
    """Whether the task has such a turn and takes `row` at it, and whether that is defined."""
    count, which = trace(turns, rows, height, task, tasks), trace(strided_tile, task, turn, tasks)
    bounds = trace(tile_rows, start, rows, as_int(which.value), height)
    first, stop = map(as_int, bounds.value)
    has_turn = below(task, tasks) & below(turn, as_int(count.value))
    takes = has_turn & (first <= start + row) & (start + row < stop)
    return takes, count.defined & which.defined & bounds.defined


def tiles_partition() -> list[Obligation]:
    given = [rows >= 0, height >= 1, tasks >= 1]
    owner, its_turn = row // height % tasks, row // height // tasks
    (taken, known), (takes, defined) = _takes(owner, its_turn), _takes(task, turn)
    return [
        Obligation(
            "covers",
            "task row // height % tasks takes the row, if it is routed",
            [*given, below(row, rows)],
            known & taken,
        ),
        Obligation(
            "stays",
            "no task takes a row outside its expert's",
            given,
            defined & implies(takes, below(row, rows)),
        ),
        Obligation(
            "once",
            "no other task takes that row, and nor does that task at another turn",
            [*given, takes],
            defined & (task == owner) & (turn == its_turn),
        ),
    ]


def task_counts() -> list[Obligation]:
    given = [tokens >= 1, tile >= 1, ranks >= 1, workers >= 1]
    obligations = []
    for name, traced, dense, peers in (
        ("transfer", trace(transfer_tasks, tokens, tile, ranks, workers), tokens // tile, ranks),
        ("activation", trace(activation_tasks, tokens, tile, workers), tokens // tile, as_int(1)),
    ):
        count = as_int(traced.value)
        obligations += [
            Obligation(
                f"{name}-exists",
                f"each range has a {name} task, and no more than it has whole tiles if it has one",
                given,
                traced.defined & (count >= 1) & ((count <= dense) | ((dense == 0) & (count == 1))),
            ),
            Obligation(
                f"{name}-occupies",
                f"an expert has a {name} task for each vector worker, unless its tiles run out",
                given,
                traced.defined & ((count * peers >= workers) | (count >= dense)),
            ),
            Obligation(
                f"{name}-least",
                f"with one {name} task fewer in each range, a vector worker would have none",
                given,
                traced.defined & ((count - 1) * peers < workers),
            ),
        ]
    return obligations


def queue_orders() -> list[Obligation]:
    """The vector queue is RATR on each transfer stage, then the pipeline, then dealt to workers.

    Both reorders have theorems of their own for any counts from 1 up, which `task_counts` shows
    the planner's to be. This one adds what lies between them, and the dealing.
    """
    expert, step = variables("expert step")
    sizes = [below(rank, ranks), below(step, ranks), below(expert, local_experts)]
    count, turn_of_peer = ranks * local_experts * tasks, (expert * tasks + task) * ranks + step
    source = trace(ratr_source, turn_of_peer, count, ranks, local_experts, rank)
    peer = (rank + step) % ranks
    begin, another = (trace(first_position, worker, length) for worker in (slot % workers, task))
    dealt = [workers >= 1, below(slot, length)]
    return [
        Obligation(
            "by-expert",
            "RATR puts the pieces in the order (expert, piece, peer), as the pipeline needs",
            [*sizes, below(task, tasks)],
            source.defined & (source.value == (peer * local_experts + expert) * tasks + task),
        ),
        Obligation(
            "dealt",
            "worker position % workers has the position among its own",
            dealt,
            begin.defined & (slot >= begin.value) & ((slot - begin.value) % workers == 0),
        ),
        Obligation(
            "dealt-once",
            "no other worker has it",
            [*dealt, below(task, workers), turn >= 0, another.value + turn * workers == slot],
            another.defined & (task == slot % workers),
        ),
    ]
