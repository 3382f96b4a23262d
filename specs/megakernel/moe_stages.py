"""The kinds of task in the MoE kernel, and the rows that they touch.

Rows are logical and of worst-case size, so that one plan stands for every routing. With S tokens
a rank, a rank's own tokens lie at (global expert, row < S), and the tokens that it has received
at (local expert, source rank, row < S). The device packs both, which keeps disjoint ranges
disjoint. Packing shifts activation tiles against transfer tiles, but no buffer has both.
"""

from dataclasses import dataclass

import numpy as np

from schedproof.specs.megakernel.config import NONE, Core, Tasks, TaskType
from schedproof.specs.megakernel.kernel import Stage, Touch
from schedproof.specs.plan.columns import Ints, Mode


@dataclass(frozen=True, kw_only=True)
class _ExpertStage(Stage):
    ranks: int
    local_experts: int
    tokens: int

    def _expert(self, rank: int, local: int) -> str:
        return f"{self.name}/expert{rank * self.local_experts + local}"


@dataclass(frozen=True, kw_only=True)
class Transfer(_ExpertStage):
    """Copies one tile between ranks. Tasks are ordered by (peer, local expert, tile)."""

    #: From the tokens' rank to the expert's (dispatch), or back (combine).
    outbound: bool

    def describe(self, tasks: Tasks) -> None:
        super().describe(tasks)
        tasks["task_aicore_type"] = Core.CUBE  # ignored by the device: the queue decides

    def label(self, rank: int, index: int) -> str:
        entry, tile = divmod(index, self.group)
        peer, local = divmod(entry, self.local_experts)
        put = self.task_type is TaskType.PUT
        expert = self._expert(peer if put and self.outbound else rank, local)
        return f"{expert}/{'to' if put else 'from'}{peer}/tile{tile}"

    def signalled_rank(self, rank: int) -> Ints | int:
        return self.peers() if self.task_type is TaskType.PUT else rank

    def touches(self, rank: int) -> list[Touch]:
        entry, tile = np.divmod(np.arange(self.count), self.group)
        local, row = entry % self.local_experts, tile * self.split_value
        reader, writer = self.peers(), np.full(self.count, rank)
        if self.task_type is TaskType.PUT:
            reader, writer = writer, reader
        home, owner = (reader, writer) if self.outbound else (writer, reader)
        at_home = (owner * self.local_experts + local) * self.tokens + row
        at_owner = (local * self.ranks + home) * self.tokens + row
        read, written = (at_home, at_owner) if self.outbound else (at_owner, at_home)
        height = np.clip(self.tokens - row, 0, self.split_value)  # no range has more rows than S
        return [
            Touch(Mode.READ, self.inputs[1].name, reader, read, read + height),
            Touch(Mode.WRITE, self.outputs[0].name, writer, written, written + height),
        ]

    def peers(self) -> Ints:
        """The rank at the other end of each task."""
        return np.arange(self.count) // (self.count // self.ranks)


@dataclass(frozen=True, kw_only=True)
class Matmul(_ExpertStage):
    """One task per (local expert, cube core). A group reads all its expert's rows, and its tasks
    fill the result together. Weights and their gradients have one element per expert."""

    def label(self, rank: int, index: int) -> str:
        local, part = divmod(index, self.group)
        return f"{self._expert(rank, local)}/part{part}"

    def touches(self, rank: int) -> list[Touch]:
        local = np.arange(self.count) // self.group
        modes = (Mode.READ, Mode.READ, Mode.ACCUMULATE)
        touches = []
        for mode, operand in zip(modes, (*self.inputs[:2], *self.outputs), strict=True):
            size = self.ranks * self.tokens if operand.dynamic else 1
            touches.append(Touch(mode, operand.name, rank, local * size, (local + 1) * size))
        return touches


@dataclass(frozen=True, kw_only=True)
class Activation(_ExpertStage):
    """SwiGLU or its gradient, on one tile of one local expert's rows."""

    def label(self, rank: int, index: int) -> str:
        local, tile = divmod(index, self.count // self.local_experts)
        return f"{self._expert(rank, local)}/tile{tile}"

    def touches(self, rank: int) -> list[Touch]:
        local, tile = np.divmod(np.arange(self.count), self.count // self.local_experts)
        start = local * self.ranks * self.tokens + tile * self.split_value
        sides = ((Mode.READ, self.inputs), (Mode.WRITE, self.outputs))
        return [
            Touch(mode, operand.name, rank, start, start + self.split_value)
            for mode, operands in sides
            for operand in operands
        ]


@dataclass(frozen=True, kw_only=True)
class Terminate(Stage):
    """Does nothing, but its wait keeps the kernel alive until the peers' rows have landed.

    It is declared to read the result, as the caller will, so a wait that is too weak is a race.
    """

    result: str
    rows: int

    def describe(self, tasks: Tasks) -> None:
        tasks["dependency_poll_interval_us"] = self.poll_interval
        tasks["profile_desc_id"] = tasks["profile_owner_id"] = NONE

    def label(self, rank: int, index: int) -> str:
        return self.name

    def touches(self, rank: int) -> list[Touch]:
        return [Touch(Mode.READ, self.result, rank, 0, self.rows)]
