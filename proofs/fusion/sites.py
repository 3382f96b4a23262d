"""A kernel as a flat list of statements, each with the loops and conditions around it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile

from schedproof.specs.fusion import loops as ir
from schedproof.specs.fusion.expr import ONE, TRUE, ZERO, Expr, all_of, const, substitute, var
from schedproof.specs.fusion.tensors import BLOCK, GRID, MemoryType

THREADS = tuple(each.name for each in BLOCK)
BLOCKS = tuple(each.name for each in GRID)
#: The indices that choose a copy of a buffer.
OWNERS = {MemoryType.local: THREADS + BLOCKS, MemoryType.shared: BLOCKS, MemoryType.global_: ()}
PARAMETER = re.compile(r"\w+_(size\d+|stride\d+|offset)")


class NotModelled(Exception):
    """The kernel has a form about which nothing is proved."""


#: Its name in 0.2.0.
Unmodelled = NotModelled


@dataclass(frozen=True, eq=False)
class LoopOccurrence:
    """One occurrence of a `For`: equal statements may stand in two places."""

    statement: ir.For


@dataclass(frozen=True, eq=False)
class Site:
    statement: ir.Store | ir.AllReduce | ir.Barrier
    loops: tuple[LoopOccurrence, ...]
    #: The extent of each thread, block and loop variable.
    extents: Mapping[str, Expr]
    #: Its own guard and the conditions around it.
    guard: Expr
    #: For each live buffer, a token of its allocation.
    live: Mapping[ir.LoopBuffer, object]

    @property
    def store(self) -> ir.Store:
        assert isinstance(self.statement, ir.Store)
        return self.statement

    @property
    def target(self) -> ir.ElementAt:
        assert not isinstance(self.statement, ir.Barrier)
        return self.statement.target

    @property
    def name(self) -> str:
        return self.target.buffer.name

    @property
    def sources(self) -> list[ir.ElementAt]:
        sources = self.statement.sources if isinstance(self.statement, ir.Store) else ()
        return [each for each in sources if isinstance(each, ir.ElementAt)]

    @property
    def ranges(self) -> tuple[Expr, ...]:
        return tuple(var(name) < extent for name, extent in self.extents.items())

    @property
    def runs(self) -> tuple[Expr, ...]:
        return (*self.ranges, self.guard)

    def runs_at(self, values: Mapping[str, Expr], guarded: bool = True) -> Expr:
        inside = within([values.get(n, var(n)) for n in self.extents], self.extents.values())
        return all_of([inside, substitute(self.guard, values) if guarded else TRUE])

    def another(self, same: Iterable[str] = ()) -> dict[str, Expr]:
        """Renames its variables, apart from `same`, for a second run of it."""
        kept = set(same)
        return {name: var(f"{name}'") for name in self.extents if name not in kept}

    def shared_loops(self, other: Site) -> list[str]:
        pairs = takewhile(lambda p: p[0] is p[1], zip(self.loops, other.loops, strict=False))
        return [loop.statement.var for loop, _ in pairs]


def within(indices: Iterable[Expr], extents: Iterable[Expr]) -> Expr:
    pairs = zip(indices, extents, strict=True)
    return all_of(part for index, extent in pairs for part in (const(-1) < index, index < extent))


def row_major(indices: Iterable[Expr], extents: Iterable[Expr]) -> Expr:
    joined = ZERO
    for index, extent in zip(indices, extents, strict=True):
        joined = joined * extent + index
    return joined


def equal(left: Iterable[Expr], right: Iterable[Expr]) -> Expr:
    return all_of(a.equals(b) for a, b in zip(left, right, strict=True))


def at(exprs: Iterable[Expr], values: Mapping[str, Expr]) -> list[Expr]:
    return [substitute(expr, values) for expr in exprs]


def unchanged(exprs: Iterable[Expr], values: Mapping[str, Expr]) -> Expr:
    return all_of(expr.equals(substitute(expr, values)) for expr in exprs)


@dataclass
class KernelSites:
    """An unswitch stands as its guarded branch, which `hoists` pairs with the other."""

    kernel: ir.LoopKernel
    sites: list[Site] = field(default_factory=list)
    #: The condition, a statement of the fast branch, and the same one in the guarded branch.
    hoists: list[tuple[Expr, Site, Site]] = field(default_factory=list)

    def __post_init__(self) -> None:
        kernel = self.kernel
        extents = {each.name: kernel.dimensions.get(each, ONE) for each in (*GRID, *BLOCK)}
        buffers = [each.buffer for each in kernel.arguments]
        if len({each.name for each in buffers}) < len(buffers):
            raise NotModelled("two global buffers have one name")
        top = Site(ir.Barrier(), (), extents, TRUE, dict.fromkeys(buffers))
        self.sites = list(self._flat(kernel.body, top))

    @property
    def accesses(self) -> list[Site]:
        return [site for site in self.sites if not isinstance(site.statement, ir.Barrier)]

    @property
    def stores(self) -> list[Site]:
        return [site for site in self.sites if isinstance(site.statement, ir.Store)]

    def writers(self, buffer: ir.LoopBuffer) -> list[Site]:
        return [site for site in self.accesses if site.name == buffer.name]

    def _flat(self, body: tuple[ir.Statement, ...], here: Site) -> Iterator[Site]:
        for each in body:
            match each:
                case ir.Alloc(buffer) if buffer.memory in (MemoryType.local, MemoryType.shared):
                    live = {b: token for b, token in here.live.items() if b.name != buffer.name}
                    here = replace(here, live={**live, buffer: object()})
                case ir.For():
                    if each.var in here.extents or not re.fullmatch(r"(?!p\d+$)\w+", each.var):
                        raise NotModelled(f"the loop variable {each.var} hides another")
                    extents = {**here.extents, each.var: each.extent}
                    inside = replace(
                        here, loops=(*here.loops, LoopOccurrence(each)), extents=extents
                    )
                    yield from self._flat(each.body, inside)
                case ir.If(hoisted=True):
                    yield from self._unswitched(each, here)
                case ir.If(otherwise=()):
                    guard = all_of([here.guard, each.condition])
                    yield from self._flat(each.then, replace(here, guard=guard))
                case ir.Store():
                    yield replace(here, statement=each, guard=all_of([here.guard, each.guard]))
                case ir.AllReduce() | ir.Barrier():
                    if here.guard is not TRUE:
                        raise NotModelled("threads meet under a condition")
                    yield replace(here, statement=each)
                case _:
                    raise NotModelled(
                        f"it has a form of {type(each).__name__} that is not modelled"
                    )

    def _unswitched(self, branch: ir.If, here: Site) -> list[Site]:
        fast, slow = (list(self._flat(body, here)) for body in (branch.then, branch.otherwise))
        if _skeleton(branch.then) != _skeleton(branch.otherwise):
            raise NotModelled("the branches of an unswitch differ in more than their guards")
        if not all(isinstance(site.statement, ir.Store) for site in slow):
            raise NotModelled("threads meet inside an unswitch")
        if any(isinstance(each, ir.Alloc) and each.buffer in here.live for each in branch.then):
            raise NotModelled("an unswitch allocates a buffer again")
        if not all(n in here.extents or PARAMETER.fullmatch(n) for n in branch.condition.variables):
            raise NotModelled("the condition of an unswitch uses a variable that has no value")
        self.hoists += [(branch.condition, a, b) for a, b in zip(fast, slow, strict=True)]
        return slow


def _skeleton(body: tuple[ir.Statement, ...]) -> list[object]:
    """What is left without guards and claims."""
    parts: list[object] = []
    for each in body:
        if isinstance(each, ir.For):
            parts.append((each.var, each.extent, each.kind, _skeleton(each.body)))
        elif isinstance(each, ir.If):
            inner = each.otherwise if each.hoisted else each.then
            allocates = any(isinstance(statement, ir.Alloc) for statement in inner)
            parts += [_skeleton(inner)] if allocates else _skeleton(inner)
        else:
            parts.append(replace(each, guard=TRUE, domain=None) if type(each) is ir.Store else each)
    return parts
