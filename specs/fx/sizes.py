"""The value of each node of a live graph, for its size: as traced, or else propagated."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

from schedproof.specs.fx import shards
from schedproof.specs.fx.attributes import attribute
from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.memory import Storage
from schedproof.specs.fx.rng_calls import SAVES, InnerCall, inner_call
from schedproof.specs.fx.sources import tensors_in
from schedproof.specs.fx.stale import LIBRARIES, live_disagreement
from schedproof.specs.fx.stand_ins import StandIn, call, faking
from schedproof.specs.text.prose import listed

#: For a symbol with no hint, unless its known range excludes it.
DEFAULT_SIZE = 1024
#: The value of a node that was neither traced nor could be propagated.
UNKNOWN: Any = type("Unknown", (), {})()
#: Likewise, if it is sure to be no tensor. A trace keeps no value for `.item()`.
_NUMBER = object()


class Sizes:
    remedy = "set meta['val']"

    def __init__(self, module: fx.GraphModule, footprints: Sequence[Footprint]) -> None:
        self._module, self._footprints = module, footprints
        self.nodes: list[fx.Node] = list(module.graph.nodes)
        #: The number that stood in for each symbol.
        self.hinted: dict[str, int] = {}
        self.defaulted: dict[str, int] = {}
        self._bodies: dict[fx.GraphModule, Sizes] = {}
        self._find_values(sharded=True)
        # An older FSDP pass does not say how large the whole is, so a refreshed shard looks whole.
        if self._shards and self.contradiction():
            self._find_values(sharded=False)
            if self.contradiction():
                self._find_values(sharded=True)

    def _find_values(self, *, sharded: bool) -> None:
        self.values: dict[fx.Node, Any] = {}
        #: Unused calls with no traced value, which are taken to return nothing.
        self.statements: list[str] = []
        #: For each stand-in's storage: the stand-in, kept alive, and the tensor that it stands for.
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        #: The shards that stand in for inputs, by the storage of the whole.
        self._shards: dict[int, torch.Tensor] = {}
        #: The nodes whose values are not the traced ones.
        self._derived: set[fx.Node] = set()
        for node, footprint in zip(self.nodes, self._footprints, strict=True):
            meta = node.meta
            traced = meta["val"] if "val" in meta else meta.get("example_value", UNKNOWN)
            if node.op == "output":
                value = None
            elif node.op == "placeholder":
                value = self._shard(node, traced) if sharded else traced
            elif node.op == "get_attr":
                value = self._attribute(node, traced)
            elif traced is UNKNOWN or (traced is None and _returns(node) == ["Tensor"]):
                value = self._propagated(node, footprint)
            elif footprint.effects.result is Result.EITHER:
                value = self._retraced(node, footprint, traced)
            else:
                value = traced
            if value is not traced:
                self._derived.add(node)
            self.values[node] = value
        self._by_name = {node.name: node for node in self.nodes}

    def of(self, node: str) -> list[Storage] | tuple[list[Storage], ...] | None:
        value = self.values[self._by_name[node]]
        if value is UNKNOWN:
            return None
        if isinstance(value, tuple | list):
            return tuple(list(map(self._storage, tensors_in(item))) for item in value)
        return list(map(self._storage, tensors_in(value)))

    def inside(self, node: str, footprints: Sequence[Footprint]) -> "Sizes":
        held = attribute(self._module, self._by_name[node])
        if held not in self._bodies:
            own = {footprint.node.name: footprint for footprint in footprints}
            self._bodies[held] = Sizes(held, [own[each.name] for each in held.graph.nodes])
        return self._bodies[held]

    def contradiction(self) -> str:
        for node, footprint in zip(self.nodes, self._footprints, strict=True):
            if node.op not in ("call_function", "call_method") or node in self._derived:
                continue
            if fault := live_disagreement(node, footprint.node, footprint.effects, self.values):
                return (
                    f"the meta['val'] of {node.name} or of an input of it is stale: {fault}. "
                    "Refresh it, as FakeTensorProp does"
                )
        return ""

    def assumptions(self) -> Iterator[str]:
        for numbers, source in (
            (self.hinted, "their hints"),
            (self.defaulted, "a default, since they have no hint"),
        ):
            if numbers:
                values = ", ".join(f"{name} = {numbers[name]:,}" for name in sorted(numbers))
                yield f"symbolic sizes take {source}: {values}"
        if self.statements:
            yield f"unused calls with no meta['val'] allocate nothing: {listed(self.statements)}"
        if self._shards:
            yield shards.ASSUMPTION
        for body in self._bodies.values():
            yield from body.assumptions()

    def number(self, size: Any) -> Any:
        """`size` itself, or what a symbolic one is taken to be."""
        if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
            return size
        expression, shapes = size.node.expr, size.node.shape_env
        numbers = {}
        for symbol in expression.free_symbols:
            if symbol in shapes.backed_var_to_val:
                numbers[symbol] = shapes.backed_var_to_val[symbol]
                self.hinted[str(symbol)] = int(numbers[symbol])
            else:
                bounds = shapes.bound_sympy(symbol)
                numbers[symbol] = int(max(bounds.lower, min(bounds.upper, DEFAULT_SIZE)))
                self.defaulted[str(symbol)] = numbers[symbol]
        return size.node.pytype(expression.subs(numbers))

    def shape(self, tensor: torch.Tensor) -> list[int]:
        return [size if type(size) is int else self.number(size) for size in tensor.shape]

    def element_bytes(self, tensor: torch.Tensor) -> int:
        count = tensor.numel()
        return (count if type(count) is int else math.prod(self.shape(tensor))) * tensor.itemsize

    def _storage(self, tensor: torch.Tensor) -> Storage:
        own = self.element_bytes(tensor)
        if tensor.layout is not torch.strided:
            return Storage(id(tensor), own, own, known=False)
        size = tensor.untyped_storage().nbytes()
        size = size if type(size) is int else self.number(size)
        # A traced storage is empty if the graph frees it later by resizing it.
        return Storage(self._key(tensor), size or own, own)

    def _key(self, tensor: torch.Tensor) -> int:
        """Equal for values that share memory."""
        if tensor.layout is not torch.strided:
            return id(tensor)
        key: int = tensor.untyped_storage()._cdata
        return self._key(self._stand_ins[key][1]) if key in self._stand_ins else key

    def _shard(self, node: fx.Node, traced: Any) -> Any:
        if "fsdp_sharded" not in node.meta or not isinstance(traced, torch.Tensor):
            return traced
        shape = shards.shard_shape(node, self.shape(traced), traced.dtype)
        if shape is None:
            return traced
        with faking():
            shard = torch.empty(shape, dtype=traced.dtype, device=traced.device)
        return self._shards.setdefault(self._key(traced), shard)  # Tied weights stay tied.

    def _attribute(self, node: fx.Node, traced: Any) -> Any:
        """The traced value shares its storage with its traced views, but may be out of date."""
        held = attribute(self._module, node)
        if isinstance(held, fx.GraphModule):
            return None
        return traced if self._weight(traced) == self._weight(held) else held

    def _retraced(self, node: fx.Node, footprint: Footprint, traced: Any) -> Any:
        """A traced `reshape` or the like may be a view, though its value has a storage of its own.

        Its input may not have been traced. A trace on real tensors gives each value a new storage.
        And a `dropout` that is not training is traced as a copy, but returns its argument.
        """
        effects = footprint.effects
        derived = not self._derived.isdisjoint(node.all_input_nodes)
        may_run = node.users and not (effects.declared or effects.launch or effects.barrier)
        if effects.opaque or not (derived or (may_run and not self._is_alias(node, traced))):
            return traced
        value = self._propagated(node, footprint)
        alike = tensors_in(value) and self._weight(value) == self._weight(traced)
        return value if alike and (derived or self._is_alias(node, value)) else traced

    def _is_alias(self, node: fx.Node, value: Any) -> bool:
        """Whether the value shares a storage with one of the node's inputs."""
        sources = tensors_in([self.values.get(source) for source in node.all_input_nodes])
        return not set(map(self._key, sources)).isdisjoint(map(self._key, tensors_in(value)))

    def _weight(self, value: Any) -> list[int] | None:
        return None if value is UNKNOWN else list(map(self.element_bytes, tensors_in(value)))

    def _propagated(self, node: fx.Node, footprint: Footprint) -> Any:
        sources = [self.values.get(source, UNKNOWN) for source in node.all_input_nodes]
        if footprint.node.after:  # A `control_deps` is never run.
            return UNKNOWN
        if footprint.effects.wait and sources:
            return sources[0]
        if footprint.effects.switches or _returns_no_tensor(node.target):
            return None
        target = call_of(node).operator
        runs = (
            node.op == "call_method"
            or isinstance(target, OpOverload | OpOverloadPacket)
            or getattr(target, "__module__", None) in LIBRARIES
        )
        if not runs or footprint.effects.barrier:
            if node.users:
                return UNKNOWN
            self.statements.append(node.name)
            return None
        failed = _NUMBER if _returns_a_number(node) else UNKNOWN
        if any(source is UNKNOWN or source is _NUMBER for source in sources):
            return failed
        try:
            return self._run(node)
        except Exception:  # Each operator fails in its own way. The caller reports the node.
            return failed

    def _run(self, node: fx.Node) -> Any:
        """Runs `node` on new fake tensors, so that no traced value is touched."""

        def stand_in(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return self.number(value)
            strides = tuple(map(self.number, value.stride()))
            twin = StandIn(tuple(self.shape(value)), strides, value.dtype, value.device).tensor()
            self._stand_ins[self._key(twin)] = (twin, value)
            return twin

        target, args, kwargs = call_of(node)
        with faking():
            args, kwargs = fx.map_arg(
                (args, kwargs), lambda source: fx.node.map_aggregate(self.values[source], stand_in)
            )
            result = call(target, args, kwargs)
        return (_saved_state(node), result) if _higher_order(node) == SAVES else result


def call_of(node: fx.Node) -> InnerCall:
    """The call that does the node's work."""
    inner = inner_call(_higher_order(node), node.args, node.kwargs)
    return inner or InnerCall(node.target, node.args, dict(node.kwargs))


def _higher_order(node: fx.Node) -> str:
    return node.target.name() if isinstance(node.target, HigherOrderOperator) else ""


def _saved_state(node: fx.Node) -> Any:
    """Its size depends on the device, so the node that takes it out knows best."""
    for user in node.users:
        if user.target is operator.getitem and user.args[1] == 0 and "val" in user.meta:
            return user.meta["val"]
    return torch.get_rng_state()


def _returns(node: fx.Node) -> list[str]:
    """The types of its results, if a schema gives them."""
    if not isinstance(node.target, OpOverload):
        return []
    return [str(each.type) for each in node.target._schema.returns]


def _returns_a_number(node: fx.Node) -> bool:
    if node.op == "call_method":
        return node.target in ("item", "tolist")
    return _returns(node) in (["number"], ["int"], ["float"], ["bool"])


def _returns_no_tensor(target: Any) -> bool:
    """An assertion must not run on stand-ins, which may break it. Nor must a profiler's marker."""
    if isinstance(target, OpOverloadPacket):
        return all(_returns_no_tensor(getattr(target, name)) for name in target.overloads())
    if not isinstance(target, OpOverload):
        return False
    return not target._schema.returns or target.namespace == "profiler"
