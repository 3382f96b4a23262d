"""Where a view lies in its source: as traced, else as its arguments say, else anywhere in it."""

from dataclasses import replace
from typing import Any

from schedproof.specs.fx.layouts import derived_view, is_stale, outermost_view
from schedproof.specs.fx.overrides import keeps_elements
from schedproof.specs.fx.records import Meta, NodeRecord, TensorMeta
from schedproof.specs.fx.value import Value, container, parts
from schedproof.specs.ranks.place import Place, Widening
from schedproof.specs.ranks.region import Region


def view(node: NodeRecord, source: Value, *, settled: bool, many: bool = False) -> Value:
    """`settled` says that the source has its traced shape in every run."""
    # Where a view lies may depend on another node's result, and the trace shows only one.
    if source.layout is None or len(node.inputs) > 1:
        return _unplaced(node, node.name, source, node.meta, many=many)
    if _lies_in(node.meta, source.layout):
        if is_stale(node, source.layout):
            doubt = doubted(source, node.name, "its arguments and its meta['val'] disagree")
            return _unplaced(node, node.name, doubt, node.meta, many=many)
        return _placed(node.name, source, node.meta)
    if settled and (outermost := outermost_view(node, source.layout)):
        return _bounded(node, source, outermost)
    if settled and (derived := derived_view(node, source.layout)):
        return _placed(node.name, source, derived)
    return _unplaced(node, node.name, source, node.meta, many=many)


def restrided(node: NodeRecord, source: Value) -> Value:
    """It has the bytes that the trace shows, and with other real strides it may have any others."""
    cause = past_view(node)
    places = [place.elsewhere(node.name, cause) for place in source.places]
    if source.layout and len(node.inputs) == 1 and _lies_in(node.meta, source.layout):
        places = [place.or_beyond(cause) for place in _placed(node.name, source, node.meta).places]
    return Value(source.storage, tuple(places), None, source.launched)


def past_view(node: NodeRecord) -> str:
    """Why the node is taken to reach its argument's whole storage."""
    return f"which bytes {node.name} reaches, since {node.operator} may leave its view"


def is_basic_index(index: Any) -> bool:
    """Whether `tensor[index]` is a view, and always the same one."""
    for axis in index if isinstance(index, tuple) else (index,):
        numbers = (axis.start, axis.stop, axis.step) if isinstance(axis, slice) else (axis,)
        if not all(each is None or each is ... or type(each) is int for each in numbers):
            return False
    return True


def located(name: str, buffer: str, layout: TensorMeta, *, shift: int = 0) -> Place | None:
    """None if the layout has a symbolic number."""
    if (found := layout.region()) is None:
        return None
    (start, length, repeats), exact = found
    place = Place(buffer, Region(start + shift, length, repeats))
    if exact:
        return place
    return place.part(name, f"which bytes {name} has, whose rows lie between each other")


def _placed(name: str, source: Value, meta: Meta) -> Value:
    if isinstance(meta, tuple):
        items = [_placed(f"{name}[{index}]", source, item) for index, item in enumerate(meta)]
        return container(source.storage, items)
    assert isinstance(meta, TensorMeta) and source.layout and source.layout.offset is not None
    # A source's place starts at its first element, wherever the trace has that.
    [(buffer, region, _)] = source.places
    shift = region.start - source.layout.offset * source.layout.itemsize
    place = located(name, buffer, meta, shift=shift)
    assert place is not None
    return Value(source.storage, (place,), meta, source.launched)


def _bounded(node: NodeRecord, source: Value, outermost: TensorMeta) -> Value:
    """A view with a symbolic size. It starts where `outermost` does, and may end sooner."""
    [part], [bound] = parts(source.places, node.name), _placed(node.name, source, outermost).places
    meta, start = node.meta, (outermost.offset, outermost.strides)
    layout = meta if isinstance(meta, TensorMeta) and (meta.offset, meta.strides) == start else None
    return Value(source.storage, (part._replace(region=bound.region),), layout, source.launched)


def doubted(source: Value, name: str, fault: str) -> Value:
    """The same memory, in which no view can be located since the node's traced value is stale."""
    cause = f"the layout of {name}, since {fault}; refresh the metas with FakeTensorProp"
    places = [p._replace(widening=p.widening or Widening(cause, p.lineage)) for p in source.places]
    return replace(source, places=tuple(places), layout=None)


def _unplaced(node: NodeRecord, name: str, source: Value, meta: Meta, *, many: bool) -> Value:
    if isinstance(meta, tuple):
        names = (f"{name}[{index}]" for index in range(len(meta)))
        items = [_unplaced(node, each, source, None, many=False) for each in names]
        return container(source.storage, items)
    places = source.places if keeps_elements(node) else parts(source.places, name)
    return Value(source.storage, places, None, source.launched, many)


def _lies_in(meta: Meta, source: TensorMeta) -> bool:
    """Whether the two layouts say where a view is, counting from its source."""
    if isinstance(meta, tuple):
        return all(_lies_in(item, source) for item in meta)
    return (
        isinstance(meta, TensorMeta)
        and meta.storage == source.storage is not None
        and meta.offset is not None
        and source.offset is not None
        and meta.offset * meta.itemsize >= source.offset * source.itemsize
        and None not in meta.shape
        and None not in meta.strides
    )
