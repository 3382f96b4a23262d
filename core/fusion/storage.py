"""Where a tensor's elements lie, and what a vector access to them demands at launch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from schedproof.core.fusion.allocation import memory_order
from schedproof.core.fusion.nests import Loop, Nest
from schedproof.core.fusion.spans import Joined, Part, Span, Spans, ancestry, forward, strides
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, ZERO, Expr, product, var
from schedproof.specs.fusion.loops import Argument, ElementAt, LaunchCheck, LoopBuffer
from schedproof.specs.fusion.operators import ITEMSIZE
from schedproof.specs.fusion.tensors import BLOCK, VECTOR_BYTES, AxisKind, FusionTensor, MemoryType


@dataclass(frozen=True)
class Allocation:
    buffer: LoopBuffer
    #: The stride of each span that the buffer is laid out over.
    layout: Mapping[Span, Expr]
    elements: list[Span | None]

    def access(self, known: Mapping[Span, Expr]) -> ElementAt:
        indices = {span: forward(span, known) for span in self.layout}
        address = sum((indices[span] * stride for span, stride in self.layout.items()), ZERO)
        digits = tuple((index, span.extent) for span, index in indices.items())
        return ElementAt(self.buffer, address, self.element(known), digits)

    def element(self, known: Mapping[Span, Expr]) -> tuple[Expr, ...]:
        return tuple(forward(span, known) for span in self.elements)

    def argument(self, shape: list[Expr] | None = None) -> Argument:
        extents = [span.extent if span else ONE for span in self.elements]
        steps = [self.layout[span] if span else ONE for span in self.elements]
        return Argument(self.buffer, tuple(shape or extents), tuple(steps))


def global_storage(tensor: FusionTensor, spans: Spans) -> Allocation:
    elements = list(map(spans.of, tensor.elements))
    layout: dict[Span, Expr] = {}
    dense = ONE
    for position in reversed(memory_order(tensor)):
        if span := elements[position]:
            packed = tensor.contiguity[position] if tensor.contiguity else True
            layout[span] = dense if packed else var(f"{tensor.name}_stride{position}")
            dense = layout[span] * span.extent
    layout = dict(reversed(layout.items()))
    last = sum(((span.extent - 1) * stride for span, stride in layout.items()), ZERO)
    size = dense if all(tensor.contiguity) else last + 1
    return Allocation(
        LoopBuffer(tensor.name, tensor.dtype, MemoryType.global_, size), layout, elements
    )


def shrunk_storage(
    tensor: FusionTensor, nest: Nest, spans: Spans, memory: MemoryType, name: str
) -> Allocation:
    """Only the loops inside its allocation need room, and for shared memory the threads."""

    def needs_room(position: int, loop: Loop) -> bool:
        if position in nest.reduced or loop.bound:
            return (
                position not in nest.reduced and loop.type in BLOCK and memory is MemoryType.shared
            )
        return position >= nest.shared

    over = [loop.span for position, loop in enumerate(nest.loops) if needs_room(position, loop)]
    if tensor.allocation is not None and memory is tensor.memory_type:
        axes = [axis for axis in tensor.allocation if axis.kind is not AxisKind.REDUCTION]
        asked = [span for axis in axes if (span := spans.of(axis, nest.widened))]
        over = _allocated(asked, over, [loop.span for loop in nest.loops])
    extents = [span.extent for span in over]
    buffer = LoopBuffer(name, tensor.dtype, memory, product(extents))
    layout = dict(zip(over, strides(extents), strict=True))
    return Allocation(buffer, layout, list(map(spans.of, tensor.elements)))


def _allocated(asked: list[Span], roomy: list[Span], loops: list[Span]) -> list[Span]:
    """The allocation domain, less each span that the loops outside the buffer settle.

    One that they settle only in part is kept whole. Threads that repeat the tensor along an axis
    that it lacks get a copy each, ahead of the rest.
    """

    def settled(span: Span) -> bool:
        if below := [loop for loop in loops if span in ancestry(loop)]:
            return not any(loop in roomy for loop in below)
        if isinstance(span, Joined):
            return settled(span.outer) and settled(span.inner)
        return isinstance(span, Part) and settled(span.whole)

    related = {each for span in asked for each in ancestry(span)}
    copies = [loop for loop in roomy if related.isdisjoint(ancestry(loop))]
    return copies + [span for span in asked if not settled(span)]


def merged_axes(vector: Span) -> tuple[list[Span], list[Span]]:
    """The spans that a vector is cut from in turn, and the axes that the last of those merges."""
    cut, span = [], vector
    while isinstance(span, Part) and (span.is_inner or span.side(inner=True).extent is ONE):
        span = span.whole
        cut.append(span)

    def flat(span: Span) -> list[Span]:
        return [*flat(span.outer), *flat(span.inner)] if isinstance(span, Joined) else [span]

    return cut, flat(span)


def vector_checks(vector: Span, storage: Allocation, *, is_input: bool) -> Iterator[LaunchCheck]:
    name, width = storage.buffer.name, vector.extent.value
    if (
        width is None
        or width & (width - 1)
        or width * ITEMSIZE[storage.buffer.dtype] > VECTOR_BYTES
    ):
        raise FusionError(
            f"a vector of {name} must have a constant power of two of 16 bytes at most"
        )

    def divides(extent: Expr, what: str) -> LaunchCheck:
        sentence = f"the vector width {width} divides {what}, {extent}"
        return LaunchCheck((extent % width).equals(0), sentence)

    cut, axes = merged_axes(vector)
    yield from (divides(span.extent, "the split input") for span in cut)
    if storage.buffer.memory is not MemoryType.global_ or width == 1:
        return
    others = dict(storage.layout)
    stride = others.pop(axes[-1], None)
    if stride is None or (stride.op != "var" and stride is not ONE):
        raise FusionError(f"a vector of {name} is not taken from its innermost axis")
    yield LaunchCheck(stride.equals(1), f"the innermost stride of {name} is 1")
    run = axes[-1].extent
    for span in axes[-2::-1]:
        if others.get(span) is not stride * run:
            break
        del others[span]
        run *= span.extent
    yield divides(run, f"the contiguous extent of {name}")
    yield from (divides(step, f"a stride of {name}") for step in others.values())
    if is_input:
        sentence = f"the base address of {name} is aligned to the vector"
        yield LaunchCheck((var(f"{name}_offset") % width).equals(0), sentence)
