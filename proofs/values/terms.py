"""The sources that boxes point into. Each is a row of bytes, and equal terms are equal rows.

A term is relative to the rank that holds it: "input 0" is that rank's own. So ranks that do alike
hold the same terms, and a gather from any number of them is one box.
"""

from collections.abc import Hashable

import msgspec

from schedproof.proofs.values.boxes import Box, box, run
from schedproof.proofs.values.contents import Content, ContentTable
from schedproof.specs.values.program import ValueStorage


class InitialTerm(msgspec.Struct, frozen=True, gc=False):
    storage: ValueStorage


class FillTerm(msgspec.Struct, frozen=True, gc=False):
    """The bytes of one element."""

    dtype: str
    value: str


class ResultTerm(msgspec.Struct, frozen=True, gc=False):
    """In row-major order. `call` numbers a function with its operands."""

    call: int
    index: int
    dtype: str
    shape: tuple[int, ...]


class CastTerm(msgspec.Struct, frozen=True, gc=False):
    """Element `i` is element `i` of `source`, converted. Each type comes with its size."""

    source: int
    old: tuple[str, int]
    new: tuple[str, int]


class GatherTerm(msgspec.Struct, frozen=True, gc=False):
    """Byte `member * pitch + i` is byte `i` of `source`, as that member of the group holds it."""

    group: str
    source: int
    pitch: int


class ReduceTerm(msgspec.Struct, frozen=True, gc=False):
    """Reduces, over the members, the element at this place of a source as the member holds it."""

    group: str
    reduction: str
    dtype: str
    #: Each member's source, and how far its element lies beyond. One stands for all, if alike.
    parts: tuple[tuple[int, int], ...]


class ShardTerm(msgspec.Struct, frozen=True, gc=False):
    """Byte `i` is byte `i + member * stride` of `source`, where `member` is the holder's place."""

    group: str
    source: int
    stride: int


class SealedTerm(msgspec.Struct, frozen=True):
    """Several boxes as one source, where a step cannot be taken box by box."""

    content: Content


Term = (
    InitialTerm
    | FillTerm
    | ResultTerm
    | CastTerm
    | GatherTerm
    | ReduceTerm
    | ShardTerm
    | SealedTerm
)


class TermTable(ContentTable):
    """Both programs of every rank share one."""

    def __init__(self) -> None:
        super().__init__()
        self.terms: list[Term] = []
        #: For each source, more than the last byte that a box can point at.
        self.spans: list[int] = []
        #: What a pointer has read from some layers, whichever program asked.
        self.reads: dict[Hashable, Content] = {}
        self._sources: dict[Term, int] = {}
        self._calls: dict[Hashable, int] = {}

    def source(self, term: Term, span: int) -> int:
        if (number := self._sources.get(term)) is None:
            number = self._sources[term] = len(self.terms)
            self.terms.append(term)
            self.spans.append(span)
        return number

    def call(self, key: Hashable) -> int:
        return self._calls.setdefault(key, len(self._calls))

    def whole(self, term: Term, size: int) -> Content:
        return self.of([run(size, self.source(term, size))] if size else [], size)

    def sealed(self, content: Content) -> Content:
        return self.whole(SealedTerm(self.normal(content)), content.size)

    def in_elements(self, content: Content, itemsize: int) -> Content:
        """The same bytes, in boxes that cut no element of this size, here or in their sources."""
        whole = itemsize == 1 or all(_keeps_elements(each, itemsize) for each in content.boxes)
        return content if whole else self.sealed(content)

    def filled(self, dtype: str, itemsize: int, value: float, size: int) -> Content:
        same = float(value) if "float" in dtype and abs(value) < 2**53 else value
        source = self.source(FillTerm(dtype, repr(same)), itemsize)
        return self.of(
            [box(0, [(size // itemsize, itemsize, 0), (itemsize, 1, 1)], source, 0)], size
        )

    def cast(self, content: Content, old: tuple[str, int], new: tuple[str, int]) -> Content:
        was, now = old[1], new[1]
        boxes = []
        for start, axes, source, offset in self.in_elements(content, was).boxes:
            if was > 1:
                axes = (*axes[:-1], (axes[-1][0] // was, was, was))
            scaled = [(n, step // was * now, stride // was * now) for n, step, stride in axes]
            cast = self.source(CastTerm(source, old, new), (self.spans[source] // was + 1) * now)
            boxes.append(box(start // was * now, [*scaled, (now, 1, 1)], cast, offset // was * now))
        return self.of(boxes, content.size // was * now)


def _keeps_elements(each: Box, itemsize: int) -> bool:
    if not each.axes or each.axes[-1][1:] != (1, 1):
        return False
    outer = [number for _, step, stride in each.axes[:-1] for number in (step, stride)]
    return not any(n % itemsize for n in (each.start, each.offset, each.axes[-1][0], *outer))
