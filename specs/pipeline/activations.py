"""Counts the activations that a rank holds.

A unit is one stage's saved tensors for one microbatch. It is held from the start of its F to the
end of its B or W. An I frees nothing, since its W still needs the graph. The parts of an overlap
may run at once, so all its forwards count before any of its backwards does.
"""

from collections.abc import Iterable, Iterator, Sequence

from schedproof.specs.pipeline.actions import Action, Cell


def holdings(row: Iterable[Cell]) -> Iterator[tuple[int, dict[Action, None]]]:
    """The index of each cell with a forward, and the forwards whose units are held while it runs.

    The dict is in the order of the row, and is valid only until the next one is asked for.
    """
    held: dict[Action, None] = {}
    for index, cell in enumerate(row):
        if forwards := [action for action in cell if action.kind == "F"]:
            held.update(dict.fromkeys(forwards))
            yield index, held
        for stage, kind, microbatch in cell:
            if kind in ("B", "W"):
                held.pop(Action(stage, "F", microbatch), None)


def peak_activations(rows: Sequence[Iterable[Cell]]) -> int:
    """The most that one rank holds, for the rows of `PipelineSchedule.actions()`."""
    return max(len(held) for row in rows for _, held in holdings(row))
