"""Hoists the guards inside an unswitched loop into one test, with a guarded fallback."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from schedproof.specs.fusion.expr import TRUE, Expr, all_of, binary, conjuncts
from schedproof.specs.fusion.loops import (
    AllReduce,
    Barrier,
    For,
    If,
    Statement,
    Statements,
    Store,
    walk,
)
from schedproof.specs.fusion.tensors import ParallelType


def unswitched(body: Statements, rings: Collection[str]) -> Statements:
    return tuple(_loop(each, rings) if isinstance(each, For) else each for each in body)


def _loop(loop: For, rings: Collection[str]) -> For:
    inside = list(walk(loop.body))
    # Threads may take different branches, so nothing in them may wait for the others.
    blocked = any(
        isinstance(each, Barrier | AllReduce)
        or (isinstance(each, Store) and each.target.buffer.name in rings)
        for each, _ in inside
    )
    if loop.kind is not ParallelType.unswitch or blocked:
        return replace(loop, body=unswitched(loop.body, rings))
    tests = []
    for store, around in inside:
        if isinstance(store, Store):
            last = {each.var: each.extent - 1 for each in around if isinstance(each, For)}
            bounds = (each.args for each in conjuncts(store.guard) if each.op == "<")
            tests += [_largest(index, last) < extent for index, extent in bounds]
    if (condition := all_of(tests)) is TRUE:
        return loop
    return replace(loop, body=(If(condition, _unguarded(loop.body), loop.body, hoisted=True),))


def _largest(index: Expr, last: Mapping[str, Expr]) -> Expr:
    """A remainder is not largest at the last iteration, so it takes its own largest value."""
    if not index.variables & last.keys():
        return index
    if index.op == "var":
        return last[index.args[0]]
    left, right = index.args
    if index.op == "%":
        return binary("-", right, 1)
    return binary(index.op, _largest(left, last), _largest(right, last))


def _unguarded(body: Statements) -> Statements:
    def bare(each: Statement) -> Statement:
        if isinstance(each, Store):
            return replace(each, guard=all_of(c for c in conjuncts(each.guard) if c.op != "<"))
        return replace(each, body=_unguarded(each.body)) if isinstance(each, For) else each

    return tuple(map(bare, body))
