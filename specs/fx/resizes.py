"""What a node does to the size of a storage that exists already."""

from collections.abc import Callable
from typing import NamedTuple

from schedproof.specs.fx.declared import declared
from schedproof.specs.fx.effects import Effects, Parameter
from schedproof.specs.fx.overrides import Rule, calls, override
from schedproof.specs.fx.records import NodeRecord, refs

#: These give a tensor another storage, or hand its storage to Python.
_SWAPS = frozenset({"set_", "set_data", "untyped_storage"})
#: HyperParallel's function has no such parameter, and frees the storage.
_NEW_SIZE = Parameter("new_size", 1, 0)


class Resize(NamedTuple):
    #: The nodes whose storages it concerns.
    arguments: tuple[str, ...]
    #: In bytes. None if the graph does not say.
    size: int | None = None
    #: Even with no `size`, it is taken to grow none.
    shrinks: bool = False


def resize_by(
    node: NodeRecord, effects: Effects, weight: Callable[[str], int | None]
) -> Resize | None:
    """`weight` gives the bytes of the elements of a node's result."""
    if effects.opaque:
        return Resize(node.inputs) if calls(node, _SWAPS) else None
    if not effects.reshapes or node.bodies:  # A body is looked at on its own.
        return None
    arguments = tuple(refs([parameter.of(node) for parameter in effects.reshapes]))
    if declared(node.target):
        return Resize(arguments, shrinks=True)
    if override(node.target) is Rule.FREE:
        size = _NEW_SIZE.of(node)
        return Resize(arguments, size if type(size) is int and size >= 0 else None, size == 0)
    # `resize_` and `out=` keep the storage, unless the result has outgrown it.
    now, before = weight(node.name), [weight(name) for name in arguments]
    return None if now is not None and now <= sum(filter(None, before)) else Resize(arguments)
