"""The rows that a MoE task takes, tiled or compact, and the plan's cells for compact tasks."""

import numpy as np

from schedproof.core.megakernel.compact_maps import piece_rows, strided_tile, turns
from schedproof.core.megakernel.executor.offsets import tile_rows
from schedproof.core.megakernel.executor.routing import Routing
from schedproof.core.megakernel.executor.task import RunningTask
from schedproof.specs.megakernel.compact import COMPACT, range_cells
from schedproof.specs.megakernel.config import Tasks, TaskType
from schedproof.specs.plan.columns import Ints


def transfer_rows(task: RunningTask, start: int, rows: int, tasks: int) -> slice:
    """Its part of a range that `tasks` tasks copy."""
    descriptor, part = task.descriptor, task.index % tasks
    if descriptor["extra_1"] & COMPACT:
        return slice(*piece_rows(start, rows, part, tasks))
    return slice(*tile_rows(start, rows, part, int(descriptor["task_split_value"])))


def activation_tiles(task: RunningTask, expert: slice, tasks: int) -> list[slice]:
    """Its tiles of the rows of an expert that has `tasks` tasks."""
    rows, height = expert.stop - expert.start, int(task.descriptor["task_split_value"])
    tiles = [part := task.index % tasks]
    if task.descriptor["extra_1"] & COMPACT:
        count = turns(rows, height, part, tasks)
        tiles = [strided_tile(part, turn, tasks) for turn in range(count)]
    return [slice(*tile_rows(expert.start, rows, tile, height)) for tile in tiles]


class CompactRouting(Routing):
    """Takes each packed row to its cell. It goes from rows to tasks, and the functions above go
    from tasks to rows, so that a fault in either shows as an undeclared access."""

    def __init__(self, experts: Ints, tasks: Tasks, *, local_experts: int) -> None:
        super().__init__(experts, local_experts=local_experts, most_tokens=experts.shape[1])
        kinds, total = tasks["task_type"], self.ranks * local_experts
        transfers = tasks["task_split_num"][kinds == TaskType.PUT]
        self._dispatch, self._combine = (int(transfers[k]) // total for k in (0, -1))
        activations = tasks[np.isin(kinds, (TaskType.SWIGLU, TaskType.SWIGLU_GRAD))]
        self._activation = len(activations) // local_experts
        self._height = int(activations["task_split_value"][0])
        self._cells = range_cells(
            dispatch=self._dispatch,
            activation=self._activation,
            combine=self._combine,
            ranks=self.ranks,
        )

    def logical_sent(self, home: int) -> Ints:
        return self._pieces(self.counts[home].ravel(), self._combine)

    def logical_received(self, owner: int) -> Ints:
        return self._pieces(self.counts[:, owner].T.ravel(), self._dispatch)

    def logical_activations(self, owner: int) -> Ints:
        expert, row = _ranges_and_rows(self.counts[:, owner].sum(0))
        cells: Ints = expert * self.ranks * self._cells + row // self._height % self._activation
        return cells

    def _pieces(self, counts: Ints, pieces: int) -> Ints:
        which, row = _ranges_and_rows(counts)
        cells: Ints = which * self._cells + row // -(-counts[which] // pieces)
        return cells


def _ranges_and_rows(counts: Ints) -> tuple[Ints, Ints]:
    """For each packed row, its range and its place in that."""
    which = np.arange(len(counts)).repeat(counts)
    return which, np.arange(len(which)) - (counts.cumsum() - counts)[which]
