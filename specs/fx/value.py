"""The memory that a node's result may occupy, and the plain ways to make one.

| made by   | may overlap        | surely overlaps                         |
|-----------|--------------------|-----------------------------------------|
| `fresh`   | its own storage    | all of that                             |
| `parts`   | its source         | whatever holds all of its source        |
| `copies`  | its source         | only itself and its own views           |
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, Scalar, TensorMeta
from schedproof.specs.ranks.place import Place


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


NO_MEMORY = Value("", ())
#: What comes before a storage's name in the name of the buffer for its views' shapes.
SHAPE = "the shape of "


def fresh(storage: str, meta: Meta, *, many: bool = False) -> Value:
    if isinstance(meta, Scalar):
        return NO_MEMORY
    if isinstance(meta, tuple):
        return container(storage, [fresh(f"{storage}[{i}]", m) for i, m in enumerate(meta)])
    return Value(storage, (Place(storage),), meta, many=many)


def container(storage: str, items: Sequence[Value]) -> Value:
    places = tuple(dict.fromkeys(place for item in items for place in item.places))
    return Value(storage, places, many=True, items=tuple(items))


def borrowing(node: NodeRecord, places: Iterable[Place], *, many: bool) -> Value:
    """A result that may be new, or may lie in these places.

    Whatever touches it counts as touching them, which also orders all that touch it. So it needs a
    place of its own only if they have no byte.
    """
    if node.meta is SCALAR:
        return NO_MEMORY
    distinct = tuple(dict.fromkeys(places))
    if not any(place.region.length for place in distinct):
        distinct = (*distinct, Place(node.name))
    return Value(node.name, distinct, many=isinstance(node.meta, tuple) if node.meta else many)


def parts(places: Iterable[Place], name: str) -> tuple[Place, ...]:
    cause = (
        f"where {name} lies, which the graph does not show; "
        "trace it with fake tensors of static sizes"
    )
    return tuple(place.part(name, cause) for place in places)


def copies(places: Iterable[Place], name: str) -> list[Place]:
    cause = f"whether {name} is a copy or a view; clone it, or take a view"
    return [place.or_copy(name, cause) for place in places]
