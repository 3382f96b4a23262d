"""Stale values that would misplace a write: those of tensors that are written through a view.

Where `y[-2:]` lies follows from the traced size of `y`. Holding a value against its operator takes
time, so only those are checked on which it rests that two views are apart.
"""

from collections.abc import Mapping, Sequence

from schedproof.specs.fx.effects import Effects, Parameter, Result
from schedproof.specs.fx.records import NodeRecord, TensorMeta, refs
from schedproof.specs.fx.stale import recorded_disagreement

_VIEWS = (Result.VIEW, Result.ITEM)
#: Their first argument is the shape of their result.
_MAKERS = "empty.memory_format empty_strided.default zeros.default ones.default full.default"
_FACTORIES = {f"torch.ops.aten.{name}" for name in _MAKERS.split()}


def stale_bases(nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> dict[str, str]:
    """For each such node, how its operator contradicts its traced value."""
    pending = [
        (name, False)
        for node in nodes
        for parameter in effects[node.name].writes
        for name in refs(parameter.of(node))
    ]
    if not pending:
        return {}
    by_name = {node.name: node for node in nodes}
    #: What is written, and whether that is through a view.
    seen: set[tuple[str, bool]] = set()
    while pending:
        name, viewed = step = pending.pop()
        if step not in seen and name in by_name:
            seen.add(step)
            node, own = by_name[name], effects[name]
            sources = refs([parameter.of(node) for parameter in own.aliases or ()])
            pending += [(source, viewed or own.result in _VIEWS) for source in sources]
    metas = {node.name: node.meta for node in nodes}
    faults = {
        name: _misshapen(by_name[name])
        or recorded_disagreement(by_name[name], effects[name], metas)
        for name, viewed in seen
        if viewed and effects[name].result not in _VIEWS
    }
    return {name: fault for name, fault in faults.items() if fault}


def _misshapen(node: NodeRecord) -> str:
    if node.target not in _FACTORIES or node.inputs or not isinstance(node.meta, TensorMeta):
        return ""
    asked, traced = Parameter("size", 0).of(node), list(node.meta.shape)
    if not isinstance(asked, tuple | list) or list(asked) == traced:
        return ""
    return f"it is traced as {traced}, but made as {list(asked)}"
