"""Tensors whose storage a graph may read beyond their own elements, as `as_strided` can.

Such an attribute is not known by its elements alone: a compact copy of it gives another result.
"""

from schedproof.specs.fx.callees import of_callee, of_method
from schedproof.specs.fx.effects import OPAQUE, Effects, Result
from schedproof.specs.fx.overrides import COPIES_PAST_VIEW, READS_PAST_VIEW, calls
from schedproof.specs.fx.records import NodeRecord, Records

_RESTRIDES = frozenset({"as_strided_", "resize_", "resize_as_"})
#: These hand the whole storage to Python.
_EXPOSES = frozenset({"untyped_storage", "storage"})


def overreached(nodes: Records) -> set[str]:
    by_name = {node.name: node for node in nodes}
    pending = [name for node in nodes if _overreaches(node) for name in node.inputs]
    found = set()
    while pending:
        name = pending.pop()
        if name in by_name and name not in found:
            found.add(name)
            node = by_name[name]
            if _effects(node).result is not Result.FRESH or calls(node, COPIES_PAST_VIEW):
                pending += node.inputs
    return found


def _overreaches(node: NodeRecord) -> bool:
    if any(_overreaches(inner) for body in (node.body, *node.bodies) for inner in body):
        return True
    if calls(node, _EXPOSES) or (node.target == "builtins.getattr" and "_base" in node.args[1:2]):
        return True
    restrides = _effects(node).result is Result.RESTRIDED or calls(node, _RESTRIDES)
    return restrides or calls(node, READS_PAST_VIEW)


def _effects(node: NodeRecord) -> Effects:
    if node.kind == "call_method":
        return of_method(node)
    return of_callee(node) if node.kind == "call_function" else OPAQUE
