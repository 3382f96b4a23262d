"""The layout of a view, where the trace does not give it.

`make_fx`'s default mode gives each traced value a storage of its own, and a symbolic size hides
where a view ends. PyTorch's own kernel then works the layout out from the view's arguments, on a
tensor that has no data.
"""

from functools import lru_cache
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import _disable_current_modes

from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.records import Meta, NodeRecord, Scalar, TensorMeta
from schedproof.specs.fx.schemas import only_in_torchscript, overloads_of

_SLICE, _SELECT = "torch.ops.aten.slice.Tensor", "torch.ops.aten.select.int"
_OTHERS = (
    "alias.default detach.default diagonal.default expand.default narrow.default permute.default "
    "squeeze.default squeeze.dim squeeze.dims t.default transpose.int unfold.default "
    "unsqueeze.default view.default _unsafe_view.default"
)
_SPLITS = "chunk.default split.Tensor split_with_sizes.default unbind.int"
_ONE_VIEW = {_SLICE, _SELECT, *(f"torch.ops.aten.{name}" for name in _OTHERS.split())}
_MANY_VIEWS = {f"torch.ops.aten.{name}" for name in _SPLITS.split()}
_GETITEM = "_operator.getitem"
_METHODS = {"select", *(name.partition(".")[0] for name in f"{_OTHERS} {_SPLITS}".split())}
_METHODS -= {"alias", "_unsafe_view"}
_BOUNDS = {int, type(None)}
#: A symbolic size is taken to reach this many elements into its storage, which none does.
_FAR = 2**52
_STORAGE_BYTES = 2**60
#: One number in a small archive can ask for billions of views. Their layouts are left unknown.
_MOST_PIECES = 100_000

_Layout = tuple[tuple[int, ...], tuple[int, ...], int]


def may_change_shape(node: NodeRecord, effects: Effects) -> bool:
    """Whether its result's shape may depend on more than its arguments' shapes."""
    if effects.reshapes or node.unsettled:
        return True
    if not node.kind.startswith("call") or effects.wait or effects.launch is not None:
        return False
    return not _takes_an_item(node) and not has_settled_shapes(node.target)


def _takes_an_item(node: NodeRecord) -> bool:
    return node.target == "_operator.getitem" and type(node.args[1]) is int


@lru_cache(maxsize=4096)
def has_settled_shapes(target: str) -> bool:
    """Only PyTorch's tags say so. A composite operator, such as `where(mask)`, may lack them."""
    if not target.startswith("torch.ops.aten."):
        return False
    overloads = overloads_of(target, ())
    return bool(overloads) and all(map(_is_settled, overloads))


def _is_settled(operator: Any) -> bool:
    if (
        torch.Tag.dynamic_output_shape in operator.tags
        or torch.Tag.data_dependent_output in operator.tags
    ):
        return False
    if only_in_torchscript(operator):
        return False
    composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return bool(operator.is_view or not composite)


def derived_view(node: NodeRecord, source: TensorMeta) -> Meta:
    """The layout of the node's result in the storage of `source`, or None if that is not sure."""
    if node.meta is None:
        return _derived(node, source) if node.target in _ONE_VIEW else None
    traced = node.meta if isinstance(node.meta, tuple) else (node.meta,)
    apart = [
        each for each in traced if isinstance(each, TensorMeta) and each.storage != source.storage
    ]
    if node.target not in _ONE_VIEW | _MANY_VIEWS or not apart:
        return None
    view = _derived(node, source)
    # A traced shape that differs shows that one of the two metas is stale.
    return view if _shapes(view) == _shapes(node.meta) else None


def is_stale(node: NodeRecord, source: TensorMeta) -> bool:
    """Whether the node's arguments put its result elsewhere in `source` than its meta does."""
    view = _derived(node, source)
    return view is not None and view != node.meta and _elements(view) != _elements(node.meta)


def _elements(meta: Meta) -> object:
    """All of a layout that decides where its elements lie."""
    if not isinstance(meta, TensorMeta):
        return list(map(_elements, meta)) if isinstance(meta, tuple) else None
    if 0 in meta.shape:
        return meta.shape
    axes = zip(meta.shape, meta.strides, strict=True)
    return meta.offset, [(size, stride if size != 1 else 0) for size, stride in axes]


