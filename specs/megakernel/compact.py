"""The MoE kernel under compact lowering, where the routing decides how many rows a task takes.

A (peer, expert) range is cut into as many pieces as it has transfer tasks, whatever its length.
Of an expert's n activation tasks, task k takes the tiles k, k + n, ... So no fixed rows are a
task's under every routing, and widening each to all that it might take would make the tasks of
one stage race with each other. Instead, a logical row here is a *cell*: all the rows that one task
writes, however many they are.

Why one plan stands for every routing. Take any routing. The packed ranges are disjoint, and the
theorems `compact-pieces-partition` and `compact-tiles-partition` give each row of a range to
exactly one task of a stage. So for each buffer, a function takes every routed row to a cell:

- in a buffer that transfers touch, (expert, source, piece), by the cut of the transfer that
  writes the buffer. If none does, any cell of that (expert, source) will do;
- in a buffer that an activation touches, (expert, task). Its inputs and its output are cut
  alike, and no buffer has both transfers and activations.

Under that function, each task's rows lie in the cells that it declares. A matmul declares all the
cells of its expert. A transfer writes its own cell, and is declared to read all the cells of its
(expert, source), because dispatch and combine may cut one reused buffer in two ways. So two
tasks that share a row share a cell, and what orders them in the plan orders them on the device.
A task without rows still waits and signals, so the events do not depend on the routing either.
"""

from dataclasses import dataclass, replace

import numpy as np

from schedproof.specs.megakernel.config import Tasks, TaskType
from schedproof.specs.megakernel.kernel import KernelLayout, Stage, Touch, usual
from schedproof.specs.megakernel.moe_stages import Activation, Matmul, Terminate, Transfer

#: The bit of `extra_1` by which a transfer or an activation is compact.
COMPACT = 2
#: A matmul's `extra_1` when it is given one expert's weights, and not all with a list of ends.
SINGLE_GROUP = 1
_ASSUMED = (
    "the kernel is that of architecture 2201, whose compact tasks share out the routed rows; a "
    "row in a finding stands for all those that one such task writes"
)


@dataclass(frozen=True, kw_only=True)
class CompactTransfer(Transfer):
    """Copies one piece of a range. `tokens` is the number of cells that a range has."""

    def label(self, rank: int, index: int) -> str:
        return super().label(rank, index).replace("/tile", "/piece")

    def touches(self, rank: int) -> list[Touch]:
        read, write = Transfer.touches(replace(self, split_value=1), rank)
        first = read.start - np.arange(self.count) % self.group
        return [read._replace(start=first, stop=first + self.tokens), write]


@dataclass(frozen=True, kw_only=True)
class CompactActivation(Activation):
    """Takes every n-th tile of one local expert's rows."""

    def label(self, rank: int, index: int) -> str:
        return super().label(rank, index).replace("/tile", "/lane")

    def touches(self, rank: int) -> list[Touch]:
        return Activation.touches(replace(self, split_value=1), rank)


def is_compact(dispatch: Tasks) -> bool:
    """Only a PUT can be: a GET keeps to its tile whatever its `extra_1` says."""
    flagged = bool(usual(dispatch["extra_1"]) & COMPACT)
    return flagged and usual(dispatch["task_type"]) == TaskType.PUT


def range_cells(*, dispatch: int, activation: int, combine: int, ranks: int) -> int:
    """The cells of one (expert, source), given the tasks of a range, or of an expert."""
    return max(dispatch, combine, -(-activation // ranks))


def compacted(layout: KernelLayout, cells: int) -> KernelLayout:
    """`layout` with compact tasks, which cover any number of tokens."""
    experts = layout.ranks * layout.dynamic_data.group_size

    def compact(stage: Stage) -> Stage:
        if isinstance(stage, Terminate):
            return replace(stage, rows=experts * cells)
        if isinstance(stage, Matmul):
            return replace(stage, tokens=cells, extra_1=SINGLE_GROUP)
        kind: type[CompactTransfer | CompactActivation]
        kind = CompactTransfer if isinstance(stage, Transfer) else CompactActivation
        return replace(kind(**vars(stage)), tokens=cells, extra_1=stage.extra_1 | COMPACT)

    return replace(
        layout,
        name=f"{layout.name} (compact)",
        stages=tuple(map(compact, layout.stages)),
        token_limit="",
        assumptions=(_ASSUMED, *layout.assumptions),
        doubt="",
    )
