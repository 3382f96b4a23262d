"""How two tables of one pipeline differ: in order, placement, splits, overlaps and FSDP actions.

A send or a receive that only one of them has stays as it is in every copy.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from schedproof.proofs.blame.delta import Alterations, Delta
from schedproof.proofs.blame.order import QueueOrder
from schedproof.proofs.blame.search import with_blame
from schedproof.specs.blame import (
    Added,
    Alteration,
    BackwardSplit,
    Overlapped,
    Requeued,
    StageMoved,
)
from schedproof.specs.pipeline.actions import (
    SHARDING,
    STAGE_WIDE,
    Action,
    Cell,
    cell_text,
    parse_cell,
)
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.lowering import TRANSFER
from schedproof.specs.report import Report

#: Lowering an action costs about as much as checking so many tasks.
_TASKS_PER_ACTION = 4


def with_table_blame(
    report: Report, layout: Layout, baseline: Layout, check: Callable[[Layout], Report]
) -> Report:
    """A loop is code, and has no table that its user could edit."""
    if layout.loop:
        return report
    tasks = _TASKS_PER_ACTION * len(layout.present)
    return with_blame(report, lambda: _TableDelta(layout, baseline, check), tasks)


class _TableDelta(Delta):
    def __init__(self, layout: Layout, baseline: Layout, check: Callable[[Layout], Report]) -> None:
        self._layout, self._baseline, self._check = layout, baseline, check
        rows = self._named(layout)
        self._cells = {name: cell for row in rows for name, cell in row.items()}
        self._holder = {
            str(action): name
            for name, cell in self._cells.items()
            for action in cell
            if len(cell) > 1
        }
        now, was = (
            {str(rank): list(row) for rank, row in enumerate(table)}
            for table in (rows, self._named(baseline))
        )
        self._old = {name: at for row in was.values() for at, name in enumerate(row)}
        self.order = QueueOrder(now, was)
        self._moves: list[Alteration] = []
        #: A stage has one rank, so its cells go back together.
        self._returns: dict[Alteration, list[Requeued]] = defaultdict(list)
        for move in self.order.moves():
            if isinstance(move, Requeued):
                stage = self._cells[move.task][0].stage
                self._returns[StageMoved(stage, int(move.queue))].append(move)
            else:
                self._moves.append(move)

    def _named(self, table: Layout) -> list[dict[str, Cell]]:
        """Each row's cells, by the subject's names. An `I` has the place of a `B` in the order."""

        def ours(action: Action) -> Action:
            if action.kind in ("B", "I") and action.microbatch is not None:
                return self._layout.backward(action.stage, action.microbatch)
            return action

        seen: Counter[Action] = Counter()

        def name(cell: Cell) -> str:
            if cell[0].kind in SHARDING:
                seen[cell[0]] += 1
                return cell[0].numbered(seen[cell[0]])
            return cell_text(tuple(map(ours, cell)))

        return [{name(cell): cell for cell in row if cell} for row in table.rows]

    def name_of(self, task: str) -> str:
        return self._holder.get(task, task.removesuffix(TRANSFER))

    def tasks_of(self, name: str) -> list[str]:
        cell = self._cells.get(name, ())
        return list(map(str, cell)) if len(cell) > 1 else [name]

    def differences(self) -> list[Alteration]:
        return [*self._additions(), *self._returns, *self._moves]

    def _additions(self) -> Iterator[Alteration]:
        for name, cell in self._cells.items():
            if len(cell) > 1 and all(str(action) in self._old for action in cell):
                yield Overlapped(name, tuple(sorted(map(str, cell), key=self._old.__getitem__)))
            for stage, kind, microbatch in cell:
                if kind in STAGE_WIDE and name not in self._old:
                    yield Added(name)
                elif kind == "I" and Action(stage, "B", microbatch) in self._baseline.present:
                    assert microbatch is not None
                    yield BackwardSplit(stage, microbatch)

    def check_baseline(self) -> Report:
        return self._check(self._baseline)

    def check(self, undone: Alterations) -> Report:
        returns = [move for each in undone for move in self._returns.get(each, ())]
        queues = self.order.undone([*undone, *returns])
        instead: dict[str, list[Cell]] = {e.task: [] for e in undone if isinstance(e, Added)}
        for each in undone:
            if isinstance(each, Overlapped):
                instead[each.task] = list(map(parse_cell, each.actions))
        split = {(e.stage, e.microbatch) for e in undone if isinstance(e, BackwardSplit)}
        home = {each.stage: each.rank for each in undone if isinstance(each, StageMoved)}
        rows: list[list[Cell]] = [[] for _ in range(max(map(int, queues)) + 1)]
        strays = []
        for queue, names in queues.items():
            cells = (cell for name in names for cell in instead.get(name, [self._cells[name]]))
            for cell in filter(None, (_joined(cell, split) for cell in cells)):
                rank = home.get(cell[0].stage, int(queue))
                if rank == int(queue):
                    rows[rank].append(cell)
                else:
                    strays.append((rank, cell))
        for rank, cell in strays:  # such as a `W` that the baseline has no place for
            rows[rank].append(cell)
        while not rows[-1]:
            rows.pop()
        return self._check(self._layout.with_rows(rows))


def _joined(cell: Cell, split: set[tuple[int, int]]) -> Cell:
    return tuple(
        action._replace(kind="B") if action.kind == "I" and joins else action
        for action in cell
        if not ((joins := (action.stage, action.microbatch) in split) and action.kind == "W")
    )
