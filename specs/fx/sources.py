"""What a live graph shows of the tensors that come from outside it: its inputs and attributes.

Equal storages show that two of them share memory. Different storages show that they do not only if
one trace saw both, or both are real tensors. Such tensors form a *family*, and of two families
nothing is known. `make_fx`'s default mode, for one, makes each value up from its shape alone.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from numbers import Number
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._library.fake_class_registry import FakeScriptObject
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.distributed import ProcessGroup
from torch.distributed.device_mesh import DeviceMesh
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

_REAL = "real tensors"
_NUMBERS = (int, float, bool, str, "int", "float", "bool", "str")
#: How a trace uses the attribute that stands for `torch.tensor(...)`, which nothing else holds.
_LITERAL = torch.ops.aten.lift_fresh_copy.default
_TRACERS_KEYS = frozenset({"tensor_meta", "desc", "example_value", "from_node"})
_STOCK = (torch.Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
#: A record shows all the tensors that these hold. A graph's are the `state` of its node.
_TRANSPARENT = (
    *(torch.Tensor, fx.GraphModule, NoneType, EllipsisType, Number, str, bytes, range, Enum),
    *(torch.SymInt, torch.SymFloat, torch.SymBool, torch.dtype, torch.device, torch.layout),
    *(torch.memory_format, torch.Generator, ProcessGroup, DeviceMesh),
)


class GraphSource(NamedTuple):
    #: None for a parameter or a buffer of a module that is called.
    node: fx.Node | None
    #: The plain tensors that hold its data: an attribute's own, and an input's as traced.
    tensors: Sequence[torch.Tensor]
    #: As `hides_tensors` says of its value.
    hides: bool = False


def traced_value(node: fx.Node) -> Any:
    meta = node.meta
    return meta["val"] if "val" in meta else meta.get("example_value")


def has_storage(tensor: torch.Tensor) -> bool:
    """Sparse and nested tensors have none that shows their data, nor have those inside `vmap`."""
    return tensor.layout is torch.strided and not tensor.is_nested and torch._C._has_storage(tensor)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The plain tensors that hold a value's data."""
    if isinstance(value, torch.Tensor):
        if not hasattr(value, "__tensor_flatten__") or not is_traceable_wrapper_subclass(value):
            return [value]
        value = [getattr(value, part) for part in value.__tensor_flatten__()[0]]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def hides_tensors(value: Any) -> bool:
    """Whether it is or holds a dict or another object, whose tensors no record describes.

    In a list, a sparse tensor is one too, since its values may be another item. So is a list whose
    items share memory in a way that their storages do not show.
    """
    if isinstance(value, tuple | list):
        return _shares_unseen(value) or any(
            not has_storage(item) if isinstance(item, torch.Tensor) else hides_tensors(item)
            for item in value
        )
    if isinstance(value, FakeScriptObject):
        value = value.real_obj
    return not isinstance(value, _TRANSPARENT)


def _shares_unseen(items: Sequence[Any]) -> bool:
    """A list is all of one family, and a record has one storage for each of its items."""
    tensors = tensors_in(items)
    dense = list(filter(has_storage, tensors))
    if len(tensors) > _count(items) and len(set(map(_storage, dense))) < len(dense):
        return True
    return bool(_overlapping(dense))


def requires_grad(node: fx.Node, value: Any) -> bool:
    """Whether autograd may record what is done with the node's result."""
    if isinstance(value, tuple | list):
        return any(requires_grad(node, item) for item in value)
    if not isinstance(value, torch.Tensor):
        if node.op in ("placeholder", "get_attr") and hides_tensors(value):
            return True
        return node.op == "placeholder" and _is_untraced(node)
    if node.op == "placeholder" and _has_lost_its_flag(node, value):
        return True
    # `make_fx` detaches each value, and keeps the flag beside it. AOTAutograd, which describes its
    # inputs, runs its graphs with autograd off.
    beside = None if "desc" in node.meta else node.meta.get("tensor_meta")
    return value.requires_grad or getattr(beside, "requires_grad", False) is True


def _has_lost_its_flag(node: fx.Node, value: torch.Tensor) -> bool:
    """`FakeTensorProp` detaches each value, and leaves none of the keys that a tracer does."""
    differentiable = value.is_floating_point() or value.is_complex()
    traced = not _TRACERS_KEYS.isdisjoint(node.meta)
    return isinstance(value, FakeTensor) and differentiable and not traced


@cache
def subclass_name(kind: type) -> str:
    """Empty unless the class changes what some operator, function or method does."""
    changed = {
        name
        for each in kind.__mro__
        if not any(issubclass(stock, each) for stock in _STOCK)
        for name, held in vars(each).items()
        if held is not torch._C._disabled_torch_function_impl
    }
    calls = {"__torch_function__", "__torch_dispatch__", "__getitem__", "__add__", "__mul__"}
    calls.update(name for name in dir(torch.Tensor) if not name.startswith("_"))
    return kind.__name__ if changed & calls else ""


