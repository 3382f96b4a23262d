"""Turns the graph of a `.pt2` archive into the records that a live graph gives."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch._export.serde import schema, serialize

from schedproof.specs.errors import InputError
from schedproof.specs.fx.effects import FIRST, Parameter, Result
from schedproof.specs.fx.exported_sizes import ExportedSizes
from schedproof.specs.fx.layouts import is_plain_view
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.overrides import keeps_elements
from schedproof.specs.fx.pt2 import Archive, check_tensors
from schedproof.specs.fx.records import (
    SCALAR,
    Constant,
    Meta,
    NodeRecord,
    Ref,
    TensorMeta,
    digest,
    graph_digest,
    refs,
)

_PLAIN = {"int", "ints", "bool", "bools", "string", "strings", "int_lists"}
_NAMED = {"tensor", "custom_obj"}
#: Wrappers around one argument, and lists of them.
_UNIONS = {"sym_int", "sym_bool", "sym_float", "optional_tensor"}
_LISTS = {"tensors": "tensor", "floats": "float", "float_lists": "floats"}
_LISTS |= {"nested_tensors": "tensors"} | {f"{union}s": union for union in _UNIONS}
#: Where each overload of `to` takes its flag `copy`.
_COPY_FLAG = {"dtype": 3, "other": 3, "device": 4}
_SYMBOL = re.compile(r"Symbol\('(\w+)'")
_KEYWORD = int(schema.ArgumentKind.KEYWORD)


@dataclass(frozen=True)
class ExportedGraph:
    records: list[NodeRecord]
    sizes: ExportedSizes


def exported_graph(archive: Archive) -> ExportedGraph:
    reader = _Reader(archive, archive.module["graph"])
    try:
        return reader.program()
    except RecursionError:
        raise InputError("its graphs are nested too deeply") from None
    except InputError as error:
        raise InputError(f"{reader.place}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{reader.place} does not fit the export schema ({error!r})") from None


class _Reader:
    """The archive folds each `getitem` into its source, so they come back right below it."""

    def __init__(self, archive: Archive, graph: dict[str, Any]) -> None:
        self._place = "the graph"
        self._archive, self._graph = archive, graph
        self._tensors = graph["tensor_values"]
        self._records: dict[str, NodeRecord] = {}
        #: Each node's meta with its symbolic numbers at their hints, and those hints.
        self.hinted: dict[str, Meta] = {}
        self.hints: dict[str, int] = {}
        self._bodies: dict[str, ExportedSizes] = {}
        #: The reader of the body that is being read.
        self._inner: _Reader | None = None

    @cached_property
    def _sharers(self) -> dict[str, list[str]]:
        """For each entry, the weights that are saved in it."""
        sharers = defaultdict(list)
        for held, entry in self._archive.entries.items():
            sharers[entry].append(held)
        return sharers

    @property
    def place(self) -> str:
        return f"{self._inner.place} in the body of {self._place}" if self._inner else self._place

    def program(self) -> ExportedGraph:
        signature = self._archive.module["signature"]
        inputs = zip(self._graph["inputs"], signature["input_specs"], strict=True)
        for position, (given, spec) in enumerate(inputs):
            self._place = f"input {position}"
            self._add_input(position, _argument(given), spec)
        self._doubt_views()
        # The signature says which results are written back, and into what.
        roles = [*_packing(self._archive.module), *map(_role, signature["output_specs"])]
        return self._finished(", ".join(roles))

    def _body(self) -> ExportedGraph:
        for position, given in enumerate(map(_argument, self._graph["inputs"])):
            self._place = detail = f"input {position}"
            name = given.name if isinstance(given, Ref) else detail
            self._add_result(NodeRecord(name, "placeholder", name, detail=detail), given, None)
        return self._finished("")

    def _finished(self, roles: str) -> ExportedGraph:
        for index, node in enumerate(self._graph["nodes"]):
            self._place = f"node {index}"
            self._add_node(index, node)
        self._place = "the outputs"
        results = tuple(map(_argument, self._graph["outputs"]))
        args = results if self._graph.get("is_single_tensor_return") else (results,)
        name = "(output)" if "output" in self._records else "output"
        self._add(NodeRecord(name, "output", "output", args, detail=roles))
        self.hinted[name] = SCALAR
        records = list(self._records.values())
        return ExportedGraph(records, ExportedSizes(records, self.hinted, self.hints, self._bodies))

    def _add_body(self, given: dict[str, Any]) -> Ref:
        """The archive has a copy of a body at each use, where a live graph has a `get_attr`."""
        check_tensors(given["graph"])
        self._inner = _Reader(self._archive, given["graph"])
        inner, self._inner = self._inner._body(), None
        target = _text(given["name"])
        name = f"({target})" if target in self._tensors else target
        body = tuple(inner.records)
        record = NodeRecord(name, "get_attr", target, detail=graph_digest(body), body=body)
        if name not in self._bodies or self._records[name].detail != record.detail:
            self._add(record)
            self.hinted[name], self._bodies[name] = SCALAR, inner.sizes
        return Ref(name)

    def _add_input(self, position: int, given: Any, spec: dict[str, Any]) -> None:
        ((role, fields),) = spec.items()
        held = next((value for key, value in fields.items() if key.endswith("_name")), None)
        entry = self._archive.entries.get(held or "")
        detail = f"input {position}" + (f", {role} {held}" if held else "")
        if entry and len(self._sharers[entry]) > 1 and isinstance(given, Ref):
            offset = _size(self._tensors[given.name]["storage_offset"])
            detail += f", at {offset} in the storage of {min(self._sharers[entry])}"
        # No state dict holds a buffer that is not persistent, so it is part of the program too.
        if role == "tensor_constant" or fields.get("persistent") is False:
            detail += f", {self._constant(given, self._archive.entries[held or ''])}"
        if not isinstance(given, Ref):
            given, detail = Ref(fields["name"]), f"{detail}, fixed at {given!r}"
        trained = self._tensors.get(given.name, {}).get("requires_grad") is True
        if role == "parameter" and not trained:
            detail += ", frozen"
        record = NodeRecord(
            given.name, "placeholder", given.name, detail=detail, requires_grad=trained
        )
        # Tied weights are saved as one entry.
        self._add_result(record, given, entry)

    def _constant(self, given: Ref, entry: str) -> str:
        """An entry is a whole storage, so a tensor's slices and its transpose have the same one."""
        spelt = self._archive.digests[entry]
        meta = self._meta(given, entry, _size)
        if not isinstance(meta, TensorMeta):
            return spelt
        layout = f"{meta.dtype}{list(meta.shape)} on {meta.device}"
        if self._tensors[given.name].get("requires_grad"):
            layout += ", requires_grad"
        return f"{layout}, strides {list(meta.strides)}, at {meta.offset} in {spelt}"

    def _doubt_views(self) -> None:
        """An input that starts inside its storage is a view, and nothing says of what."""
        inputs = {n: r.meta for n, r in self._records.items() if isinstance(r.meta, TensorMeta)}
        # A weight has its entry for a storage, and any other input its own name.
        views = [name for name, meta in inputs.items() if meta.offset and meta.storage == name]
        if views:
            families = dict.fromkeys(inputs, 1) | {name: i for i, name in enumerate(views, start=2)}
            for name, family in families.items():
                self._records[name] = self._records[name]._replace(family=family)

    def _add_node(self, index: int, node: dict[str, Any]) -> None:
        args, kwargs = [], {}
        for given in node["inputs"]:
            arg = given["arg"]
            value = self._add_body(arg["as_graph"]) if "as_graph" in arg else _argument(arg)
            if given["kind"] == _KEYWORD:
                kwargs[_text(given["name"])] = value
            else:
                args.append(value)
        outputs = [_argument(output) for output in node["outputs"]]
        target = _text(node["target"])
        in_tuple = ".higher_order." in target and not node.get("is_hop_single_tensor_return")
        result = outputs[0] if len(outputs) == 1 and not in_tuple else outputs or None
        name = result.name if isinstance(result, Ref) else node.get("name") or f"node {index}"
        trace = node["metadata"].get("stack_trace")
        record = NodeRecord(
            name, "call_function", target, tuple(args), kwargs, stack_trace=trace and _text(trace)
        )
        named = (each.name for each in args if isinstance(each, Ref) and each.name in self._bodies)
        record = record._replace(bodies=tuple(self._records[name].body for name in named))
        self._add_result(record, result, self._shared_storage(record, result))

    def _add_result(self, record: NodeRecord, result: Any, storage: object) -> None:
        """`storage` is None for a result whose tensors have storages of their own."""
        self._add(record._replace(meta=self._meta(result, storage, _size)))
        self.hinted[record.name] = self._meta(result, storage, self._hint)
        for index, item in enumerate(result if isinstance(result, list) else ()):
            if isinstance(item, Ref | list):
                name = item.name if isinstance(item, Ref) else f"{record.name}[{index}]"
                args = (Ref(record.name), index)
                getitem = record._replace(
                    name=name, target="_operator.getitem", args=args, kwargs={}, bodies=()
                )
                self._add_result(getitem, item, storage)

    def _shared_storage(self, record: NodeRecord, result: Any) -> object:
        """The archive has no storages, but a view's offset is one into its source's."""
        effects = effects_of(record._replace(inputs=_inputs(record)))
        first = (effects.aliases or FIRST)[0].of(record)
        source = self.hinted.get(first.name) if isinstance(first, Ref) else None
        if not isinstance(source, TensorMeta):
            return None
        if effects.result in (Result.VIEW, Result.SAME) and not effects.wait:
            return source.storage
        if effects.result is not Result.EITHER or not keeps_elements(record):
            return None
        layout = self._meta(result, None, self._hint)
        if not isinstance(layout, TensorMeta) or not is_plain_view(source, layout):
            return None
        devices = [self._tensors[each.name].get("device") for each in (first, result)]
        copies = _asks_for_a_copy(record) or (effects.random and effects.active(record))
        return None if copies or devices[0] != devices[1] else source.storage

    def _add(self, record: NodeRecord) -> None:
        if _text(record.name) in self._records:
            raise InputError(f"two values are named {record.name!r}")
        self._records[record.name] = record._replace(inputs=_inputs(record))

    def _meta(self, value: Any, storage: Any, size: Callable[[Any], int | None]) -> Meta:
        if isinstance(value, list):
            return tuple(self._meta(item, storage, size) for item in value)
        graph = self._graph
        if not isinstance(value, Ref) or any(
            value.name in graph.get(f"sym_{kind}_values", ()) for kind in ("int", "bool", "float")
        ):
            return SCALAR
        tensor = self._tensors.get(value.name)
        if tensor is None or tensor["layout"] != schema.Layout.Strided:
            return None
        dtype = serialize.deserialize_scalar_type(tensor["dtype"])
        shape, strides = (tuple(map(size, tensor[field])) for field in ("sizes", "strides"))
        if len(shape) != len(strides):
            raise InputError(f"{value.name} has {len(shape)} sizes and {len(strides)} strides")
        name = str(dtype).removeprefix("torch.")
        offset = size(tensor["storage_offset"])
        storage, device = storage or value.name, _text(tensor["device"]["type"])
        return TensorMeta(name, dtype.itemsize, shape, strides, offset, storage, device=device)

    def _hint(self, union: dict[str, Any]) -> int | None:
        if "as_expr" not in union or not union["as_expr"].get("hint"):
            return _size(union)
        hint = _size(union["as_expr"]["hint"])
        symbol = _SYMBOL.match(_text(union["as_expr"]["expr_str"]))
        if symbol and hint is not None:
            self.hints[symbol[1]] = hint
        return hint


