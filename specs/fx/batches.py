"""Spells `batch_p2p_ops` out as the sends and receives that it launches, with nothing between."""

from collections.abc import Mapping, Sequence

from schedproof.specs.fx.records import NodeRecord, Ref

_HOME = "torch.ops._c10d_functional"
_BATCH = (f"{_HOME}.batch_p2p_ops", f"{_HOME}.batch_p2p_ops.default")
_PARAMETERS = ("op_list", "peer_list", "tag_list", "tensors", "group_name")


def is_batch(node: NodeRecord) -> bool:
    return node.target in _BATCH


def unbatched(nodes: Sequence[NodeRecord]) -> Sequence[NodeRecord]:
    """Batch `b` becomes `b[0]`, `b[1]`, ... One that is not taken apart by index stays as it is."""
    parts = {node.name: _parts(node) for node in nodes if is_batch(node)}
    if not parts:
        return nodes
    for node in nodes:
        for name in parts.keys() & node.inputs:
            index = node.args[1] if node.target == "_operator.getitem" else None
            if type(index) is not int or not -len(parts[name]) <= index < len(parts[name]):
                parts[name] = []
    spelt = []
    for node in nodes:
        if node.after:
            node = node._replace(after=_spelt_out(node.after, parts))
        if node.inputs and (batch := parts.get(node.inputs[0])):
            part = batch[node.args[1]].name
            alias = "torch.ops.aten.alias.default"
            spelt.append(node._replace(target=alias, args=(Ref(part),), inputs=(part,)))
        else:
            spelt += [each._replace(after=node.after) for each in parts.get(node.name, ())] or [
                node
            ]
    return spelt


def _spelt_out(names: Sequence[str], parts: Mapping[str, list[NodeRecord]]) -> tuple[str, ...]:
    return tuple(parts[name][-1].name if parts.get(name) else name for name in names)


def _parts(batch: NodeRecord) -> list[NodeRecord]:
    arguments = dict(zip(_PARAMETERS, batch.args, strict=False)) | dict(batch.kwargs)
    *columns, group = (arguments.get(name) for name in _PARAMETERS)
    lists = [column for column in columns if isinstance(column, tuple | list)]
    if len(lists) < len(columns) or len(set(map(len, lists))) > 1:
        return []
    parts = []
    for index, (operator, peer, tag, tensor) in enumerate(zip(*lists, strict=True)):
        if operator not in ("isend", "irecv"):
            return []
        args = (tensor, peer, tag, group)
        parts.append(
            NodeRecord(
                f"{batch.name}[{index}]",
                batch.kind,
                f"{_HOME}.{operator}.default",
                args,
                inputs=tuple(dict.fromkeys(arg.name for arg in args if isinstance(arg, Ref))),
                detail="in a batch",
                stack_trace=batch.stack_trace,
                step_of=batch.name,
            )
        )
    return parts
