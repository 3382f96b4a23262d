"""The steps that the recipes share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import cast

from schedproof.core.fusion.schedulers.dimensions import Dimensions, item_size
from schedproof.core.fusion.schedulers.parameters import VECTOR_BYTES
from schedproof.core.fusion.view import TensorView
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import Axis, AxisKind, Fusion, ParallelType, Tensor


def view(tensor: Tensor) -> TensorView:
    return cast(TensorView, tensor)


@contextmanager
def atomic(fusion: Fusion) -> Iterator[None]:
    """A recipe that fails halfway leaves the fusion as it was."""
    tensors: list[Tensor] = getattr(fusion, "made", fusion.tensors())
    parts: list[object] = [fusion, *tensors]
    parts += [part for each in tensors for part in (each.definition, *each.loop) if part]
    saved = [
        (part, {name: copy(x) if isinstance(x, list) else x for name, x in vars(part).items()})
        for part in parts
    ]
    try:
        yield
    except BaseException:
        for part, state in saved:
            vars(part).update(state)
        raise


def computed_outputs(dimensions: Dimensions) -> list[Tensor]:
    return [each for each in dict.fromkeys(dimensions.fusion.outputs) if each.definition]


def cache_arguments(dimensions: Dimensions) -> dict[Tensor, TensorView]:
    """Leaves only plain copies to touch global memory. Gives the copy that moves each argument."""
    copies: dict[Tensor, TensorView] = {
        each: view(each).cache_after() for each in dimensions.inputs
    }
    for output in computed_outputs(dimensions):
        cache = view(output).cache_before()
        # A later use would read the output back, and might need a grid barrier to do so.
        for consumer in dimensions.fusion.consumers(output):
            assert consumer.definition is not None
            operands = consumer.definition.operands
            operands[:] = [cache if each is output else each for each in operands]
        copies[output] = view(output)
    return copies


def vectorizable(dimensions: Dimensions, along: Axis | None) -> list[Tensor]:
    """The arguments whose memory runs along a dimension."""
    return [
        each
        for each in dimensions.inputs + computed_outputs(dimensions)
        if along is not None and dimensions.of(each.elements[-1:]) == [along]
    ]


def vectorize(copies: Iterable[TensorView], width: int) -> None:
    for mover in copies if width > 1 else ():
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


def position(tensor: Tensor, axis: Axis) -> int:
    return tensor.loop.index(axis)


def merge_all(tensor: TensorView, axes: list[Axis]) -> Axis | None:
    """Merges loops, the first slowest."""
    merged = axes[0] if axes else None
    for axis in axes[1:]:
        assert merged is not None
        outer, inner = position(tensor, merged), position(tensor, axis)
        tensor.merge(outer, inner)
        merged = tensor.loop[min(outer, inner)]
    return merged


class Nest:
    """Cuts one loop into several, from the inside out."""

    def __init__(self, tensor: TensorView, axes: list[Axis]) -> None:
        self._tensor = tensor
        merged = merge_all(tensor, axes)
        #: Outermost first. Empty if there were no axes, and then nothing is cut.
        self.loops = [merged] if merged else []

    def cut(self, factor: int, parallel_type: ParallelType = ParallelType.serial) -> Nest:
        """Splits an inner loop off the outermost. A serial one of extent 1 is left out."""
        if self.loops and (factor > 1 or parallel_type is not ParallelType.serial):
            at = position(self._tensor, self.loops[0])
            self._tensor.split(at, factor)
            self._tensor.axis(at + 1).parallelize(parallel_type)
            self.loops[:1] = self._tensor.loop[at : at + 2]
        return self

    def bind(self, parallel_type: ParallelType) -> Nest:
        """Binds the outermost loop."""
        if self.loops:
            self._tensor.axis(position(self._tensor, self.loops[0])).parallelize(parallel_type)
        return self


def order(tensor: TensorView, loops: list[Axis]) -> None:
    """Puts these loops first."""
    if loops:
        tensor.reorder({position(tensor, axis): at for at, axis in enumerate(loops)})
