"""The only shapes of a ringed kernel that are proved, as patterns made from the plain kernel.

A pattern has a hole, a variable such as `?T1 read_slot`, for each slot, parity, item and guard. A
kernel matches if filling the holes gives it exactly. What fills them is then the solver's to judge.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, Expr, all_of, const, product, var
from schedproof.specs.fusion.loops import (
    Alloc,
    AllReduce,
    Arrive,
    AsyncCopy,
    Barrier,
    For,
    If,
    InitBarriers,
    LoopKernel,
    PhaseWait,
    Statement,
    Statements,
    walk,
)
from schedproof.specs.fusion.ring_sites import (
    RingSite,
    edited,
    in_slot,
    needs_block_barriers,
    ring_of,
    site_of,
    substituted,
    written,
)
from schedproof.specs.fusion.tensors import BLOCK, MemoryType, ParallelType, Ring


class Pattern:
    """Raises `FusionError` if `plain` is not a kernel whose loads may be moved."""

    def __init__(self, plain: LoopKernel) -> None:
        self.kernel = plain
        self.sites: dict[str, RingSite] = {}
        self.specialized_on: ParallelType | None = None
        for name, (ring, loop) in plain.rings.items():
            if ring.specialized_on is None:
                self.sites[name] = site_of(self.kernel.body, name, loop)
                self._load_ahead(self.sites[name], ring)
        rest = {name: ring for name, (ring, _) in plain.rings.items() if name not in self.sites}
        if rest:
            self.sites |= {name: site_of(self.kernel.body, name, None) for name in rest}
            self._split_roles(rest)

    def match(self, ringed: LoopKernel) -> dict[str, Expr] | None:
        """What fills each hole, or None if `ringed` is anything else."""
        found: dict[str, Expr] = {}
        _bind(self.kernel.body, ringed.body, found)
        dimensions = dict(self.kernel.dimensions)
        if (grown := self.specialized_on) is not None:
            extent, before = ringed.dimensions.get(grown, ONE), dimensions.get(grown, ONE)
            if not any(extent is before + added for added in range(1, 129)):
                return None
            dimensions[grown] = extent
        filled = replace(
            self.kernel,
            body=substituted(self.kernel.body, found),
            dimensions=dimensions,
            checks=ringed.checks,
            rings=ringed.rings,
        )
        keeps_checks = set(self.kernel.checks) <= set(ringed.checks)
        return found if filled == ringed and keeps_checks else None

    def _load_ahead(self, site: RingSite, ring: Ring) -> None:
        name, outer, inner = site.buffer.name, site.loops[0], site.loops[-1]
        produced = site.sources & written(self.kernel.body)
        across_blocks = Barrier(grid=True) in (each for each, _ in walk(outer.body))
        if site.sources & written(outer.body) or (produced and across_blocks):
            raise FusionError(f"the source of {name} may change while its ring loop runs")

        def at(body: Statements, role: str) -> Statements:
            return in_slot(body, site.buffer, ring.stages, hole(name, role))

        load = at(site.load_of(hole(name, "loaded")), "write_slot")
        prologue: Statements = ()
        if ring.prefetch:
            load = (If(hole(name, "loads_at"), load),)
            first = at(site.load_of(var(f"{name}_first")), "first_slot")
            prologue = (Barrier(),) if produced else ()
            prologue += (For(f"{name}_first", const(ring.prefetch), first),)
        uses = edited(inner.body, lambda s: () if s is site.alloc else (s,))
        step = edited(uses, lambda s: load if s is site.load else at((s,), "read_slot"))
        if site.buffer.memory is MemoryType.shared and not isinstance(step[-1], Barrier):
            step += (Barrier(),)
        main = edited((outer,), lambda s: (replace(inner, body=step),) if s is inner else None)
        whole = (Alloc(ring_of(site.buffer, ring.stages)), *prologue, *main)
        body = edited(self.kernel.body, lambda s: whole if s is outer else None)
        self.kernel = replace(self.kernel, body=body)

    def _split_roles(self, rings: dict[str, Ring]) -> None:
        kernel, dimension = self.kernel, next(iter(rings.values())).specialized_on
        sites = {name: self.sites[name] for name in rings}
        if dimension is None or dimension not in BLOCK:
            raise FusionError("its loaders are not threads of the block")
        if cause := needs_block_barriers(kernel, set(rings)):
            raise FusionError(f"{cause} may need the block's barriers")
        if any(isinstance(s, AllReduce) and dimension in s.over for s, _ in walk(kernel.body)):
            raise FusionError(f"a reduction over {dimension.name} would wait for the loaders")
        for name, site in sites.items():
            if site.sources & written(kernel.body) or site.buffer.memory is not MemoryType.shared:
                raise FusionError(f"{name} is not a copy of an input into shared memory")

        def loading(each: Statement) -> Statements:
            for name, site in sites.items():
                if each is site.load:
                    copy, stages = site.load_by_one_thread(kernel), rings[name].stages
                    copy = in_slot(copy, site.buffer, stages, hole(name, "write_slot"))
                    landing = Arrive(f"{name}_full", hole(name, "landing_slot"))
                    return _wait(name, "empty"), AsyncCopy(copy, landing)
            if isinstance(each, For) and written(each.body) & rings.keys():
                return (replace(each, body=edited(each.body, loading)),)
            return ()

        def computing(each: Statement) -> Statements | None:
            if isinstance(each, Barrier) or any(each is site.alloc for site in sites.values()):
                return ()
            if isinstance(each, For) and (
                ending := [name for name, site in sites.items() if each is site.loops[-1]]
            ):
                ends = tuple(Arrive(f"{n}_empty", hole(n, "released_slot")) for n in ending)
                return (replace(each, body=edited(each.body, computing) + ends),)
            return tuple(_wait(n, "full") for n, s in sites.items() if each is s.load) or None

        extents = {each: kernel.dimensions.get(each, ONE) for each in BLOCK}
        setup: Statements = ()
        first: Statements = ()
        compute = edited(kernel.body, computing)
        for name, site in sites.items():
            stages, arrive = rings[name].stages, Arrive(f"{name}_empty", hole(name, "first"))
            compute = in_slot(compute, site.buffer, stages, hole(name, "read_slot"))
            first += (For(f"{name}_first", hole(name, "first_arrivals"), (arrive,)),)
            setup += (
                Alloc(ring_of(site.buffer, stages)),
                InitBarriers(f"{name}_full", stages, ONE),
                InitBarriers(f"{name}_empty", stages, product(extents.values())),
            )
        one = all_of(var(d.name).equals(extents[d] if d is dimension else 0) for d in BLOCK)
        loader = (If(one, edited(kernel.body, loading)),)
        roles = If(extents[dimension] - 1 < var(dimension.name), loader, first + compute)
        self.kernel = replace(kernel, body=(*setup, Barrier(), roles))
        self.specialized_on = dimension


def hole(ring: str, role: str) -> Expr:
    return var(f"?{ring} {role}")


def _wait(ring: str, side: str) -> PhaseWait:
    return PhaseWait(f"{ring}_{side}", hole(ring, f"{side}_slot"), hole(ring, f"{side}_parity"))


def _bind(pattern: Any, actual: Any, found: dict[str, Expr]) -> None:
    """Only a guess at the holes, which `match` then tests."""
    if type(pattern) is not type(actual):
        return
    if isinstance(pattern, Expr):
        if pattern.op == "var" and pattern.args[0].startswith("?"):
            found.setdefault(pattern.args[0], actual)
        elif pattern.op == actual.op and pattern is not actual:
            _bind(pattern.args, actual.args, found)
    elif isinstance(pattern, tuple):
        for ours, theirs in zip(pattern, actual, strict=False):
            _bind(ours, theirs, found)
    elif is_dataclass(pattern):
        for field in fields(pattern):
            _bind(getattr(pattern, field.name), getattr(actual, field.name), found)
