"""Which memory each node's result may occupy.

Only data edges are followed, and a storage is named after the node that makes it. So the answer is
the same for every order of the nodes, even one that uses a result above its definition.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from schedproof.specs.fx.behaviour import Effects, Parameter, Result
from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, Ref, Scalar, TensorMeta, refs
from schedproof.specs.plan.task import LIMIT

#: A storage, and a range of its bytes.
Place = tuple[str, int, int]


@dataclass(slots=True)
class Value:
    #: The storage that it surely has. A result that may be a copy has one of its own.
    storage: str
    #: All that it may overlap.
    places: tuple[Place, ...]
    #: Its layout, if that is true of its one place, so that its views can be located.
    layout: TensorMeta | None = None
    #: A launch returned it, or what it is a view of.
    launched: bool = False
    #: It is a tuple or a list, and these are its elements if their number is known.
    many: bool = False
    items: tuple["Value", ...] = ()


_NO_MEMORY = Value("", ())


def values_of(nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> dict[str, Value]:
    values: dict[str, Value] = defaultdict(lambda: _NO_MEMORY, _shared_inputs(nodes))
    for node in _in_data_order(nodes):
        if node.name not in values:
            values[node.name] = _result(node, effects[node.name], values)
    return values


def places_of(names: Iterable[str], values: Mapping[str, Value]) -> list[Place]:
    return [place for name in names for place in values[name].places]


def whole(places: Iterable[Place]) -> list[Place]:
    return [(storage, 0, LIMIT) for storage, _, _ in places]


def _in_data_order(nodes: Sequence[NodeRecord]) -> Iterator[NodeRecord]:
    pending = {node.name: node for node in nodes}
    for node in nodes:
        stack = [node] if pending.pop(node.name, None) else []
        while stack:
            for name in stack[-1].inputs:
                if name in pending:
                    stack.append(pending.pop(name))
                    break
            else:
                yield stack.pop()


def _shared_inputs(nodes: Sequence[NodeRecord]) -> dict[str, Value]:
    """Inputs and attributes that were traced in one storage, or are one attribute."""
    sources = [node for node in nodes if node.kind in ("placeholder", "get_attr")]
    sources += {held.name: held for node in nodes for held in node.state}.values()
    sharers: dict[Hashable, list[str]] = defaultdict(list)

    def key(node: NodeRecord, index: str, meta: Meta) -> Hashable:
        if isinstance(meta, TensorMeta) and meta.storage is not None:
            return meta.storage
        return (node.kind, node.target, index)

    def note(node: NodeRecord, index: str, meta: Meta) -> None:
        if isinstance(meta, tuple):
            for i, item in enumerate(meta):
                note(node, f"{index}[{i}]", item)
        else:
            sharers[key(node, index, meta)].append(node.name + index)

    def value(node: NodeRecord, index: str, meta: Meta) -> Value:
        if isinstance(meta, tuple):
            items = [value(node, f"{index}[{i}]", item) for i, item in enumerate(meta)]
            return _container(node.name + index, items)
        names = sharers[key(node, index, meta)]
        storage = min(names)
        if len(names) == 1 or not isinstance(meta, TensorMeta):
            return _fresh(storage, meta)
        span = meta.span()
        return Value(storage, ((storage, *span),), meta) if span else _fresh(storage, None)

    for node in sources:
        note(node, "", node.meta)
    return {node.name: value(node, "", node.meta) for node in sources}


def _result(node: NodeRecord, effects: Effects, values: Mapping[str, Value]) -> Value:
    if effects.launch is not None:
        return _launched(node, effects, (effects.aliases or effects.launch)[0], values)
    if effects.result is Result.FRESH:
        # Python's `+` and `*` join lists of tensors, too.
        if node.target in ("_operator.add", "_operator.mul") and (
            any(values[name].many for name in node.inputs)
            or any(isinstance(argument, tuple | list) for argument in node.args)
        ):
            return _either(node, node.inputs, values, many=True)
        return _fresh(node.name, node.meta, many=effects.many)
    if effects.aliases is None:
        return _either(node, effects.touched(node), values, many=effects.many)
    arguments = [parameter.of(node) for parameter in effects.aliases]
    if effects.result is Result.EITHER or not isinstance(arguments[0], Ref):
        return _either(node, refs(arguments), values, many=effects.many)
    source = values[arguments[0].name]
    if effects.result is Result.SAME:
        return _same(source, node.meta)
    if effects.result is Result.RESTRIDED:
        return Value(source.storage, tuple(whole(source.places)), None, source.launched)
    if effects.result is Result.VIEW:
        # Where a view lies may depend on another node's result, and the trace shows only one.
        located = source if len(node.inputs) == 1 else replace(source, layout=None)
        return _view(located, node.meta, many=effects.many)
    index = node.args[1]
    if type(index) is int and -len(source.items) <= index < len(source.items):
        return source.items[index]
    if source.many and not source.items and type(index) is int:
        # The elements may have storages of their own, and then a wait on one covers no other.
        storage = source.storage if source.launched else f"{source.storage}[{index}]"
        return replace(source, storage=storage, many=False)
    return _either(node, [arguments[0].name], values, many=source.many and type(index) is slice)


def _fresh(storage: str, meta: Meta, *, many: bool = False) -> Value:
    if isinstance(meta, Scalar):
        return _NO_MEMORY
    if isinstance(meta, tuple):
        return _container(storage, [_fresh(f"{storage}[{i}]", m) for i, m in enumerate(meta)])
    return Value(storage, ((storage, 0, LIMIT),), meta, many=many)


def _container(storage: str, items: Sequence[Value]) -> Value:
    places = tuple(dict.fromkeys(place for item in items for place in item.places))
    return Value(storage, places, many=True, items=tuple(items))


def _either(
    node: NodeRecord, sources: Iterable[str], values: Mapping[str, Value], *, many: bool = False
) -> Value:
    """A copy needs no place of its own: whatever touches it counts as touching its sources."""
    if node.meta is SCALAR:
        return _NO_MEMORY
    places = tuple(dict.fromkeys(places_of(sources, values))) or ((node.name, 0, LIMIT),)
    return Value(node.name, places, many=isinstance(node.meta, tuple) if node.meta else many)


def _same(source: Value, meta: Meta) -> Value:
    """A traced `wait_tensor` has a storage of its own, so its views are located from there."""
    if source.layout and isinstance(meta, TensorMeta) and meta.strides == source.layout.strides:
        return replace(source, layout=meta)
    return source


def _view(source: Value, meta: Meta, *, many: bool = False) -> Value:
    if isinstance(meta, tuple):
        return _container(source.storage, [_view(source, item) for item in meta])
    old = source.layout
    if old and isinstance(meta, TensorMeta) and meta.storage == old.storage is not None:
        span = meta.span()
        if span and old.offset is not None and span[0] >= old.offset * old.itemsize:
            shift = source.places[0][1] - old.offset * old.itemsize
            place = (source.storage, span[0] + shift, span[1] + shift)
            return Value(source.storage, (place,), meta, source.launched)
    return Value(source.storage, source.places, None, source.launched, many)


def _launched(
    node: NodeRecord, effects: Effects, payload: Parameter, values: Mapping[str, Value]
) -> Value:
    names = list(refs(payload.of(node)))
    if effects.aliases:
        sources = [values[name] for name in names] or [_fresh(node.name, None)]
        items = [item for source in sources for item in source.items or [source]]
    elif effects.many:
        count = len(node.meta) if isinstance(node.meta, tuple) else len(names)
        items = [_fresh(f"{node.name}[{index}]", None) for index in range(count)]
    else:
        items = [_fresh(node.name, node.meta)]
    items = [replace(item, launched=True) for item in items]
    if effects.many:
        return _container(node.name, items)
    return _same(items[0], node.meta)
