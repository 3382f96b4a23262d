"""Which nodes a pass that adds and removes nodes has kept, but changed."""

from collections.abc import Collection, Sequence
from typing import Any

from schedproof.specs.fx.batches import unbatched
from schedproof.specs.fx.records import NodeRecord, Ref


def changed_nodes(new: Sequence[NodeRecord], old: Sequence[NodeRecord]) -> set[str]:
    """An argument may move off a removed node or onto an added one. Nothing else may differ."""
    now, then = ({node.name: node for node in unbatched(nodes)} for nodes in (new, old))
    unshared = now.keys() ^ then.keys()
    return {name for name in now.keys() - unshared if not _alike(now[name], then[name], unshared)}


def share_a_call(new: Sequence[NodeRecord], old: Sequence[NodeRecord]) -> bool:
    """Whether any call of the old graph is kept, if it has one."""
    calls = {node.name for node in old if node.kind.startswith("call")}
    return not calls or any(node.name in calls for node in new)


def _alike(new: NodeRecord, old: NodeRecord, unshared: Collection[str]) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Ref) and isinstance(b, Ref):
            return a == b or a.name in unshared or b.name in unshared
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return len(a) == len(b) and all(map(same, a, b))
        if isinstance(a, dict) and isinstance(b, dict):
            return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
        return repr(a) == repr(b)

    return (old.kind, old.target, old.detail) == (new.kind, new.target, new.detail) and same(
        (old.args, dict(old.kwargs)), (new.args, dict(new.kwargs))
    )
