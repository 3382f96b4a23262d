"""Each tensor's loops, which of them inlining shares, and the order of statements among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from schedproof.core.fusion.domains import check_parallel_type
from schedproof.core.fusion.spans import Joined, Span, Spans, ancestry, descends
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import Expr, var
from schedproof.specs.fusion.loops import Barrier, For, Statement
from schedproof.specs.fusion.tensors import (
    BLOCK,
    GRID,
    AxisKind,
    Fusion,
    FusionTensor,
    ParallelType,
)

_SERIAL = ParallelType.serial


@dataclass(eq=False)
class Loop:
    span: Span
    type: ParallelType
    name: str

    @property
    def bound(self) -> bool:
        """Whether threads or blocks stand in for it."""
        return self.type in BLOCK + GRID

    @property
    def index(self) -> Expr:
        return var(self.type.name if self.bound else self.name)


@dataclass
class Nest:
    loops: list[Loop]
    #: How many are outside the tensor's buffer.
    shared: int
    #: The positions of those that it reduces over.
    reduced: set[int]
    #: The spans that inlining has replaced by their merge with axes that the tensor lacks.
    widened: dict[Span, Span]


def nests_of(fusion: Fusion, spans: Spans) -> dict[FusionTensor, Nest]:
    """Consumers come first, since an inlined producer takes its outer loops from them."""
    nests: dict[FusionTensor, Nest] = {}
    for tensor, consumers in reversed(fusion.consumers().items()):
        if tensor.definition is not None:
            nests[tensor] = _nest(tensor, [nests[each] for each in consumers], spans, nests)
    for tensor, nest in nests.items():
        bound = [loop.type for loop in nest.loops if loop.bound]
        if len(set(bound)) < len(bound):
            raise FusionError(f"{tensor.name} has two loops of one parallel type")
    for number, loop in enumerate(
        dict.fromkeys(x for n in reversed(nests.values()) for x in n.loops)
    ):
        loop.name = f"i{number}"
    return nests


def _nest(
    tensor: FusionTensor, consumers: list[Nest], spans: Spans, nests: dict[FusionTensor, Nest]
) -> Nest:
    for axis in tensor.loop:
        check_parallel_type(axis, axis.parallel_type)
    inlined = tensor.compute_at if consumers else 0
    places = [_place(tensor, inlined, consumer.loops, spans) for consumer in consumers]
    outer, widened = places[0] if places else ([], {})
    if any([x.span for x in other] != [x.span for x in outer] for other, _ in places):
        raise FusionError(f"{tensor.name} is inlined into consumers whose loops cover other axes")
    for other, _ in places[1:]:
        for kept, twin in zip(outer, other, strict=True):
            _retype(kept, twin.type, tensor)
            for nest in nests.values():
                nest.loops = [kept if loop is twin else loop for loop in nest.loops]
    nest = Nest(list(outer), len(outer), set(), widened)
    for position, axis in enumerate(tensor.loop):
        if (span := spans.of(axis, widened)) is None:
            continue
        if position < inlined:
            _retype(next(x for x in outer if x.span == span), axis.parallel_type, tensor)
            continue
        if axis.kind is AxisKind.REDUCTION:
            nest.reduced.add(len(nest.loops))
        nest.loops.append(Loop(span, axis.parallel_type, ""))
    if not consumers and nest.reduced:
        nest.shared = min(nest.reduced)
    return nest


def _place(
    tensor: FusionTensor, inlined: int, loops: list[Loop], spans: Spans
) -> tuple[list[Loop], dict[Span, Span]]:
    """The consumer's loops that the tensor goes inside, and how they widen its broadcasts."""
    own = spans.of_all(spans.covered(tensor))
    for count in range(len(loops) + 1):
        widened: dict[Span, Span] = {}
        for merge in (each for loop in loops[:count] for each in ancestry(loop.span)):
            if isinstance(merge, Joined):
                kept = [side for side in (merge.outer, merge.inner) if descends(side, own)]
                widened |= dict.fromkeys(kept, merge) if len(kept) == 1 else {}
        wanted = [span for axis in tensor.loop[:inlined] if (span := spans.of(axis, widened))]
        if wanted == [loop.span for loop in loops[:count] if descends(loop.span, own)]:
            return loops[:count], widened
    raise FusionError(f"the first {inlined} loops of {tensor.name} are not those of its consumer")


def _retype(loop: Loop, wanted: ParallelType, tensor: FusionTensor) -> None:
    if wanted is not _SERIAL and loop.type not in (_SERIAL, wanted):
        raise FusionError(
            f"a loop that {tensor.name} shares is both {loop.type.name} and {wanted.name}"
        )
    loop.type = loop.type if wanted is _SERIAL else wanted


@dataclass(eq=False)
class Placed:
    """Statements, the loops around them, and those that must come first."""

    name: str
    statements: Sequence[Statement]
    loops: Sequence[Loop]
    after: list[Placed] = field(default_factory=list)


def arranged(placed: Sequence[Placed], depth: int = 0) -> tuple[Statement, ...]:
    """One body. `placed` is in an order that respects `after`, and is kept as far as possible."""
    item = {each: each.loops[depth] if len(each.loops) > depth else each for each in placed}
    members: dict[Loop | Placed, list[Placed]] = {}
    for each in placed:
        members.setdefault(item[each], []).append(each)
    before = {
        key: list(
            {item[a]: None for each in group for a in each.after if item.get(a, key) is not key}
        )
        for key, group in members.items()
    }
    try:
        TopologicalSorter(before).prepare()
    except CycleError as cycle:
        names = " -> ".join(members[key][-1].name for key in cycle.args[1])
        raise FusionError(f"the inlined loops cannot be ordered: {names}") from None
    order: dict[Loop | Placed, None] = {}

    def visit(key: Loop | Placed) -> None:
        if key not in order:
            for earlier in before[key]:
                visit(earlier)
            order[key] = None

    body: list[Statement] = []
    for key in members:
        visit(key)
    for key in order:
        inner = key.statements if isinstance(key, Placed) else arranged(members[key], depth + 1)
        if isinstance(key, Loop) and not key.bound:
            inner = [For(key.name, key.span.extent, tuple(inner), key.type)]
        for statement in inner:
            if not (isinstance(statement, Barrier) and body[-1:] == [statement]):
                body.append(statement)
    return tuple(body)
