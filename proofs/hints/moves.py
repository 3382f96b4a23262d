"""The moves that evidence suggests, for any kind of schedule that has queues."""

from collections.abc import Iterator

from schedproof.specs.edits import MoveTask
from schedproof.specs.evidence import Evidence, Overtaking, UnlikePosts, WaitCycle


def inversions(seen: Evidence | None) -> Iterator[tuple[str, str]]:
    """Pairs of tasks of one queue, of which the first stands too late or the second too early."""
    match seen:
        case WaitCycle(links=links):
            yield from ((x.owed_by, x.behind) for x in links if x.owed_by != x.behind)
        case Overtaking(held=held, other=other) if held.queue == other.queue and held != other:
            yield held.task, other.task
        case UnlikePosts(sides=sides):
            # The second queue is the odd one out, so it is the first to follow the other.
            yield from ((x.match, x.task) for x in reversed(sides) if x.match and x.task)


def reversals(late: str, early: str) -> list[tuple[MoveTask]]:
    """The two ways to put `late` ahead of `early`. They differ in the tasks between the two."""
    return (
        [(MoveTask(late, "before", early),), (MoveTask(early, "after", late),)]
        if late != early
        else []
    )


def moved(names: list[str], move: MoveTask) -> list[int]:
    """The new order of a queue that holds both tasks, as indices of `names`."""
    order, task = list(range(len(names))), names.index(move.task)
    del order[task]
    order.insert(order.index(names.index(move.anchor)) + (move.side == "after"), task)
    return order
