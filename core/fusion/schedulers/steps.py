"""The steps that the recipes share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from schedproof.core.fusion.schedulers.dimensions import Dimensions, item_size
from schedproof.core.fusion.view import TensorView
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import (
    VECTOR_BYTES,
    Axis,
    AxisKind,
    FusionTensor,
    ParallelType,
)


def view(tensor: FusionTensor) -> TensorView:
    return cast(TensorView, tensor)


def cache_arguments(dimensions: Dimensions) -> dict[FusionTensor, TensorView]:
    """Leaves only plain copies to touch global memory. Gives the copy that moves each argument."""
    copies: dict[FusionTensor, TensorView] = {
        each: view(each).cache_after() for each in dimensions.inputs
    }
    for output in dimensions.outputs:
        cache = view(output).cache_before()
        # A later use would read the output back, and might need a grid barrier to do so.
        for consumer in dimensions.fusion.consumers()[output]:
            assert consumer.definition is not None
            operands = consumer.definition.operands
            operands[:] = [cache if each is output else each for each in operands]
        copies[output] = view(output)
    return copies


def vectorizable(dimensions: Dimensions, along: Axis | None) -> list[FusionTensor]:
    """The arguments whose memory runs along a dimension."""
    return [
        each
        for each in dimensions.inputs + dimensions.outputs
        if along is not None and dimensions.of(each.elements[-1:]) == [along]
    ]


def vectorize(copies: Iterable[TensorView], width: int) -> None:
    if width <= 1:
        return
    for mover in copies:
        if VECTOR_BYTES % (width * item_size(mover)):
            raise FusionError(
                f"a vector of {width} {mover.dtype} does not divide {VECTOR_BYTES} bytes"
            )
        for at, axis in reversed(list(enumerate(mover.loop))):
            if axis.kind is not AxisKind.BROADCAST and axis.extent.value == width:
                mover.axis(at).parallelize(ParallelType.vectorize)
                break
        else:
            raise FusionError(f"{mover.name} has no loop of {width} to vectorize")


class LoopCutter:
    """Merges loops, the first slowest, and cuts the result into several from the inside out."""

    def __init__(self, tensor: TensorView, axes: list[Axis]) -> None:
        self._tensor = tensor
        #: Outermost first. Empty if there were no axes, and then nothing is cut.
        self.loops = axes[:1]
        for axis in axes[1:]:
            outer, inner = tensor.loop.index(self.loops[0]), tensor.loop.index(axis)
            self.loops = [tensor.merge(outer, inner).loop[min(outer, inner)]]

    def cut(self, factor: int, parallel_type: ParallelType = ParallelType.serial) -> LoopCutter:
        """Splits an inner loop off the outermost. A serial one of extent 1 is left out."""
        if self.loops and (factor > 1 or parallel_type is not ParallelType.serial):
            at = self._tensor.loop.index(self.loops[0])
            self._tensor.split(at, factor)
            self._tensor.axis(at + 1).parallelize(parallel_type)
            self.loops[:1] = self._tensor.loop[at : at + 2]
        return self

    def bind(self, parallel_type: ParallelType) -> LoopCutter:
        """Binds the outermost loop."""
        if self.loops:
            self._tensor.axis(self._tensor.loop.index(self.loops[0])).parallelize(parallel_type)
        return self


def order(tensor: TensorView, loops: list[Axis]) -> None:
    """Puts these loops first."""
    if loops:
        tensor.reorder({tensor.loop.index(axis): at for at, axis in enumerate(loops)})
