"""Where a ring buffer stands in a plain kernel, and the edits that rings are made with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, ZERO, Expr, conjuncts, product, substitute, var
from schedproof.specs.fusion.loops import (
    Alloc,
    AllReduce,
    Barrier,
    Domain,
    ElementAt,
    For,
    If,
    LoopBuffer,
    LoopKernel,
    Statement,
    Statements,
    Store,
    walk,
)
from schedproof.specs.fusion.tensors import BLOCK, MemoryType, ParallelType


@dataclass(frozen=True)
class RingSite:
    """An item is one pass through the body of the last of `loops`, which allocates and loads."""

    alloc: Alloc
    loops: tuple[For, ...]
    load: Statement

    @property
    def buffer(self) -> LoopBuffer:
        return self.alloc.buffer

    @property
    def items(self) -> Expr:
        return product(loop.extent for loop in self.loops)

    @property
    def counter(self) -> Expr:
        """The number of the current item. It runs on across the nested loops."""
        count = ZERO
        for loop in self.loops:
            count = count * loop.extent + var(loop.var)
        return count

    @property
    def sources(self) -> set[str]:
        return {access.buffer.name for access in accesses((self.load,))} - {self.buffer.name}

    def load_of(self, item: Expr) -> Statements:
        indices = {}
        for loop in reversed(self.loops[1:]):
            indices[loop.var], item = item % loop.extent, item // loop.extent
        return substituted((self.load,), {**indices, self.loops[0].var: item})

    def load_by_one_thread(self, kernel: LoopKernel) -> Statements:
        """What all the threads of a block load, as loops."""
        body: Statements = (self.load,)
        for dimension in BLOCK:
            name, first = dimension.name, var(dimension.name).equals(0)
            stores = [each for each, _ in walk(body) if isinstance(each, Store)]
            if all(first in conjuncts(store.guard) for store in stores):
                body = substituted(body, {name: ZERO})
            elif substituted(body, {name: ZERO}) != body:
                body = substituted(body, {name: var(f"for_{name}")})
                body = (For(f"for_{name}", kernel.dimensions.get(dimension, ONE), body),)
        return body


def site_of(body: Statements, name: str, loop_variable: str | None) -> RingSite:
    """Counts items from the loop of `loop_variable` inwards, or else in all enclosing loops."""
    found = [(s, up) for s, up in walk(body) if isinstance(s, Alloc) and s.buffer.name == name]
    if len(found) != 1 or not all(isinstance(each, For) for each in found[0][1]):
        raise FusionError(f"the ring {name} must be allocated once, and under no condition")
    alloc, loops = found[0][0], [each for each in found[0][1] if isinstance(each, For)]
    indices = [loop.var for loop in loops]
    if not loops or loop_variable not in (None, *indices):
        raise FusionError(f"the ring {name} needs a serial loop left of its compute-at position")
    varying = {*indices, *(kind.name for kind in ParallelType)}
    if any(e.variables & varying for e in (alloc.buffer.size, *(loop.extent for loop in loops))):
        raise FusionError(f"the size of the ring {name}, or of a loop around it, is not uniform")
    loads = [each for each in loops[-1].body if name in written((each,))]
    if len(loads) != 1 or not all(_copies(each, name) for each, _ in walk((loads[0],))):
        raise FusionError(f"the ring {name} must be a plain copy, in loops of its own")
    return RingSite(alloc, tuple(loops[indices.index(loop_variable or indices[0]) :]), loads[0])


def _copies(statement: Statement, name: str) -> bool:
    if not isinstance(statement, Store):
        return isinstance(statement, For | If)
    names = [access.buffer.name for access in accesses((statement,))]
    return statement.op == "set" and not statement.accumulate and name not in names[1:]


def accesses(body: Statements) -> Iterator[ElementAt]:
    for statement, _ in walk(body):
        if isinstance(statement, Store | AllReduce):
            yield statement.target
        if isinstance(statement, Store):
            yield from (source for source in statement.sources if isinstance(source, ElementAt))


def written(body: Statements) -> set[str]:
    return {s.target.buffer.name for s, _ in walk(body) if isinstance(s, Store | AllReduce)}


def needs_block_barriers(kernel: LoopKernel, rings: set[str]) -> str | None:
    """What, besides `rings`, the kernel's barriers may be there for."""
    barriers = [each for each, _ in walk(kernel.body) if isinstance(each, Barrier)]
    if not barriers:
        return None
    if any(barrier.grid for barrier in barriers):
        return "an exchange between blocks"
    touched = [access.buffer for access in accesses(kernel.body)]
    changed = written(kernel.body) - rings
    for buffer in touched:
        exchanged = buffer.memory is not MemoryType.local and touched.count(buffer) > 1
        if exchanged and buffer.name in changed:
            return buffer.name
    return None


def edited(body: Statements, edit: Callable[[Statement], Statements | None]) -> Statements:
    """Replaces each statement by what `edit` gives. Where that is None, it looks inside."""
    result: list[Statement] = []
    for each in body:
        new = edit(each)
        if new is None and isinstance(each, For):
            new = (replace(each, body=edited(each.body, edit)),)
        elif new is None and isinstance(each, If):
            then, otherwise = edited(each.then, edit), edited(each.otherwise, edit)
            new = (replace(each, then=then, otherwise=otherwise),)
        result += (each,) if new is None else new
    return tuple(result)


def substituted(body: Statements, values: Mapping[str, Expr]) -> Statements:
    result: Statements = _mapped(body, Expr, lambda expr: substitute(expr, values))
    return result


def in_slot(body: Statements, buffer: LoopBuffer, stages: int, slot: Expr) -> Statements:
    """With each access to `buffer` moved to one slot of its ring."""

    def moved(access: ElementAt) -> ElementAt:
        if access.buffer != buffer:
            return access
        return ElementAt(
            ring_of(buffer, stages), access.address + slot * buffer.size, access.element
        )

    result: Statements = _mapped(body, ElementAt, moved)
    return result


def ring_of(buffer: LoopBuffer, stages: int) -> LoopBuffer:
    return replace(buffer, size=buffer.size * stages)


def _mapped(node: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(node, kind):
        return change(node)
    if isinstance(node, tuple):
        return tuple(_mapped(each, kind, change) for each in node)
    if is_dataclass(node) and not isinstance(node, type | LoopBuffer | Domain):
        parts = {f.name: _mapped(getattr(node, f.name), kind, change) for f in fields(node)}
        return replace(node, **parts)
    return node