def families(sources: Mapping[str, GraphSource], graph: fx.Graph) -> dict[str, int]:
    """Numbers the families from 1, in the order of `sources`. Empty if there is only one."""
    if len(sources) < 2:
        return {}
    family_of = _Families(sources, graph)
    keys = {name: key for name in sources if (key := family_of(name)) is not None}
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys.values()), start=1)}
    return {name: numbers[key] for name, key in keys.items()} if len(numbers) > 1 else {}


class _Families:
    def __init__(self, sources: Mapping[str, GraphSource], graph: fx.Graph) -> None:
        self._sources = sources
        dense = [t for source in sources.values() for t in source.tensors if has_storage(t)]
        self._held = {_storage(tensor) for tensor in dense}
        self._overlapping = _overlapping(dense)
        self._made_up = _loses_storages(graph)
        self._converted: Callable[[Any], set[int]] = cache(_converted_storages)

    def __call__(self, name: str) -> Hashable:
        """None if it holds no tensor that anything else could hold."""
        node, tensors, hides = self._sources[name]
        is_input = node is not None and node.op == "placeholder"
        alone = (is_input, name if node is None else node.target)
        if hides:
            return alone
        if not tensors:
            return alone if node is not None and is_input and _is_untraced(node) else None
        if not all(map(has_storage, tensors)) or _has_unseen_parts(node, tensors):
            return alone
        for tensor in tensors:
            if _storage(tensor) in self._overlapping:
                return _storage(tensor)
        if isinstance(tensors[0], FakeTensor):
            return _storage(tensors[0]) if is_input and self._made_up else tensors[0].fake_mode
        return _REAL if node is None or is_input else self._of_real_attribute(node)

    def _of_real_attribute(self, node: fx.Node) -> Hashable:
        """`torch.export` traces attributes together with the inputs, and `make_fx` does not."""
        if node.users and all(user.target is _LITERAL for user in node.users):
            return None
        traced = traced_value(node)
        if isinstance(traced, FakeTensor) and has_storage(traced):
            storage = _storage(traced)
            if storage in self._converted(traced.fake_mode) and storage not in self._held:
                return traced.fake_mode
        return _REAL


def _is_untraced(node: fx.Node) -> bool:
    return "val" not in node.meta and "example_value" not in node.meta and node.type not in _NUMBERS


def _has_unseen_parts(node: fx.Node | None, tensors: Sequence[torch.Tensor]) -> bool:
    """Of a wrapper around several tensors, a record has only the first one's storage."""
    return len(tensors) > max(1, 0 if node is None else _count(traced_value(node)))


def _count(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_count, value))
    return isinstance(value, torch.Tensor)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _converted_storages(mode: Any) -> set[int]:
    """The storages that the mode made from real ones, and so knows the sharing of."""
    return {each._cdata for each in mode.fake_tensor_converter.meta_converter.storage_memo.values()}


def _overlapping(tensors: Sequence[torch.Tensor]) -> set[int]:
    """Storages with bytes of another one, as two calls of `torch.from_numpy` on one array give."""
    spans = set()
    for tensor in tensors:
        if type(tensor) is FakeTensor or isinstance(tensor, FunctionalTensor) or tensor.is_meta:
            continue
        storage = tensor.untyped_storage()
        if storage.nbytes() and not subclass_name(type(tensor)):
            start = storage.data_ptr()
            spans.add((start, start + storage.nbytes(), storage._cdata))
    found, reach, farthest = set(), 0, 0
    for start, stop, key in sorted(spans):
        if start < reach:
            found |= {farthest, key}
        if stop > reach:
            reach, farthest = stop, key
    return found


def _loses_storages(graph: fx.Graph) -> bool:
    """It has views or writes in place, and none was traced in the storage of its argument.

    Inside a back end of `torch.compile`, a trace on real tensors has one fake mode for all its
    values, so only this gives it away.
    """
    lost = False
    for result, source in _aliasing_pairs(graph):
        if _storage(result) == _storage(source):
            return False
        lost = True
    return lost


def _aliasing_pairs(graph: fx.Graph) -> Iterator[tuple[Any, Any]]:
    for node in graph.nodes:
        if type(node.target) is OpOverload and _returns_its_first(node.target) and node.args:
            first = node.args[0]
            pair = traced_value(node), traced_value(first) if isinstance(first, fx.Node) else None
            if all(isinstance(each, FakeTensor) and has_storage(each) for each in pair):
                yield pair


@cache
def _returns_its_first(operator: Any) -> bool:
    schema = operator._schema
    if not (schema.arguments and schema.arguments[0].alias_info and len(schema.returns) == 1):
        return False
    # A composite operator such as `reshape` may copy.
    name, composite = operator.name(), "CompositeImplicitAutograd"
    return (
        bool(schema.returns[0].alias_info)
        and torch._C._dispatch_has_kernel(name)
        and not torch._C._dispatch_has_kernel_for_dispatch_key(name, composite)
    )
