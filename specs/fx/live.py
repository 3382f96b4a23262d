"""Reads a live `GraphModule` into records."""

import enum
import sys
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from schedproof.specs.errors import InputError
from schedproof.specs.fx.freed import is_freed
from schedproof.specs.fx.layers import layer_of
from schedproof.specs.fx.overreach import overreached
from schedproof.specs.fx.records import (
    SCALAR,
    Constant,
    Meta,
    NodeRecord,
    Ref,
    TensorMeta,
    digest,
    graph_digest,
)
from schedproof.specs.fx.sources import (
    GraphSource,
    families,
    has_storage,
    hides_tensors,
    requires_grad,
    subclass_name,
)

_PLAIN = frozenset({int, float, bool, str, bytes, complex, type(None), type(...), range})
_PLAIN_TENSORS = (FakeTensor, torch.Tensor, torch.nn.Parameter)
_TENSOR = (torch.Tensor, "torch.Tensor", "Tensor")
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SPELT_OUT = (torch.dtype, torch.device, torch.layout, torch.memory_format, enum.Enum, np.generic)
_TENSOR_MAKERS = ("torch.", "_operator.", "builtins.getattr")
_MODULE_PLUMBING = frozenset(vars(torch.nn.Module())) - {
    *("training", "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
}
#: Numbers a graph's storages as they come, so that equal graphs give equal records.
_Storages = dict[int, int]


def read_graph(module: fx.GraphModule, *, values: bool = True) -> list[NodeRecord]:
    """One record for each node, in the graph's order.

    `values=False` leaves attributes unhashed, for callers that compare no graphs.
    """
    return _Reader(module, values=values).records()


class _Reader:
    """Every rank's graph passes through here, so the common cases come first."""

    def __init__(self, module: fx.GraphModule, *, values: bool) -> None:
        self._module, self._values = module, values
        self._refs = {node: Ref(node.name) for node in module.graph.nodes}
        self._storages: _Storages = {}
        self._inputs = 0
        self._bodies: dict[fx.Node, tuple[NodeRecord, ...]] = {}
        #: For each graph that the module holds: its records, and its detail.
        self._held: dict[fx.GraphModule, tuple[tuple[NodeRecord, ...], str]] = {}
        #: Nodes whose results may be objects with methods of their own.
        self._foreign: set[fx.Node] = set()
        self._placeholders: dict[str, GraphSource] = {}
        self._attributes: dict[str, GraphSource] = {}

    def records(self) -> list[NodeRecord]:
        if len(set(self._refs.values())) < len(self._refs):
            twice, _ = Counter(node.name for node in self._refs).most_common(1)[0]
            raise InputError(f"two nodes of the graph are named {twice!r}")
        records = list(map(self._record, self._refs))
        if self._values and (parts := self._parts_of_storages()):
            reached = parts.keys() & overreached(records)
            records = [_with_storage(r, parts[r.name]) if r.name in reached else r for r in records]
        sources = self._placeholders | dict(sorted(self._attributes.items()))
        if numbers := families(sources, self._module.graph):
            return [_in_family(record, numbers) for record in records]
        return records

    def _parts_of_storages(self) -> dict[str, list[torch.Tensor]]:
        """By attribute, its real tensors that leave out some of their storage."""
        return {
            name: parts
            for name, source in self._attributes.items()
            if (parts := list(filter(_is_a_part, source.tensors)))
        }

    def _record(self, node: fx.Node) -> NodeRecord:
        kind, target, meta, kwargs = node.op, node.target, node.meta, node.kwargs
        value = meta["val"] if "val" in meta else meta.get("example_value")
        if kind == "get_attr":
            value = attribute(self._module, node)
        record = NodeRecord(
            node.name,
            kind,
            _target_name(target),
            tuple(self._each(node.args)),
            self._plain(kwargs) if kwargs else {},
            tuple([ref.name for ref in self._each(node._input_nodes)]),
            None if value is None else _meta(value, self._storages),
            "",
            meta.get("stack_trace"),
        )
        if type(target) is not OpOverload:
            record = self._completed(node, record)
            if kind != "output" and requires_grad(node, value):
                record = record._replace(requires_grad=True)
            if kind in ("placeholder", "get_attr"):
                sources = self._placeholders if kind == "placeholder" else self._attributes
                source = GraphSource(node, tensors_in(value), hides_tensors(value))
                sources[node.name] = source
                if source.hides:  # It counts as one storage, since its parts may share memory.
                    record = record._replace(meta=None, state=self._contents(record, value))
        if record.meta is None and _is_foreign(node, record, value, self._foreign):
            self._foreign.add(node)
        elif record.meta is None and (isinstance(value, torch.Tensor) or node.type in _TENSOR):
            record = record._replace(is_tensor=True)
        return record

    def _contents(self, holder: NodeRecord, value: Any) -> tuple[NodeRecord, ...]:
        """An attribute's tensors, so that a change in what they share with others shows."""
        if holder.kind != "get_attr":
            return ()
        if isinstance(value, torch.nn.Module):
            return _state(_tensors_of(value, holder.target), self._storages)
        numbered = enumerate(tensors_in(value))
        return _state({f"tensor {i} of {holder.target}": t for i, t in numbered}, self._storages)

    def _completed(self, node: fx.Node, record: NodeRecord) -> NodeRecord:
        """With the fields that only some kinds of node have."""
        if node.op == "placeholder":
            self._inputs += 1
            return record._replace(detail=f"input {self._inputs - 1}")
        if node.op in ("get_attr", "call_module"):
            held = attribute(self._module, node)
            if isinstance(held, fx.GraphModule):
                body, detail = self._body(held)
                record = record._replace(body=body, detail=detail)
                if node.op == "get_attr":
                    self._bodies[node] = body
            elif self._values:
                record = record._replace(detail=_spelling(held))
            if record.body or (node.op == "call_module" and isinstance(held, torch.nn.Module)):
                tensors = _tensors_of(held, record.target)
                self._attributes |= {
                    p: GraphSource(None, tensors_in(t)) for p, t in tensors.items()
                }
                state = _state(tensors, self._storages)
                layer = None if record.body else layer_of(held, record.target)
                return record._replace(state=state, layer=layer)
        elif node.op == "call_method":
            receiver = next(iter(node.all_input_nodes), None)
            return record._replace(foreign=receiver in self._foreign)
        elif isinstance(node.target, HigherOrderOperator):
            given = [self._bodies.get(each) for each in node.args if isinstance(each, fx.Node)]
            return record._replace(bodies=tuple(body for body in given if body is not None))
        return record

    def _body(self, held: fx.GraphModule) -> tuple[tuple[NodeRecord, ...], str]:
        if held not in self._held:
            body = tuple(read_graph(held, values=self._values))
            self._held[held] = body, graph_digest(body) if self._values else ""
        return self._held[held]

    def _each(self, values: Iterable[Any]) -> list[Any]:
        refs = self._refs
        return [
            value
            if (kind := type(value)) in _PLAIN
            else (kind is fx.Node and refs.get(value)) or self._plain(value)
            for value in values
        ]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return self._each(value)
        if isinstance(value, tuple):
            return tuple(self._each(value))
        if isinstance(value, fx.Node):
            return self._refs.get(value) or Ref(f"{value.name} (not in the graph)")
        if isinstance(value, dict):
            return dict(zip(value, self._each(value.values()), strict=True))
        if isinstance(value, slice):
            return slice(*self._each((value.start, value.stop, value.step)))
        return Constant(_spelling(value))


def _target_name(target: Any) -> str:
    if type(target) is OpOverload:
        return _operator_name(target)
    return target if isinstance(target, str) else function_name(target)


def _is_foreign(node: fx.Node, record: NodeRecord, value: Any, foreign: set[fx.Node]) -> bool:
    """An input with neither a traced value nor an annotation is taken to be a tensor."""
    if value is not None:
        return not isinstance(value, torch.Tensor) and record.meta is None
    if node.op == "placeholder":
        return node.type not in (None, *_TENSOR)
    if node.op == "call_module":
        return record.layer is None
    if node.op == "call_function" and not record.target.startswith(_TENSOR_MAKERS):
        return True
    if record.target == "builtins.getattr" and node.args[1] not in dir(torch.Tensor):
        return True
    return next(iter(node.all_input_nodes), None) in foreign


def _in_family(record: NodeRecord, numbers: dict[str, int]) -> NodeRecord:
    if record.state:
        record = record._replace(state=tuple(_in_family(held, numbers) for held in record.state))
    return record._replace(family=numbers[record.name]) if record.name in numbers else record


def _is_a_part(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not has_storage(tensor):
        return False
    whole = tensor.is_contiguous() and tensor.nbytes >= tensor.untyped_storage().nbytes()
    return not (whole or tensor.is_meta or is_freed(tensor))


def _with_storage(record: NodeRecord, tensors: list[torch.Tensor]) -> NodeRecord:
    with _disable_current_modes():
        wholes = [t.new_empty(0, dtype=torch.uint8).set_(t.untyped_storage()) for t in tensors]
    places = [
        f"at {part.storage_offset()} in {_tensor_spelling(whole)}"
        for part, whole in zip(tensors, wholes, strict=True)
    ]
    return record._replace(detail=", ".join([record.detail, *places]))


def _tensors_of(module: torch.nn.Module, path: str) -> dict[str, torch.Tensor | None]:
    """None for one that a lazy module has yet to make. A graph has those that its nodes name."""
    if isinstance(module, fx.GraphModule):
        found: dict[str, torch.Tensor | None] = {}
        for node in module.graph.nodes:
            held = attribute(module, node) if node.op in ("get_attr", "call_module") else None
            if isinstance(held, torch.nn.Module):
                found |= _tensors_of(held, f"{path}.{node.target}")
            elif isinstance(held, torch.Tensor):
                found[f"{path}.{node.target}"] = held
        return {name: found[name] for name in sorted(found)}
    parameters = module.named_parameters(path, remove_duplicate=False)
    buffers = module.named_buffers(path, remove_duplicate=False)
    return {name: None if is_lazy(tensor) else tensor for name, tensor in (*parameters, *buffers)}


def _state(tensors: dict[str, torch.Tensor | None], storages: _Storages) -> tuple[NodeRecord, ...]:
    return tuple(
        NodeRecord(
            name,
            "get_attr",
            name,
            meta=None if tensor is None else _meta(tensor, storages),
            requires_grad=tensor is None or tensor.requires_grad,
        )
        for name, tensor in tensors.items()
    )


def attribute(module: torch.nn.Module, node: fx.Node) -> Any:
    """What a `get_attr` or `call_module` node names."""
    try:
        return reduce(getattr, str(node.target).split("."), module)
    except AttributeError:
        raise InputError(f"node {node.name}: the module has no {node.target!r}") from None


def _meta(value: Any, storages: _Storages) -> Meta:
    if isinstance(value, torch.Tensor):
        return _tensor_meta(value, storages)
    if isinstance(value, tuple | list):
        return tuple([_meta(item, storages) for item in value])
    return SCALAR if type(value) in _PLAIN or isinstance(value, _SYMBOLIC) else None


def _tensor_meta(tensor: torch.Tensor, storages: _Storages) -> TensorMeta | None:
    if not has_storage(tensor):
        return None
    # A wrapper such as DTensor lies somewhere in the storage of the tensor that it wraps.
    plain: torch.Tensor | None = tensor
    subclass = ""
    if type(tensor) not in _PLAIN_TENSORS:
        plain = next(filter(has_storage, tensors_in(tensor)), None)
        subclass = subclass_name(type(tensor))
    offset = tensor.storage_offset() if plain is tensor else None
    address = None if plain is None else plain.untyped_storage()._cdata
    return TensorMeta(
        *_element(tensor.dtype),
        _static(tuple(tensor.shape)),
        _static(tensor.stride()),
        offset if type(offset) is int else None,
        None if address is None else storages.setdefault(address, len(storages)),
        subclass,
        (tensor.fake_device if type(tensor) is FakeTensor else tensor.device).type,
    )


def _static(numbers: tuple[Any, ...]) -> tuple[int | None, ...]:
    for number in numbers:
        if type(number) is not int:
            return tuple([each if type(each) is int else None for each in numbers])
    return numbers


@cache
def _element(dtype: torch.dtype) -> tuple[str, int]:
    return str(dtype).removeprefix("torch."), dtype.itemsize


def function_name(function: Any) -> str:
    if isinstance(function, OpOverload | OpOverloadPacket):
        return _operator_name(function)
    if isinstance(function, HigherOrderOperator):
        return f"torch.ops.higher_order.{function.name()}"
    home, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if getattr(sys.modules.get(home or ""), name, None) is function:
        return f"{home}.{name}"
    if name and getattr(torch.Tensor, name, None) is function:
        return f"torch.Tensor.{name}"
    # Two lambdas or closures may share a name, and differ.
    return f"{name or type(function).__name__} at {id(function):#x}"


@lru_cache(maxsize=4096)
def _operator_name(operator: Any) -> str:
    return f"torch.ops.{operator}"


def _spelling(value: Any) -> str:
    """A text that differs for different values. What cannot be read is known by its identity."""
    if type(value) in _PLAIN or isinstance(value, _SPELT_OUT + _SYMBOLIC):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return _tensor_spelling(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {digest(value.tobytes())}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_spelling, value))}]"
    if isinstance(value, dict):
        return _spelling(list(value.items()))
    if isinstance(value, fx.GraphModule):
        return graph_digest(read_graph(value))
    if isinstance(value, torch.nn.Module):
        state = {key: item for key, item in vars(value).items() if key not in _MODULE_PLUMBING}
        return f"{function_name(type(value))} {digest(_spelling(state).encode())}"
    return function_name(value)


def _tensor_spelling(tensor: torch.Tensor) -> str:
    layout = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)} on {tensor.device}"
    if tensor.requires_grad:
        layout += ", requires_grad"
    if subclass := subclass_name(type(tensor)):
        layout = f"{subclass} {layout}"
    if is_traceable_wrapper_subclass(tensor):
        parts, context = tensor.__tensor_flatten__()
        return f"{layout} {context} {_spelling([getattr(tensor, part) for part in parts])}"
    if is_fake(tensor) or tensor.is_meta:
        return layout
    if is_freed(tensor):
        return f"{layout}, freed"
    with _disable_current_modes():
        dense = tensor.detach().cpu()
        dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
        # A contiguous tensor is hashed where it lies.
        flat = dense.resolve_conj().resolve_neg().contiguous()
        flat = flat.as_strided([flat.numel()], [1])
        strides = list(dense.stride())
        return f"{layout}, strides {strides}, {digest(flat.view(torch.uint8).numpy().data)}"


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
