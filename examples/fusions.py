"""Five fusions, scheduled automatically once and then run at sizes that the schedule never saw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

from schedproof.core.fusion import FusionDefinition, TensorView
from schedproof.core.fusion.schedulers import SchedulerType, schedule

EPSILON = 1e-5
#: The `is_broadcast_dim` that repeats a vector in every row, and in every column.
EVERY_ROW, EVERY_COLUMN = [True, False], [False, True]


def softmax() -> FusionDefinition:
    with FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1, -1])
        shifted = fd.ops.sub(x, fd.ops.broadcast(fd.ops.max(x, [1]), EVERY_COLUMN))
        weights = fd.ops.exp(shifted)
        fd.add_output(fd.ops.div(weights, fd.ops.broadcast(fd.ops.sum(weights, [1]), EVERY_COLUMN)))
    return fd


def _mean(fd: FusionDefinition, x: TensorView, width: TensorView) -> TensorView:
    return fd.ops.div(fd.ops.sum(x, [1]), fd.ops.broadcast(width, [True]))


def _scaled(fd: FusionDefinition, x: TensorView, gain: TensorView, width: TensorView) -> TensorView:
    scale = fd.ops.rsqrt(fd.ops.add(_mean(fd, fd.ops.mul(x, x), width), EPSILON))
    unit = fd.ops.mul(x, fd.ops.broadcast(scale, EVERY_COLUMN))
    return fd.ops.mul(unit, fd.ops.broadcast(gain, EVERY_ROW))


def layer_norm() -> FusionDefinition:
    """Takes x, the gain, the bias, and the length of a row as a tensor of rank 0."""
    with FusionDefinition() as fd:
        x, gain, bias, width = (fd.define_tensor(shape=[-1] * rank) for rank in (2, 1, 1, 0))
        centred = fd.ops.sub(x, fd.ops.broadcast(_mean(fd, x, width), EVERY_COLUMN))
        scaled = _scaled(fd, centred, gain, width)
        fd.add_output(fd.ops.add(scaled, fd.ops.broadcast(bias, EVERY_ROW)))
    return fd


def rms_norm() -> FusionDefinition:
    """Takes x, the gain, and the length of a row as a tensor of rank 0."""
    with FusionDefinition() as fd:
        x, gain, width = (fd.define_tensor(shape=[-1] * rank) for rank in (2, 1, 0))
        fd.add_output(_scaled(fd, x, gain, width))
    return fd


def bias_gelu() -> FusionDefinition:
    with FusionDefinition() as fd:
        x, bias = (fd.define_tensor(shape=[-1] * rank) for rank in (2, 1))
        fd.add_output(fd.ops.gelu(fd.ops.add(x, fd.ops.broadcast(bias, EVERY_ROW))))
    return fd


def transpose() -> FusionDefinition:
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.permute(fd.define_tensor(shape=[-1, -1]), [1, 0]))
    return fd


@dataclass(frozen=True)
class Example:
    define: Callable[[], FusionDefinition]
    scheduler: SchedulerType
    #: What torch makes of the same inputs.
    reference: Callable[..., torch.Tensor]

    def inputs(self, rows: int, columns: int, device: str = "cpu") -> list[torch.Tensor]:
        shapes = {2: (rows, columns), 1: (columns,)}
        return [
            torch.randn(shapes[len(each.logical)], device=device)
            if each.logical
            else torch.tensor(float(columns), device=device)
            for each in self.define().fusion.inputs
        ]

    def scheduled(self, rows: int = 4097, columns: int = 4097) -> FusionDefinition:
        """An odd row length rules out vectors, and so leaves the kernel valid at every size."""
        fd = self.define()
        schedule(fd.fusion, self.scheduler, self.inputs(rows, columns, "meta"))
        return fd


EXAMPLES = {
    "softmax": Example(softmax, SchedulerType.inner_persistent, lambda x: x.softmax(1)),
    "layer_norm": Example(
        layer_norm,
        SchedulerType.inner_persistent,
        lambda x, gain, bias, _: functional.layer_norm(x, gain.shape, gain, bias, EPSILON),
    ),
    "rms_norm": Example(
        rms_norm,
        SchedulerType.inner_persistent,
        lambda x, gain, _: functional.rms_norm(x, gain.shape, gain, EPSILON),
    ),
    "bias_gelu": Example(bias_gelu, SchedulerType.pointwise, lambda x, b: functional.gelu(x + b)),
    "transpose": Example(transpose, SchedulerType.transpose, lambda x: x.T),
}

if __name__ == "__main__":
    for name, example in EXAMPLES.items():
        fd = example.scheduled()
        for size in (1, 127, 4097):
            inputs = example.inputs(3, size)
            fd.manual_validate(inputs, [example.reference(*inputs)])
        print(f"{name}: scheduled by {example.scheduler.name}, and equal to torch")
