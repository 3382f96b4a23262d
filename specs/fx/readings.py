"""Two graphs that compute the same, but whose traced values say different things.

A node is what it computes, and `meta["val"]` only describes it. So a graph and its baseline are
compared under one description at a time: a *reading* is both orders, with one graph's records.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

from msgspec.structs import replace

from schedproof.specs.fx.records import Meta, NodeRecord, Records, TensorMeta, graph_digest


def readings(new: Records, old: Records) -> list[tuple[Records, Records]]:
    """Pairs of a subject and a baseline. The first trusts the subject, if the two disagree.

    A body counts as its namesake here, whatever it holds: the caller compares bodies.
    """
    if new is old or _described(new) == _described(old):
        return [(new, old)]
    new, old = with_sharing(new, old), with_sharing(old, new)
    ours, theirs = (new, _retold(old, new)), (_retold(new, old), old)
    if _tells_no_more(old, new):
        return [ours]
    return [theirs] if _tells_no_more(new, old) else [ours, theirs]


def with_bodies_of(nodes: Records, other: Records) -> Records:
    """`nodes`, with each body spelt as its namesake in `other` is, so that it seems unchanged."""
    digests = {node.name: graph_digest(node.body) for node in other if node.body}
    return [
        node._replace(detail=node.detail.replace(graph_digest(node.body), digests[node.name]))
        if node.body and node.name in digests
        else node
        for node in nodes
    ]


def first_difference(new: Records, old: Records) -> str:
    """The first node that the two describe differently."""
    now, then = _described(new), _described(old)
    return next((node.name for node in new if now[node.name] != then.get(node.name)), "a lost node")


def with_sharing(nodes: Records, other: Records) -> Records:
    """Attributes are real, so which of them share memory is part of what the graph computes.

    Only those count that `other` has too, so that a lost attribute changes no other node.
    """
    common = {path for node in _holders(other) for path, _ in _attributes(node)}
    sharers: dict[Hashable, set[str]] = defaultdict(set)
    for node in _holders(nodes):
        for path, meta in _attributes(node):
            if path in common:
                sharers[meta.storage].add(path)
    firsts = {storage: min(paths) for storage, paths in sharers.items() if len(paths) > 1}
    if not firsts:
        return nodes

    def spelt(node: NodeRecord) -> NodeRecord:
        shared = [
            f"{path} at {meta.offset} in the storage of {firsts[meta.storage]}"
            for path, meta in _attributes(node)
            if meta.storage in firsts and path in common
        ]
        return node._replace(detail=", ".join([node.detail, *shared])) if shared else node

    return list(map(spelt, nodes))


def _holders(nodes: Records) -> Records:
    return [node for node in nodes if node.kind == "get_attr" or node.state]


def _attributes(node: NodeRecord) -> Iterator[tuple[str, TensorMeta]]:
    def tensors(path: str, meta: Meta) -> Iterator[tuple[str, TensorMeta]]:
        if isinstance(meta, tuple):
            for index, item in enumerate(meta):
                yield from tensors(f"{path}[{index}]", item)
        elif isinstance(meta, TensorMeta) and meta.storage is not None:
            yield path, meta

    for held in [node, *node.state] if node.kind == "get_attr" else node.state:
        yield from tensors(held.target, held.meta)


def _retold(order: Records, facts: Records) -> Records:
    """The nodes of `order`, as `facts` describes those that compute the same there."""
    twins = {node.name: node for node in facts}
    retold = []
    for node in with_bodies_of(order, facts):
        twin = twins.get(node.name)
        same = twin is not None and (twin.kind, twin.computation()) == (
            node.kind,
            node.computation(),
        )
        # The two graphs number their storages apart.
        retold.append(twin if twin and same else node._replace(meta=twin.meta if twin else None))
    return retold


def _tells_no_more(sparse: Records, full: Records) -> bool:
    """Whether `full` has each of the traced values of `sparse`, which lacks some."""
    blank = {node.name for node in sparse if node.meta is None}
    if all(node.meta is None for node in full if node.name in blank):
        return False
    return _described(sparse, blank) == _described(full, blank)


def _described(nodes: Records, without: Collection[str] = ()) -> dict[str, NodeRecord]:
    """The records, free of what the order decides and of what no claim rests on.

    What is known of inputs as a whole changes when some are left out, so it is left out with them.
    """
    numbers: dict[Hashable, int] = {}

    def renumbered(meta: Meta) -> Meta:
        if isinstance(meta, TensorMeta) and meta.storage is not None:
            return replace(meta, storage=numbers.setdefault(meta.storage, len(numbers)))
        return tuple(map(renumbered, meta)) if isinstance(meta, tuple) else meta

    def described(node: NodeRecord) -> NodeRecord:
        return node._replace(
            meta=renumbered(node.meta),
            state=tuple(map(described, node.state)),
            family=0 if without else node.family,
            stack_trace=None,
        )

    by_name = {node.name: node for node in nodes if node.name not in without}
    return {name: described(by_name[name]) for name in sorted(by_name)}