def _role(spec: dict[str, Any]) -> str:
    ((role, fields),) = spec.items()
    return " ".join([role, *(json.dumps(fields[key]) for key in sorted(fields) if key != "arg")])


def _packing(module: dict[str, Any]) -> list[str]:
    """The graph is flat. The tuples and dicts that its caller gives and gets are kept beside it."""
    calls = [call["signature"] for call in module["module_call_graph"] if call["fqn"] == ""]
    return [
        f"{what} packed as {digest(_text(call[spec]).encode())}"
        for call in filter(None, calls)
        for what, spec in (("inputs", "in_spec"), ("results", "out_spec"))
    ]


def _asks_for_a_copy(record: NodeRecord) -> bool:
    position = _COPY_FLAG.get(record.target.removeprefix("torch.ops.aten.to."))
    return bool(Parameter("copy", position, False).of(record))


def _inputs(record: NodeRecord) -> tuple[str, ...]:
    return tuple(dict.fromkeys(refs([record.args, dict(record.kwargs)])))


def _argument(union: dict[str, Any]) -> Any:
    ((tag, value),) = union.items()
    kind = tag.removeprefix("as_")
    if kind == "none":
        return None
    if kind in _PLAIN:
        return value
    if kind == "float":
        return float(value)
    if kind == "name" or kind in _NAMED:
        return Ref(_text(value if kind == "name" else value["name"]))
    if kind in _UNIONS:
        return _argument(value)
    if kind in _LISTS:
        return [_argument({_LISTS[kind]: item}) for item in value]
    if kind == "string_to_argument":
        return {key: _argument(item) for key, item in value.items()}
    if kind == "graph":
        body = json.dumps(_without_metadata(value["graph"]), sort_keys=True)
        return Constant(f"graph {digest(body.encode())}")
    if kind == "operator":
        return Constant(_text(value))
    if kind == "scalar_type":
        return Constant(str(serialize.deserialize_scalar_type(value)))
    if kind in ("memory_format", "layout", "device", "complex"):
        return Constant(f"{kind} {json.dumps(value, sort_keys=True)}")
    # It could hide a tensor, and with it a dependency.
    raise InputError(f"arguments of the kind {tag!r} are not supported")


def _without_metadata(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_metadata(item) for key, item in value.items() if key != "metadata"}
    return list(map(_without_metadata, value)) if isinstance(value, list) else value


def _size(union: dict[str, Any]) -> int | None:
    """A symbolic size is an expression to evaluate, so it stays unknown."""
    size = union.get("as_int")
    if size is not None and (type(size) is not int or not 0 <= size < 2**62):
        raise InputError(f"{size!r} is no size, stride or offset")
    return size


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{value!r} is no name")
    return value