def outermost_view(node: NodeRecord, source: TensorMeta) -> TensorMeta | None:
    """A layout that holds the node's result, whatever the symbolic sizes of `source` are."""
    # An index that counts from the end moves with the size.
    from_start = all(
        index is None or (type(index) is int and index >= 0) for index in node.args[2:]
    )
    if node.target not in (_SLICE, _SELECT) or not from_start or source.shape.count(None) != 1:
        return None
    axis = source.shape.index(None)
    stride = source.strides[axis]
    if not stride:
        return None
    shape = (*source.shape[:axis], _FAR // stride, *source.shape[axis + 1 :])
    view = _derived(node, replace(source, shape=shape))
    assert not isinstance(view, tuple | Scalar)
    return view


def is_plain_view(source: TensorMeta, result: TensorMeta) -> bool:
    """Whether `result` is laid out as `source.view(result.shape)` would be."""
    if (source.dtype, source.offset) != (result.dtype, result.offset):
        return False
    view = _run("view.default", source.shape, source.strides, source.offset, (result.shape,))
    if not isinstance(view, tuple):
        return False
    axes = zip(result.shape, result.strides, view[1], strict=True)
    return all(size == 1 or ours == theirs for size, ours, theirs in axes)


def _derived(node: NodeRecord, source: TensorMeta) -> Meta:
    if (target := _callee(node.kind, node.target)) is None or not node.args:
        return None
    given = (*node.args[1:], *node.kwargs.values())
    if target == _GETITEM:
        index = given[0] if isinstance(given[0], tuple) else given
        arguments = tuple((i.start, i.stop, i.step) if type(i) is slice else i for i in index)
    else:
        arguments = tuple([tuple(each) if isinstance(each, list) else each for each in given])
    if not all(map(_is_index, arguments)):
        return None

    def meta(layout: _Layout) -> TensorMeta:
        return replace(source, shape=layout[0], strides=layout[1], offset=layout[2])

    found = _run(target, source.shape, source.strides, source.offset, arguments, tuple(node.kwargs))
    if isinstance(found, list):
        return tuple(map(meta, found))
    return found and meta(found)


@lru_cache(maxsize=4096)
def _callee(kind: str, target: str) -> str | None:
    """The operator, or the name of the method, that takes this view. None if it is not listed."""
    if target in _ONE_VIEW or target in _MANY_VIEWS or target == _GETITEM:
        return target
    home, _, name = target.rpartition(".")
    stock = kind == "call_method" or home in ("torch", "torch.Tensor", "torch.functional")
    return name if stock and name in _METHODS else None


def _is_index(argument: Any) -> bool:
    if isinstance(argument, tuple):
        return _BOUNDS.issuperset(map(type, argument))
    return argument is None or argument is ... or type(argument) is int


@lru_cache(maxsize=4096)
def _run(
    target: str,
    shape: Any,
    strides: Any,
    offset: Any,
    arguments: tuple[Any, ...],
    keywords: tuple[str, ...] = (),
) -> _Layout | list[_Layout] | None:
    """`keywords` name the last of the `arguments`. In an index, a tuple stands for a slice."""
    if None in (*shape, *strides, offset):
        return None
    if target == _GETITEM:
        target = "__getitem__"
        arguments = (tuple(slice(*each) if type(each) is tuple else each for each in arguments),)
    *packet, name = target.split(".")[-2:]
    operator = getattr(getattr(torch.ops.aten, *packet) if packet else torch.Tensor, name)
    positional = arguments[: len(arguments) - len(keywords)]
    named = dict(zip(keywords, arguments[len(positional) :], strict=True))
    with _disable_current_modes():
        try:
            if _pieces(packet[0] if packet else name, shape, positional, named) > _MOST_PIECES:
                return None
            storage = torch.empty(_STORAGE_BYTES, dtype=torch.uint8, device="meta")
            view = operator(storage.as_strided(shape, strides, offset), *positional, **named)
        except (RuntimeError, IndexError, TypeError, ValueError):  # The call would fail too.
            return None
    return [_layout(each) for each in view] if isinstance(view, list | tuple) else _layout(view)


def _pieces(name: str, shape: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """At most how many views a call makes, if a single number decides that."""
    if name == "unbind":
        return shape[named.get("dim", positional[0] if positional else 0)]
    if name not in ("chunk", "split"):
        return 1
    first, *_ = *positional, *(value for key, value in named.items() if key != "dim")
    if name == "chunk":
        return first
    size = shape[named.get("dim", positional[1] if positional[1:] else 0)]
    return -(-size // first) if type(first) is int and first else 1


def _layout(view: torch.Tensor) -> _Layout:
    return tuple(view.shape), view.stride(), int(view.storage_offset())


def _shapes(meta: Meta) -> object:
    if isinstance(meta, TensorMeta):
        return meta.shape
    return list(map(_shapes, meta)) if isinstance(meta, tuple) else None
