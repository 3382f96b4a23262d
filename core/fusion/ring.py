"""Circular buffering: gives each ring buffer of a plain kernel its slots, and loads ahead.

A pipelined ring copies synchronously, and keeps the kernel's barriers. A warp-specialised one moves
its copies to a loader thread, which meets the compute threads only at full and empty barriers.
"""

from dataclasses import replace
from typing import Any

from schedproof.core.fusion.ring_limits import grown_block
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, all_of, const, product, var
from schedproof.specs.fusion.loops import (
    Alloc,
    Arrive,
    AsyncCopy,
    Barrier,
    For,
    If,
    InitBarriers,
    LaunchCheck,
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
    ring_of,
    site_of,
    written,
)
from schedproof.specs.fusion.tensors import BLOCK, MemoryType, Ring


# The theorems run these three on symbolic integers.
def slot(item: Any, stages: Any) -> Any:
    return item % stages


def parity(item: Any, stages: Any) -> Any:
    return item // stages % 2


def released_slot(item: Any, stages: Any, prefetch: Any) -> Any:
    """Not the slot just read, unless prefetch = stages - 1."""
    return slot(item + (prefetch + 1), stages)


def with_rings(kernel: LoopKernel) -> LoopKernel:
    """The result keeps `rings`, which hold the register counts."""
    first_on: dict[str, str] = {}
    for name, (ring, loop) in kernel.rings.items():
        other = first_on.setdefault(loop, name)
        if kernel.rings[other][0] != ring:
            raise FusionError(f"{other} and {name} are rings on one loop, with different options")
    specialized = {name: ring for name, (ring, _) in kernel.rings.items() if ring.specialized_on}
    for name, (ring, loop) in kernel.rings.items():
        if name not in specialized:
            kernel = _pipelined(kernel, site_of(kernel.body, name, loop), ring)
    return _specialized(kernel, specialized) if specialized else kernel


def _pipelined(kernel: LoopKernel, site: RingSite, ring: Ring) -> LoopKernel:
    buffer, outer, stages, name = site.buffer, site.loops[0], ring.stages, site.buffer.name
    if inside := site.sources & written(outer.body):
        raise FusionError(f"{min(inside)}, the source of {name}, is inlined into its ring loop")
    if (trips := outer.extent.value) is not None and trips < stages:
        raise FusionError(f"the ring loop of {name} is {trips} long, less than its {stages} stages")
    produced = site.sources & written(kernel.body)
    if produced and any(each == Barrier(grid=True) for each, _ in walk(outer.body)):
        raise FusionError(f"{name} cannot be loaded ahead of the grid barrier in its ring loop")

    def load(item: Any) -> Statements:
        return in_slot(site.load_of(item), buffer, stages, slot(item, stages))

    ahead = site.counter + ring.prefetch
    step: list[Statement] = []
    for each in site.loops[-1].body:
        if each is site.load:
            step += (If(ahead < site.items, load(ahead)),) if ring.prefetch else load(ahead)
        elif each is not site.alloc:
            step += in_slot((each,), buffer, stages, slot(site.counter, stages))
    if buffer.memory is MemoryType.shared and not isinstance(step[-1], Barrier):
        step.append(Barrier())
    before: Statements = (Alloc(ring_of(buffer, stages)),)
    if ring.prefetch:
        # The barrier that publishes the source may stand inside the loop, after the prologue.
        before += (Barrier(),) if produced else ()
        before += (For(f"{name}_first", const(ring.prefetch), load(var(f"{name}_first"))),)
    loop = edited(
        (outer,), lambda s: (replace(s, body=tuple(step)),) if s is site.loops[-1] else None
    )
    body = edited(kernel.body, lambda s: before + loop if s is outer else None)
    sentence = f"the ring loop of {name} has at least as many iterations as its {stages} stages"
    inner = [const(0) < each.extent for each in site.loops[1:]]
    check = LaunchCheck(all_of([const(stages - 1) < outer.extent, *inner]), sentence)
    return replace(kernel, body=body, checks=(*kernel.checks, check))


def _specialized(kernel: LoopKernel, rings: dict[str, Ring]) -> LoopKernel:
    sites = [(site_of(kernel.body, name, None), ring) for name, ring in rings.items()]
    dimension, extent, checks = grown_block(kernel, sites)
    block = {each: kernel.dimensions.get(each, ONE) for each in BLOCK}
    setup: list[Statement] = []
    first: list[Statement] = []
    for site, ring in sites:
        name, index = site.buffer.name, f"{site.buffer.name}_first"
        setup += [
            Alloc(ring_of(site.buffer, ring.stages)),
            InitBarriers(f"{name}_full", ring.stages, ONE),
            InitBarriers(f"{name}_empty", ring.stages, product(block.values())),
        ]
        first.append(For(index, const(ring.prefetch + 1), (Arrive(f"{name}_empty", var(index)),)))
    elected = all_of(var(d.name).equals(block[d] if d is dimension else 0) for d in BLOCK)
    roles = If(
        block[dimension] - 1 < var(dimension.name),
        then=(If(elected, _loader(kernel.body, sites, kernel)),),
        otherwise=(*first, *_compute(kernel.body, sites)),
    )
    return replace(
        kernel,
        body=(*setup, Barrier(), roles),
        dimensions={**kernel.dimensions, dimension: extent},
        checks=kernel.checks + checks,
    )


def _loader(body: Statements, sites: list[tuple[RingSite, Ring]], kernel: LoopKernel) -> Statements:
    result: list[Statement] = []
    for each in body:
        for site, ring in sites:
            if each is site.load:
                name, at = site.buffer.name, slot(site.counter, ring.stages)
                copy = in_slot(site.load_by_one_thread(kernel), site.buffer, ring.stages, at)
                result.append(PhaseWait(f"{name}_empty", at, parity(site.counter, ring.stages)))
                result.append(AsyncCopy(copy, Arrive(f"{name}_full", at)))
        if isinstance(each, For) and (inner := _loader(each.body, sites, kernel)):
            result.append(replace(each, body=inner))
    return tuple(result)


def _compute(body: Statements, sites: list[tuple[RingSite, Ring]]) -> Statements:
    def edit(each: Statement) -> Statements | None:
        releases = []
        for site, ring in sites:
            name, item, stages = site.buffer.name, site.counter, ring.stages
            if each is site.load:
                return (PhaseWait(f"{name}_full", slot(item, stages), parity(item, stages)),)
            if each is site.alloc:
                return ()
            if each is site.loops[-1]:
                releases.append(Arrive(f"{name}_empty", released_slot(item, stages, ring.prefetch)))
        if releases and isinstance(each, For):
            return (replace(each, body=(*edited(each.body, edit), *releases)),)
        return () if isinstance(each, Barrier) else None

    body = edited(body, edit)
    for site, ring in sites:
        body = in_slot(body, site.buffer, ring.stages, slot(site.counter, ring.stages))
    return body
