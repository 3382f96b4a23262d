"""No two threads touch one address, one of them writing, unless a barrier stands between.

Every thread runs every barrier and no loop is empty, so whether a barrier stands between two runs
depends only on where the statements are, and on the outermost loop in which the runs differ.
A global tensor that is recomputed along an axis may be written by several threads, with one value.
"""

from collections.abc import Iterator

from schedproof.proofs.fusion.accesses import box, domain_of, used_coordinates, witness_at
from schedproof.proofs.fusion.decide import Requirement
from schedproof.proofs.fusion.reads import digits
from schedproof.proofs.fusion.sites import BLOCKS, THREADS, KernelSites, Site, at, unchanged
from schedproof.specs.fusion.expr import TRUE, ZERO, Expr, substitute, var
from schedproof.specs.fusion.loops import Barrier, ElementAt
from schedproof.specs.fusion.tensors import MemoryType


def races(program: KernelSites) -> Iterator[Requirement]:
    for writer in program.stores:
        buffer = writer.target.buffer
        if buffer.memory is MemoryType.local:
            continue
        for grid in (False, True) if buffer.memory is MemoryType.global_ else (False,):
            for site in program.stores:
                for access in (site.target, *site.sources):
                    if access.buffer.name == buffer.name:
                        yield from _conflicts(program, writer, site, access, grid)


def _conflicts(
    program: KernelSites, writer: Site, site: Site, access: ElementAt, grid: bool
) -> Iterator[Requirement]:
    """Between threads of one block, or with `grid` between blocks."""
    names, same = (BLOCKS, ()) if grid else (THREADS, BLOCKS)
    ours, who = [var(name) for name in names], "blocks" if grid else "threads"
    itself = site is writer and access is site.target
    is_global = access.buffer.memory is MemoryType.global_
    other = site.another(same)
    given = [*writer.runs, *at(site.runs, other)]
    if is_global:  # each element has an address of its own, and each access is at it
        pairs = zip(writer.target.element, at(access.element, other), strict=False)
        given += [a.equals(b) for a, b in pairs]
    else:
        given.append(writer.target.address.equals(substitute(access.address, other)))
    shortcut = None
    if itself and is_global:
        domain = domain_of(writer)
        used = used_coordinates(domain)
        coordinates = list(zip(box(domain), domain.point, strict=True))
        given.append(unchanged([x for p, x in coordinates if p not in used], other))
        if all(p in domain.elements[0] or p not in used for p, _ in coordinates):
            back = witness_at(writer, domain.point)
            shortcut = Requirement("", "", writer.runs, unchanged(ours, back))
    elif itself:
        back = digits(writer, access.address)
        goal = unchanged(ours, {name: back.get(name, ZERO) for name in names})
        shortcut = Requirement("", "", writer.runs, goal)
    for when, words in _unordered(program, writer, site, grid):
        sentence = (
            f"no two {who} write one address of {writer.name}"
            if access is site.target
            else f"a barrier parts the write to {writer.name} from its read for {site.name}"
            f" by other {who}"
        )
        goal = unchanged(ours, other)
        yield Requirement("race", sentence + words, (*given, *when), goal, shortcut=shortcut)


def _unordered(
    program: KernelSites, ours: Site, theirs: Site, grid: bool
) -> Iterator[tuple[list[Expr], str]]:
    """Each relation between two runs' loop variables under which no barrier parts them."""
    position = program.sites.index
    barriers = [
        site
        for site in program.sites
        if isinstance(site.statement, Barrier) and (site.statement.grid or not grid)
    ]
    first, last = sorted((position(ours), position(theirs)))
    common = [(var(name), var(f"{name}'")) for name in ours.shared_loops(theirs)]
    if not any(first < position(barrier) < last for barrier in barriers):
        yield [a.equals(b) for a, b in common], ""
    for depth, (a, b) in enumerate(common):
        inside = [position(barrier) for barrier in barriers if ours.loops[depth] in barrier.loops]
        outer = [x.equals(y) for x, y in common[:depth]]
        orders = [(ours, a, theirs, b)]
        if ours is not theirs or ours.sources:
            orders.append((theirs, b, ours, a))
        for early, i, late, j in orders:
            if not any(k > position(early) or k < position(late) for k in inside):
                adjacent = j.equals(i + 1) if inside else TRUE
                yield [*outer, i < j, adjacent], f" in another iteration of {a}"
