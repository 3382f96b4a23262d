"""Random fusions, with random schedules and inputs of odd shapes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from math import prod
from operator import attrgetter
from typing import Any

import torch
from hypothesis import strategies as st

from schedproof.core.fusion import (
    FusionDefinition,
    FusionError,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
    TensorView,
)
from schedproof.core.fusion.reference import reference
from schedproof.specs.fusion.tensors import AxisKind

_SIZES = (3, 2, 5, 1, 4, 7, 8, 13)
_FACTORS = (2, 3, 4, 1, 5, 8)
_TYPES = ("block_x", "grid_x", "block_y", "grid_y", "unroll", "unswitch")
#: All are continuous and grow slowly, so that two orders of summation stay close.
_UNARY = ("neg", "set", "abs", "relu", "tanh", "sigmoid")
_BINARY = ("add", "sub", "mul", "maximum")


@dataclass
class ScheduledFusion:
    """Prints as the calls that made it."""

    fd: FusionDefinition = field(default_factory=FusionDefinition)
    inputs: list[torch.Tensor] = field(default_factory=list)
    #: What torch made of the inputs, before the fusion was scheduled.
    expected: list[torch.Tensor] = field(default_factory=list)
    script: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        layouts = ", ".join(f"{list(each.shape)} by {list(each.stride())}" for each in self.inputs)
        return "\n".join(["fd = FusionDefinition()", *self.script, f"# inputs: {layouts}"])

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))

    def call(self, owner: object, method: str, *arguments: object) -> Any:
        result = attrgetter(method)(owner)(*arguments)
        line = f"{_shown(owner)}.{method}({', '.join(map(_shown, arguments))})"
        made = isinstance(result, TensorView) and result is not owner
        self.script.append(f"{result.name} = {line}" if made else line)
        return result

    def attempt(self, owner: object, method: str, *arguments: object) -> Any:
        """A refusal changes nothing, so it is simply left out."""
        with suppress(FusionError):
            return self.call(owner, method, *arguments)


def _shown(value: object) -> str:
    if isinstance(value, TensorView):
        return value.name
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, FusionDefinition):
        return "fd"
    return str(value) if isinstance(value, Enum) else repr(value)


class _Builder:
    def __init__(self, draw: st.DrawFn) -> None:
        self.draw, self.case = draw, ScheduledFusion()
        self.fd = self.case.fd
        self.generator = torch.Generator().manual_seed(0)

    def pick(self, options: Any) -> Any:
        return self.draw(st.sampled_from(list(options)))

    def chance(self, percent: int) -> bool:
        return bool(self.pick(range(0, 100, 5)) >= 100 - percent)

    def op(self, name: str, *arguments: object) -> Any:
        return self.case.call(self.fd, f"ops.{name}", *arguments)

    def input(self, shape: list[int]) -> Any:
        strided, static = self.chance(20), self.chance(15)
        data = torch.randn([size * (1 + strided) for size in shape], generator=self.generator)
        self.case.inputs.append(data[(slice(None, None, 1 + strided),) * len(shape)])
        declared = [size if static and size > 1 else -1 for size in shape]
        return self.case.call(self.fd, "define_tensor", declared, not strided)

    def define(self, max_operations: int) -> None:
        shape = [self.pick(_SIZES) for _ in range(self.pick((2, 1, 3)))]
        tensor = self.input(shape)
        alike = [tensor]
        for step in range(self.pick(range(1, max_operations + 1))):
            kinds = ["unary", "binary", "reuse", "scale"]
            if shape:
                kinds += ["bias", "reduce", "reduce", "normalise", "permute", "reshape", "expand"]
            kind, axis = self.pick(kinds), self.pick(range(len(shape) or 1))
            if step and self.chance(10):
                self.case.call(self.fd, "add_output", tensor)
            if kind == "unary":
                tensor = self.op(self.pick(_UNARY), tensor)
            elif kind == "scale":
                tensor = self.op("mul", tensor, 0.5)
            elif kind == "reduce":
                axes = list(range(axis, len(shape))) if self.chance(25) else [axis]
                tensor, alike = self.op(self.pick(("sum", "max")), tensor, axes), []
                shape = [size for at, size in enumerate(shape) if at not in axes]
            elif kind == "permute":
                order = self.draw(st.permutations(range(len(shape))))
                tensor, alike = self.op("permute", tensor, order), []
                shape = [shape[at] for at in order]
            elif kind == "reshape":
                made = self.reshape(tensor, shape, axis)
                if made and min(shape) > 1 and self.chance(30):
                    back = self.op("reshape", self.op("neg", made[0]), shape)
                    tensor = self.op(self.pick(_BINARY), tensor, back)
                elif made:
                    (tensor, shape), alike = made, []
            elif kind == "expand":
                size, kept = self.pick(_SIZES[:4]), [at + (at >= axis) for at in range(len(shape))]
                sizes = [-1] * axis + [size] + [-1] * (len(shape) - axis)
                tensor, alike = self.op("broadcast_in_dim", tensor, sizes, kept), []
                shape = [*shape[:axis], size, *shape[axis:]]
            else:
                if kind in ("bias", "normalise"):
                    narrow = (
                        self.input(shape[:axis] + shape[axis + 1 :])
                        if kind == "bias"
                        else self.op(self.pick(("sum", "max")), tensor, [axis])
                    )
                    other = self.op("broadcast", narrow, [at == axis for at in range(len(shape))])
                else:
                    other = self.pick(alike) if kind == "reuse" else self.input(shape)
                tensor = self.op(self.pick(_BINARY), tensor, other)
            alike.append(tensor)
        self.case.call(self.fd, "add_output", tensor)

    def reshape(
        self, tensor: TensorView, shape: list[int], axis: int
    ) -> tuple[TensorView, list[int]] | None:
        """Merges the axis with the next, splits it, or does both."""
        end = axis + self.pick((2, 1))
        whole = prod(shape[axis:end])
        factor = self.pick(n for n in range(whole, 0, -1) if whole % n == 0)
        middle = self.pick(([-1], [-1, factor], [factor, -1]))
        sizes = [*tensor.shape()[:axis], *middle, *tensor.shape()[end:]]
        spelt = f"{tensor.name}.shape()[:{axis}] + {middle} + {tensor.name}.shape()[{end}:]"
        try:
            result = self.fd.ops.reshape(tensor, sizes)
        except FusionError:
            return None
        self.case.script.append(f"{result.name} = fd.ops.reshape({tensor.name}, {spelt})")
        known = [whole // prod(map(abs, middle)) if size == -1 else size for size in middle]
        return result, [*shape[:axis], *known, *shape[end:]]

    def allocate(self) -> None:
        """Lays some tensors out in another order, of their loops or of their logical axes."""
        for tensor in self.computed():
            # Another order would scatter a vector over shared memory.
            vector = any(axis.parallel_type is ParallelType.vectorize for axis in tensor.loop)
            if self.chance(15) and not (vector and tensor.memory_type is MemoryType.shared):
                by_loops = tensor.memory_type is not MemoryType.global_ and self.chance(70)
                getter = "get_loop_domain" if by_loops else "get_logical_domain"
                axes = getattr(tensor, getter)()
                order = self.draw(st.permutations(range(len(axes))))
                tensor.set_allocation_domain([axes[at] for at in order], True)
                listed = f"[{tensor.name}.{getter}()[at] for at in {order}]"
                self.case.script.append(f"{tensor.name}.set_allocation_domain({listed}, True)")

    def transform(self, tensor: TensorView) -> None:
        if rank := len(tensor.loop):
            kind, axis = self.pick(("split", "split", "merge", "reorder")), self.pick(range(rank))
            if kind == "split":
                self.case.attempt(tensor, kind, axis, self.pick(_FACTORS), not self.chance(20))
            elif kind == "merge":
                self.case.attempt(tensor, kind, axis, self.pick(range(rank)))
            else:
                self.case.attempt(tensor, kind, {axis: self.pick(range(rank))})

    def parallelize(self, tensor: TensorView) -> None:
        free = list(_TYPES)
        for at in range(len(tensor.loop)):
            if self.chance(50) and free:
                kind = ParallelType[free.pop(self.pick(range(len(free))))]
                self.bind(tensor, at, kind)

    def bind(self, tensor: TensorView, at: int, kind: ParallelType) -> None:
        with suppress(FusionError):
            tensor.axis(at).parallelize(kind)
            self.case.script.append(f"{tensor.name}.axis({at}).parallelize({kind})")

    def computed(self) -> list[Any]:
        return [each for each in self.fd.fusion.tensors() if each.definition]

    def leader(self) -> Any:
        rank = max(len(each.loop) for each in self.computed())
        return self.pick(each for each in reversed(self.computed()) if len(each.loop) == rank)

    def schedule(self) -> None:
        (self.tiled if self.chance(35) else self.free)()
        self.allocate()

    def tiled(self) -> None:
        """Vectors and rings ask for more than free transforms meet by chance."""
        attempt, fd, leader = self.case.attempt, self.fd, self.leader()
        loads = list(filter(None, (attempt(each, "cache_after") for each in fd.fusion.inputs)))
        load, use = self.pick(loads), self.pick(("vector", "pipelined", "specialized"))
        if self.chance(30):
            attempt(leader, "merge", -2, -1)
        attempt(leader, "split", -1, self.pick((2, 4, 1)))
        attempt(leader, "split", -2, 128 if use == "specialized" else self.pick((2, 4, 1)))
        attempt(fd, "sched.transform_like", leader)
        self.bind(leader, -2, ParallelType.block_x)
        if len(leader.loop) > 3 and self.chance(30):
            self.bind(leader, 0, self.pick((ParallelType.grid_x, ParallelType.unswitch)))
        # A load that is left out is made by one thread, and read by all.
        alone = use == "specialized" or self.chance(40)
        others = [each for each in self.computed() if each is not load or not alone]
        attempt(fd, "sched.parallelize_like", leader, -1, others)
        if alone:
            attempt(load, "set_memory_type", MemoryType.shared)
        if use == "vector":
            self.bind(load, -1, ParallelType.vectorize)
        attempt(fd, "sched.inline_at", leader, len(leader.loop) - self.pick((2, 2, 3)), True)
        if use != "vector" or self.chance(20):
            self.ring(load, specialized=use == "specialized")

    def free(self) -> None:
        attempt, fd, fusion = self.case.attempt, self.fd, self.fd.fusion
        loads = [attempt(each, "cache_after") for each in fusion.inputs if self.chance(50)]
        for output in fusion.outputs:
            if self.chance(30):
                attempt(output, "cache_before")
        leader = self.leader()
        for _ in range(self.pick(range(5))):
            self.transform(leader)
        attempt(fd, "sched.transform_like", leader)
        reduced = [at for at, axis in enumerate(leader.loop) if axis.kind is AxisKind.REDUCTION]
        if len(reduced) > 1 and self.chance(60):
            leader = attempt(leader, "rfactor", [self.pick(reduced)]) or leader
        self.parallelize(leader)
        attempt(fd, "sched.parallelize_like", leader)
        inner = [each for each in self.computed() if each not in fusion.outputs]
        for tensor in inner:
            if self.chance(30):
                memory = self.pick((MemoryType.shared, MemoryType.shared, MemoryType.global_))
                attempt(tensor, "set_memory_type", memory)
                if self.chance(40):
                    # Out of step with its neighbours, it is read by other threads than wrote it.
                    self.transform(tensor)
                    self.parallelize(tensor)
        if self.chance(50):
            attempt(fd, "sched.inline_most")
        elif self.chance(70):
            attempt(fd, "sched.inline_at", leader, self.pick(range(len(leader.loop) + 1)))
        if (copies := list(filter(None, loads))) and self.chance(20):
            self.ring(self.pick(copies))

    def ring(self, load: TensorView, *, specialized: bool = False) -> None:
        attempt, stages = self.case.attempt, self.pick((2, 3))
        prefetch = self.pick(range(stages))
        if specialized:
            attempt(load, "set_op_type", LoadStoreOpType.tma)
            self.bind(load, -1, ParallelType.tma)
            attempt(self.fd, "sched.warp_specialize", load, stages, prefetch, ParallelType.block_y)
        else:
            attempt(load, "circular_buffer", stages, prefetch)


@st.composite
def scheduled_fusions(draw: st.DrawFn, *, max_operations: int = 4) -> ScheduledFusion:
    """A definition `fd`, `inputs` for it, and the `expected` outputs.

    The API accepted every step of the schedule. Lowering or the launch may still refuse the whole.
    """
    builder = _Builder(draw)
    with builder.fd:
        builder.define(max_operations)
        builder.case.expected = reference(builder.fd.fusion, builder.case.inputs)
        builder.schedule()
    return builder.case
