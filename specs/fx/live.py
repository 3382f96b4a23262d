"""Reads a live `GraphModule` into records."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from schedproof.specs.errors import InputError
from schedproof.specs.fx.attributes import attribute, tensors_of
from schedproof.specs.fx.control_deps import unwrapped
from schedproof.specs.fx.freed import is_freed
from schedproof.specs.fx.layers import layer_of
from schedproof.specs.fx.metas import PLAIN, StorageNumbers, meta_of, state_of
from schedproof.specs.fx.overreach import overreached
from schedproof.specs.fx.records import (
    Constant,
    NodeRecord,
    Ref,
    graph_digest,
)
from schedproof.specs.fx.sources import (
    GraphSource,
    families,
    has_storage,
    hides_tensors,
    requires_grad,
    tensors_in,
)
from schedproof.specs.fx.spelling import packing, spelling, target_name

_TENSOR = (torch.Tensor, "torch.Tensor", "Tensor")
_TENSOR_MAKERS = ("torch.", "_operator.", "builtins.getattr")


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
        self._storages: StorageNumbers = {}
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
        records = unwrapped(list(map(self._record, self._refs)))
        if self._values and (parts := self._parts_of_storages()):
            reached = parts.keys() & overreached(records)
            records = [_with_storage(r, parts[r.name]) if r.name in reached else r for r in records]
        sources = self._placeholders | dict(sorted(self._attributes.items()))
        if self._values and (strays := _strays(sources, self._refs)):
            records = [r._replace(strays=True) if r.name in strays else r for r in records]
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
            target_name(target),
            tuple(self._each(node.args)),
            self._plain(kwargs) if kwargs else {},
            tuple([ref.name for ref in self._each(node._input_nodes)]),
            None if value is None else meta_of(value, self._storages),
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
            return state_of(tensors_of(value, holder.target), self._storages)
        numbered = enumerate(tensors_in(value))
        return state_of({f"tensor {i} of {holder.target}": t for i, t in numbered}, self._storages)

    def _completed(self, node: fx.Node, record: NodeRecord) -> NodeRecord:
        """With the fields that only some kinds of node have."""
        if node.op == "placeholder":
            self._inputs += 1
            return record._replace(detail=f"input {self._inputs - 1}")
        if node.op == "output":
            return record._replace(detail=packing(self._module.graph))
        if node.op in ("get_attr", "call_module"):
            held = attribute(self._module, node)
            if isinstance(held, fx.GraphModule):
                body, detail = self._body(held)
                record = record._replace(body=body, detail=detail)
                if node.op == "get_attr":
                    self._bodies[node] = body
            elif self._values:
                record = record._replace(detail=spelling(held, read_graph))
            if record.body or (node.op == "call_module" and isinstance(held, torch.nn.Module)):
                tensors = tensors_of(held, record.target)
                self._attributes |= {
                    p: GraphSource(None, tensors_in(t)) for p, t in tensors.items()
                }
                state = state_of(tensors, self._storages)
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
            if (kind := type(value)) in PLAIN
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
        return Constant(spelling(value, read_graph))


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


def _strays(sources: dict[str, GraphSource], nodes: Iterable[fx.Node]) -> set[str]:
    """A record has no device's index, so that ranks on different ones can be alike."""
    held = [(name, t.device) for name, source in sources.items() for t in source.tensors]
    if not (held := [(name, device) for name, device in held if device.index is not None]):
        return set()
    asked = [(node.name, node.kwargs.get("device")) for node in nodes if node.kwargs]
    held += [(name, torch.device(d)) for name, d in asked if isinstance(d, torch.device | str)]
    return {name for name, device in held if device.index is not None and device != held[0][1]}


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
        f"at {part.storage_offset()} in {spelling(whole, read_graph)}"
        for part, whole in zip(tensors, wholes, strict=True)
    ]
    return record._replace(detail=", ".join([record.detail, *places]))
