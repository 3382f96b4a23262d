"""Which memory each node's result may occupy.

Only data edges are followed, and a storage is named after the node that makes it. So the answer is
the same for every order of the nodes, even one that uses a result above its definition.

Where a layout is missing, the place is widened, and says which fact it lacks.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from schedproof.specs.fx.effects import Effects, Parameter, Result, unknown_effects
from schedproof.specs.fx.overrides import keeps_elements
from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, Ref, Scalar, TensorMeta, refs
from schedproof.specs.fx.views import derived_view, outermost_view
from schedproof.specs.ranks.place import Place
from schedproof.specs.ranks.region import Region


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
    metas = {node.name: node.meta for node in nodes}
    for node in _in_data_order(nodes):
        if node.name not in values:
            values[node.name] = _result(node, effects[node.name], values, metas)
    return values


def places_of(names: Iterable[str], values: Mapping[str, Value]) -> list[Place]:
    return [place for name in names for place in values[name].places]


def past_view(node: NodeRecord) -> str:
    """Why the node is taken to reach its argument's whole storage."""
    return f"which bytes {node.name} reaches, since {node.operator} may leave its view"


def is_basic_index(index: Any) -> bool:
    """Whether `tensor[index]` is a view, and always the same one."""
    if isinstance(index, tuple):
        return all(map(is_basic_index, index))
    if isinstance(index, slice):
        return all(map(is_basic_index, (index.start, index.stop, index.step)))
    return index is None or index is ... or type(index) is int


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
        name = node.name + index
        if place := _located(name, storage, meta, shift=0):
            return Value(storage, (place,), meta)
        return Value(storage, _parts([Place(storage)], name))

    for node in sources:
        note(node, "", node.meta)
    return {node.name: value(node, "", node.meta) for node in sources}


def _result(
    node: NodeRecord, effects: Effects, values: Mapping[str, Value], metas: Mapping[str, Meta]
) -> Value:
    if effects.launch is not None:
        return _launched(node, effects, (effects.aliases or effects.launch)[0], values)
    if effects.result is Result.FRESH:
        # Python's `+` and `*` join lists of tensors, too.
        if node.target in ("_operator.add", "_operator.mul") and (
            any(values[name].many for name in node.inputs)
            or any(isinstance(argument, tuple | list) for argument in node.args)
        ):
            return _own(node, places_of(node.inputs, values), many=True)
        return _fresh(node.name, node.meta, many=effects.many)
    if effects.aliases is None:
        return _either(node, effects, effects.touched(node), values, metas)
    arguments = [parameter.of(node) for parameter in effects.aliases]
    if effects.result is Result.EITHER or not isinstance(arguments[0], Ref):
        return _either(node, effects, list(refs(arguments)), values, metas)
    source = values[arguments[0].name]
    if effects.result is Result.SAME:
        return _same(source, node.meta)
    if effects.result is Result.RESTRIDED:
        return _restrided(node, source)
    if effects.result is Result.VIEW:
        return _view(node, source, many=effects.many)
    return _item(node, source)


def _item(node: NodeRecord, source: Value) -> Value:
    index = node.args[1]
    if type(index) is int and -len(source.items) <= index < len(source.items):
        return source.items[index]
    if source.many and not source.items and type(index) is int:
        # The elements may have storages of their own, and then a wait on one covers no other.
        storage = source.storage if source.launched else f"{source.storage}[{index}]"
        places = _parts(source.places, f"{node.inputs[0]}[{index}]")
        return replace(source, storage=storage, places=places, many=False)
    if source.many:
        return _own(node, _parts(source.places, node.name), many=type(index) is slice)
    if is_basic_index(index):
        return _alias(node, source)
    return _own(node, _copies(source.places, node.name), many=False)


def _fresh(storage: str, meta: Meta, *, many: bool = False) -> Value:
    if isinstance(meta, Scalar):
        return _NO_MEMORY
    if isinstance(meta, tuple):
        return _container(storage, [_fresh(f"{storage}[{i}]", m) for i, m in enumerate(meta)])
    return Value(storage, (Place(storage),), meta, many=many)


def _container(storage: str, items: Sequence[Value]) -> Value:
    places = tuple(dict.fromkeys(place for item in items for place in item.places))
    return Value(storage, places, many=True, items=tuple(items))


def _either(
    node: NodeRecord,
    effects: Effects,
    sources: Sequence[str],
    values: Mapping[str, Value],
    metas: Mapping[str, Meta],
) -> Value:
    """A result that may be a copy or an alias of its sources."""
    places = places_of(sources, values)
    if effects.guessed:
        cause = unknown_effects([node.operator])
        return _own(node, [place.or_copy(node.name, cause) for place in places], many=effects.many)
    if effects.writes and effects.writes == effects.aliases and len(sources) == 1:
        return _own(node, places, many=effects.many)
    if all(_is_traced_apart(node.meta, metas.get(source)) for source in sources):
        return _own(node, _copies(places, node.name), many=effects.many)
    if len(sources) == 1 and keeps_elements(node):
        return _alias(node, values[sources[0]])
    return _own(node, _parts(places, node.name), many=effects.many)


