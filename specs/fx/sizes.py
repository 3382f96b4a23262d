"""The value of each node of a live graph, for its size: as traced, or else propagated."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.live import attribute, tensors_in
from schedproof.specs.fx.memory import Storage
from schedproof.specs.text.prose import listed

#: For a symbol with no hint, unless its known range excludes it.
DEFAULT_SIZE = 1024
#: The value of a node that was neither traced nor could be propagated.
UNKNOWN: Any = type("Unknown", (), {})()

#: Functions from elsewhere are the user's code, and are never run.
_LIBRARIES = ("_operator", "math", "torch", "torch._C._nn", "torch.nn.functional")
_LOG = logging.getLogger(FakeTensorMode.__module__)


class Sizes:
    remedy = "set meta['val']"

    def __init__(self, module: fx.GraphModule, footprints: Sequence[Footprint]) -> None:
        self.nodes: list[fx.Node] = list(module.graph.nodes)
        self.values: dict[fx.Node, Any] = {}
        #: The number that stood in for each symbol.
        self.hinted: dict[str, int] = {}
        self.defaulted: dict[str, int] = {}
        #: Unused calls with no traced value, which are taken to return nothing.
        self.statements: list[str] = []
        #: For each stand-in's storage: the stand-in, kept alive, and the tensor that it stands for.
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        for node, footprint in zip(self.nodes, footprints, strict=True):
            meta = node.meta
            value = meta["val"] if "val" in meta else meta.get("example_value", UNKNOWN)
            if node.op == "output":
                value = None
            elif value is UNKNOWN and node.op == "get_attr":
                value = attribute(module, node)
            elif value is UNKNOWN and node.op != "placeholder":
                value = self._propagated(node, footprint)
            self.values[node] = value
        self._by_name = {node.name: value for node, value in self.values.items()}

    def of(self, node: str) -> list[Storage] | tuple[list[Storage], ...] | None:
        value = self._by_name[node]
        if value is UNKNOWN:
            return None
        if isinstance(value, tuple | list):
            return tuple(list(map(self._storage, tensors_in(item))) for item in value)
        return list(map(self._storage, tensors_in(value)))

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
        if tensor.layout is not torch.strided:
            return Storage(id(tensor), self.element_bytes(tensor), known=False)
        size = tensor.untyped_storage().nbytes()
        size = size if type(size) is int else self.number(size)
        # A traced storage is empty if the graph frees it later by resizing it.
        return Storage(self._key(tensor), size or self.element_bytes(tensor))

    def _key(self, tensor: torch.Tensor) -> int:
        """Equal for values that share memory."""
        if tensor.layout is not torch.strided:
            return id(tensor)
        key: int = tensor.untyped_storage()._cdata
        return self._key(self._stand_ins[key][1]) if key in self._stand_ins else key

    @cached_property
    def _mode(self) -> FakeTensorMode:
        return FakeTensorMode(allow_fallback_kernels=False)

    def _propagated(self, node: fx.Node, footprint: Footprint) -> Any:
        sources = [self.values.get(source, UNKNOWN) for source in node.all_input_nodes]
        if footprint.effects.wait and sources:
            return sources[0]
        if _returns_nothing(node.target):
            return None
        runs = (
            node.op == "call_method"
            or isinstance(node.target, OpOverload | OpOverloadPacket)
            or getattr(node.target, "__module__", None) in _LIBRARIES
        )
        if not runs or footprint.effects.barrier:
            if node.users:
                return UNKNOWN
            self.statements.append(node.name)
            return None
        if any(source is UNKNOWN for source in sources):
            return UNKNOWN
        # Fake tensors log a traceback for each failure.
        quiet, _LOG.disabled = _LOG.disabled, True
        try:
            return self._run(node)
        except Exception:  # Each operator fails in its own way. The caller reports the node.
            return UNKNOWN
        finally:
            _LOG.disabled = quiet

    def _run(self, node: fx.Node) -> Any:
        """Runs `node` on new fake tensors, so that no traced value is touched."""

        def stand_in(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return self.number(value)
            strides = [self.number(stride) for stride in value.stride()]
            twin = torch.empty_strided(
                self.shape(value), strides, dtype=value.dtype, device=value.device
            )
            self._stand_ins[self._key(twin)] = (twin, value)
            return twin

        with _disable_current_modes(), self._mode:
            args, kwargs = fx.map_arg(
                (node.args, node.kwargs),
                lambda source: fx.node.map_aggregate(self.values[source], stand_in),
            )
            if isinstance(node.target, str):
                return getattr(args[0], node.target)(*args[1:], **kwargs)
            return node.target(*args, **kwargs)


def _returns_nothing(target: Any) -> bool:
    """An assertion must not run on stand-ins: the default sizes may break it."""
    if isinstance(target, OpOverloadPacket):
        return all(_returns_nothing(getattr(target, name)) for name in target.overloads())
    return isinstance(target, OpOverload) and not target._schema.returns
