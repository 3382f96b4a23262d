"""Edits of a pipeline's table. They move, add and remove whole cells."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from schedproof.proofs.hints.moves import inversions, moved, reversals
from schedproof.proofs.hints.search import LOWERED, Editor, with_edits
from schedproof.specs.edits import Edit, Edits, Insert, MoveTask, Remove, hint_of
from schedproof.specs.errors import InputError
from schedproof.specs.evidence import Misfit, Misfits
from schedproof.specs.pipeline.actions import (
    COMPUTE,
    SHARDING,
    Action,
    Cell,
    cell_text,
    in_older_dialect,
    parse_cell,
)
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.lowering import TRANSFER
from schedproof.specs.report import Finding, Report

#: The order in which a stage deals with one microbatch.
_LIFE = ("UNSHARD", "RECV_F", "F", "SEND_F", "RECV_B", "B", "I", "SEND_B", "W")


def with_pipeline_edits(
    report: Report, layout: Layout, baseline: Layout | None, check: Callable[[Layout], Report]
) -> Report:
    if layout.loop:  # its rows are a record of torch's code, and no table of the user's
        return report
    if layout.inference == layout.has_backward:  # the option is wrong, and not the table
        return report
    size = len(layout.present) + 2 * layout.stages * layout.microbatches
    cells = baseline.cells() if baseline else ()
    columns = {action: column for (_, column), cell in cells for action in cell}
    editor = Editor(candidates=partial(_candidates, columns), edited=_edited, check=check)
    if layout.origin.older_dialect:
        editor = replace(editor, worded=_for_older_file)
    return with_edits(report, layout, editor, tasks=LOWERED * size)


def _for_older_file(cause: str, edits: Edits) -> str:
    """Findings have today's names. In the file, those mean other cells, and one I ends the dialect.

    Edits that work leave each I with its W, so the edited file is in the older dialect still.
    """
    return f"{cause}; by the file's own names: {in_older_dialect(hint_of('', edits))}"


def _action(task: str) -> Action:
    return parse_cell(task.removesuffix(TRANSFER).partition("#")[0])[0]


def _names(row: list[Cell]) -> list[str]:
    """Of the cells. A second UNSHARD or RESHARD has its number, as it has in findings."""
    seen: Counter[Action] = Counter()
    names = list(map(cell_text, row))
    for index, cell in enumerate(row):
        if cell and cell[0].kind in SHARDING:
            seen[cell[0]] += 1
            names[index] = cell[0].numbered(seen[cell[0]])
    return names


def _cell(layout: Layout, task: str) -> str:
    """The name of the cell that holds a task. A transfer moves with its launch."""
    action = _action(task)
    row = layout.rows[layout.rank_of[action.stage]]
    overlaps = (cell_text(cell) for cell in row if len(cell) > 1 and action in cell)
    return next(overlaps, task.removesuffix(TRANSFER))


def _candidates(
    baseline: Mapping[Action, int], layout: Layout, finding: Finding
) -> Iterator[Edits]:
    """`baseline` has the columns of its actions. A move back to its order is the likeliest."""

    def departs(pair: tuple[str, str]) -> bool:
        late, early = (baseline.get(_action(task), 0) for task in pair)
        return late >= early

    seen, tasks = finding.evidence, finding.tasks
    pairs = [(tasks[1], tasks[0])] if finding.code == "mixed-losses" else inversions(seen)
    for late, early in sorted(pairs, key=departs):
        yield from reversals(_cell(layout, late), _cell(layout, early))
    if isinstance(seen, Misfits):
        if seen.how is Misfit.UNQUEUED:
            yield from _insertions(layout, tasks[0])
        elif seen.how is Misfit.REPEATED:
            yield from ((Remove(tasks[0], "last"),), (Remove(tasks[0], "first"),))
        elif seen.how is Misfit.STRAY:
            yield tuple(map(Remove, tasks))
    elif finding.code == "unreduced-gradients" and finding.count == len(tasks):
        yield tuple(
            Insert(f"{_action(task).stage}REDUCE_GRAD", "after", _cell(layout, task))
            for task in tasks
        )
    elif finding.code == "unused-unshard":
        yield Remove(tasks[0].replace("UNSHARD", "RESHARD")), Remove(tasks[0])
        yield (Remove(tasks[0]),)
    elif finding.code == "missing-reshard":
        yield from _insertions(layout, f"{_action(tasks[0]).stage}RESHARD")


def _insertions(layout: Layout, task: str) -> Iterator[Edits]:
    """Next to what the stage does with the same microbatch, or else at an end of the row."""
    lost = _action(task)
    row = layout.rows[layout.rank_of[lost.stage]]
    names = _names(row)
    filled = [name for name in names if name]
    earlier: list[str] = []
    later: list[str] = []
    for name, cell in zip(names, row, strict=True):
        for action in cell:
            if action.stage != lost.stage:
                continue
            if lost.kind in SHARDING and action.kind in COMPUTE:
                (later if lost.kind == "UNSHARD" else earlier).append(name)
            elif lost.microbatch is not None and action.microbatch == lost.microbatch:
                ahead = _LIFE.index(action.kind) < _LIFE.index(lost.kind)
                (earlier if ahead else later).append(name)
    places = [Insert(str(lost), "after", name) for name in earlier[-1:]]
    places += [Insert(str(lost), "before", name) for name in later[:1]]
    if lost.kind == "UNSHARD":  # a stage may gather again after each release
        releases = [name for name in filled if name.startswith(f"{lost.stage}RESHARD")]
        places += [Insert(str(lost), "after", name) for name in releases]
    places += [Insert(str(lost), "after", filled[-1]), Insert(str(lost), "before", filled[0])]
    yield from ((place,) for place in places)


def _edited(layout: Layout, edit: Edit) -> Layout:
    assert isinstance(edit, MoveTask | Insert | Remove)
    rank = layout.rank_of.get(_action(edit.task).stage, 0)
    row = list(layout.rows[rank])
    names = _names(row)

    def only(name: str) -> int:
        if names.count(name) != 1:
            raise InputError(f"{name} is not the name of just one cell of rank {rank}")
        return names.index(name)

    match edit:
        case MoveTask(task, _, anchor):
            only(task), only(anchor)
            row = [row[index] for index in moved(names, edit)]
        case Insert(task, side, anchor):
            row.insert(only(anchor) + (side == "after"), parse_cell(task))
        case Remove(task, which):
            cells = [index for index, name in enumerate(names) if name == task]
            repeated = len(cells) > 1 and which
            del row[cells[0 if which == "first" else -1] if repeated else only(task)]
    return layout.with_row(rank, row)