def _is_traced_apart(result: Meta, source: Meta) -> bool:
    if not (isinstance(result, TensorMeta) and isinstance(source, TensorMeta)):
        return False
    return result.storage != source.storage


def _own(node: NodeRecord, places: Iterable[Place], *, many: bool) -> Value:
    """A copy needs no place of its own: whatever touches it counts as touching its sources."""
    if node.meta is SCALAR:
        return _NO_MEMORY
    distinct = tuple(dict.fromkeys(places)) or (Place(node.name),)
    return Value(node.name, distinct, many=isinstance(node.meta, tuple) if node.meta else many)


def _alias(node: NodeRecord, source: Value) -> Value:
    """A view as traced, but not by its schema. A wait on it therefore covers nothing else."""
    view = _view(node, source)
    return replace(_own(node, view.places, many=False), layout=view.layout)


def _same(source: Value, meta: Meta) -> Value:
    """A traced `wait_tensor` has a storage of its own, so its views are located from there."""
    if source.layout and isinstance(meta, TensorMeta) and meta.strides == source.layout.strides:
        return replace(source, layout=meta)
    return source


def _view(node: NodeRecord, source: Value, *, many: bool = False) -> Value:
    # Where a view lies may depend on another node's result, and the trace shows only one.
    old = source.layout if len(node.inputs) == 1 else None
    meta = node.meta
    if old is not None and not _lies_in(meta, old):
        if outermost := outermost_view(node, old):
            return _bounded(node, source, outermost)
        meta = derived_view(node, old) or meta

    def value(name: str, meta: Meta, *, many: bool = False) -> Value:
        if isinstance(meta, tuple):
            items = [value(f"{name}[{index}]", item) for index, item in enumerate(meta)]
            return _container(source.storage, items)
        if old is not None and isinstance(meta, TensorMeta) and _lies_in(meta, old):
            return Value(source.storage, (_in_source(name, source, meta),), meta, source.launched)
        places = source.places if keeps_elements(node) else _parts(source.places, name)
        return Value(source.storage, places, None, source.launched, many)

    return value(node.name, meta, many=many)


def _bounded(node: NodeRecord, source: Value, outermost: TensorMeta) -> Value:
    """A view with a symbolic size. It starts where `outermost` does, and may end sooner."""
    [part] = _parts(source.places, node.name)
    place = part._replace(region=_in_source(node.name, source, outermost).region)
    meta, start = node.meta, (outermost.offset, outermost.strides)
    layout = meta if isinstance(meta, TensorMeta) and (meta.offset, meta.strides) == start else None
    return Value(source.storage, (place,), layout, source.launched)


def _restrided(node: NodeRecord, source: Value) -> Value:
    """It has the bytes that the trace shows, and with other real strides it may have any others."""
    cause, meta, old = past_view(node), node.meta, source.layout
    places = [place.elsewhere(node.name, cause) for place in source.places]
    if old and len(node.inputs) == 1 and isinstance(meta, TensorMeta) and _lies_in(meta, old):
        places = [_in_source(node.name, source, meta).or_beyond(cause)]
    return Value(source.storage, tuple(places), None, source.launched)


def _lies_in(view: Meta, source: TensorMeta) -> bool:
    """Whether the two layouts say where the view is, counting from its source."""
    if isinstance(view, tuple):
        return all(_lies_in(item, source) for item in view)
    return (
        isinstance(view, TensorMeta)
        and view.storage == source.storage is not None
        and view.offset is not None
        and source.offset is not None
        and view.offset * view.itemsize >= source.offset * source.itemsize
        and None not in view.shape
        and None not in view.strides
    )


def _in_source(name: str, source: Value, view: TensorMeta) -> Place:
    """A source's place starts at its first element, wherever the trace has that."""
    assert source.layout is not None and source.layout.offset is not None
    buffer, region, _ = source.places[0]
    shift = region.start - source.layout.offset * source.layout.itemsize
    place = _located(name, buffer, view, shift=shift)
    assert place is not None
    return place


def _located(name: str, buffer: str, meta: TensorMeta, *, shift: int) -> Place | None:
    if (found := meta.region()) is None:
        return None
    (start, length, repeats), exact = found
    place = Place(buffer, Region(start + shift, length, repeats))
    if exact:
        return place
    return place.part(name, f"which bytes {name} has, whose rows lie between each other")


def _parts(places: Iterable[Place], name: str) -> tuple[Place, ...]:
    cause = (
        f"where {name} lies, which the graph does not show; "
        "trace it with fake tensors of static sizes"
    )
    return tuple(place.part(name, cause) for place in places)


def _copies(places: Iterable[Place], name: str) -> list[Place]:
    cause = f"whether {name} is a copy or a view; clone it, or take a view"
    return [place.or_copy(name, cause) for place in places]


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
