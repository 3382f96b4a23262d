"""The warning `runtime-rejects`: safe tables that torch's `_load_csv` refuses."""

from collections.abc import Iterator

from schedproof.proofs.plan.wording import and_more
from schedproof.specs.pipeline.actions import STAGE_WIDE, Cell, cell_text
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.report import ReportWarning
from schedproof.specs.text.prose import clipped

_Placed = tuple[tuple[int, int], Cell]


def rejections(layout: Layout) -> list[ReportWarning]:
    return [
        ReportWarning(code="runtime-rejects", message=message, where=where)
        for message, where in (*_of_the_file(layout), *_of_the_table(layout))
    ]


def _of_the_file(layout: Layout) -> Iterator[tuple[str, dict[str, str]]]:
    for line, column, cause, remedy in layout.origin.objections:
        place = f"{layout.origin.path}:{line}:{column}"
        yield f"torch would not load this file, since {cause}: {remedy}", {"the cause": place}


def _of_the_table(layout: Layout) -> Iterator[tuple[str, dict[str, str]]]:
    if layout.inference:
        message = (
            "torch would not load this table, since _load_csv demands a backward for each forward: "
            "run it with a loader or a runtime of your own"
        )
        yield message, layout.places({"the row of rank 0": (0, 0)})
    if layout.communicates:
        if not all(map(all, layout.rows)):
            idle = [(at, cell) for at, cell in layout.cells() if not cell]
            yield _refusal(layout, idle, "compute_comms may have no idle cell", "remove them all")
        return
    if wide := [(at, cell) for at, cell in layout.cells() if cell and cell[0].kind in STAGE_WIDE]:
        cause = "compute_only may have no UNSHARD, RESHARD or REDUCE_GRAD"
        yield _refusal(layout, wide, cause, "remove them all, for torch adds them itself")
    if chains := [(at, cell) for at, cell in layout.cells() if _is_chain(cell)]:
        cause = "in compute_only no part of an overlap may take its input from another part"
        yield _refusal(layout, chains, cause, "give the parts cells of their own")


def _is_chain(cell: Cell) -> bool:
    """torch places a cell only once all its parts have their inputs from the stages next to them.

    It does not ask for what a stage has made itself, such as the forward of a backward.
    """
    if len(cell) < 2:
        return False
    ways = {"F": 1, "B": -1, "I": -1}
    parts = {(stage, ways[kind], batch) for stage, kind, batch in cell if kind in ways}
    return any((stage + way, way, batch) in parts for stage, way, batch in parts)


def _refusal(
    layout: Layout, cells: list[_Placed], cause: str, remedy: str
) -> tuple[str, dict[str, str]]:
    at, cell = cells[0]
    name = clipped(cell_text(cell), 60) or "an idle cell"
    message = (
        f"torch would not load {name} at {layout.place(*at)}{and_more(len(cells), 'cells')}, "
        f"since {cause}: {remedy}"
    )
    return message, layout.places({name: at})
