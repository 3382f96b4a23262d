"""Which nodes a pass that adds and removes nodes has kept, but changed."""

from collections.abc import Collection, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from schedproof.specs.fx.autograd import VERSION
from schedproof.specs.fx.batches import unbatched
from schedproof.specs.fx.modes import MODES
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.records import NodeRecord, Ref
from schedproof.specs.ranks.program import PEERS


class NodeChanges(NamedTuple):
    #: Those that compute something else.
    changed: set[str]
    #: Those that have only become their in-place twins. They do not count as `changed`.
    reinplaced: set[str]
    #: Those of `changed` that do more than give a value: they switch a mode, send or receive.
    beyond_values: set[str]


def node_changes(new: Sequence[NodeRecord], old: Sequence[NodeRecord]) -> NodeChanges:
    """An argument may move off a removed node or onto an added one. Nothing else may differ."""
    now, then = ({node.name: node for node in unbatched(nodes)} for nodes in (new, old))
    unshared = now.keys() ^ then.keys()
    changes = NodeChanges(set(), set(), set())
    for name in now.keys() - unshared:
        node, twin = now[name], then[name]
        if _alike(node, twin, unshared):
            continue
        if _alike(node, twin._replace(target=_in_place(twin.target)), unshared):
            changes.reinplaced.add(name)
            continue
        changes.changed.add(name)
        if any(each.barrier or each.collective in PEERS for each in map(effects_of, (node, twin))):
            changes.beyond_values.add(name)
    return changes


def is_state(buffer: str) -> bool:
    """Whether it stands for a mode or for autograd's records, of which values say nothing."""
    return buffer in MODES or buffer.startswith(VERSION)


def share_a_call(new: Sequence[NodeRecord], old: Sequence[NodeRecord]) -> bool:
    """Whether any call of the old graph is kept, if it has one."""
    calls = {node.name for node in old if node.kind.startswith("call")}
    return not calls or any(node.name in calls for node in new)


def _in_place(target: str) -> str:
    packet, _, overload = target.rpartition(".")
    return f"{packet}_.{overload}"


def _alike(new: NodeRecord, old: NodeRecord, unshared: Collection[str]) -> bool:
    if (old.kind, old.target, old.detail) != (new.kind, new.target, new.detail):
        return False
    then, now = (old.args, dict(old.kwargs)), (new.args, dict(new.kwargs))
    # Python holds 1, 1.0 and True equal, so the texts must agree too.
    return (then == now and repr(then) == repr(now)) or _same(then, now, unshared)


def _same(a: Any, b: Any, unshared: Collection[str]) -> bool:
    if isinstance(a, Ref) and isinstance(b, Ref):
        return a == b or a.name in unshared or b.name in unshared
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b, repeat(unshared)))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key], unshared) for key in a)
    return repr(a) == repr(b)
