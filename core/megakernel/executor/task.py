"""A running task's view of memory: reads happen at its start, and writes at its end.

Kernels reach memory only through `RunningTask`, which holds each access to those of the plan.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schedproof.core.megakernel.executor.errors import AccessError
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Mode

ALL = slice(None)


@dataclass(frozen=True)
class Buffer:
    #: As the plan has it, such as "rank0/received".
    name: str
    data: Tensor
    #: The plan's number for each row of `data`.
    logical: Ints


def poisoned(like: Tensor, *shape: int) -> Tensor:
    return like.new_full(shape, torch.nan)


class RunningTask:
    def __init__(self, plan: Plan, number: int, descriptor: Any, *, rank: int, core: int) -> None:
        self.descriptor, self.rank, self.core = descriptor, rank, core
        self.index = int(descriptor["task_index"])
        #: The rank on which the trigger counts. A PUT changes it.
        self.signalled_rank = rank
        self._plan, self._number = plan, number
        self._stores: list[tuple[Tensor, Tensor, bool]] = []

    def read(self, buffer: Buffer, rows: slice = ALL) -> Tensor:
        return self._checked(Mode.READ, buffer, rows).clone()

    def write(self, buffer: Buffer, rows: slice, value: Tensor) -> None:
        self._stores.append((self._checked(Mode.WRITE, buffer, rows), value, False))

    def add(self, buffer: Buffer, rows: slice, value: Tensor) -> None:
        """An atomic accumulation."""
        self._stores.append((self._checked(Mode.ACCUMULATE, buffer, rows), value, True))

    def write_share(self, buffer: Buffer, rows: slice, share: slice, value: Tensor) -> None:
        """Writes part of each row. The cores' shares are disjoint, so like sums they commute."""
        self._stores.append((self._checked(Mode.ACCUMULATE, buffer, rows)[:, share], value, False))

    def finish(self) -> None:
        for target, value, adds in self._stores:
            target.copy_(target + value if adds else value)

    def _checked(self, mode: Mode, buffer: Buffer, rows: slice) -> Tensor:
        plan, accesses = self._plan, self._plan.accesses
        if rows != ALL and not 0 <= rows.start <= rows.stop <= len(buffer.data):
            raise AccessError(
                f"{plan.ids[self._number]} {mode.field} rows {rows.start}:{rows.stop} of "
                f"{buffer.name}, which has {len(buffer.data)}"
            )
        undeclared = buffer.logical[rows]
        for k in range(*np.searchsorted(accesses.task, [self._number, self._number + 1])):
            # A write conflicts with every access, so a proof about it holds for the others too.
            covers = accesses.mode[k] in (mode, Mode.WRITE)
            if covers and plan.buffers[accesses.buffer[k]] == buffer.name:
                outside = (undeclared < accesses.start[k]) | (undeclared >= accesses.stop[k])
                undeclared = undeclared[outside]
        if len(undeclared):
            raise AccessError(
                f"{plan.ids[self._number]} {mode.field} logical row {undeclared[0]} of "
                f"{buffer.name}, which it does not declare"
            )
        return buffer.data[rows]
