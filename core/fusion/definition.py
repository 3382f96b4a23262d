"""Defining a fusion, and running it as it is scheduled.

Only running needs torch, so the methods that run import it themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import Token
from typing import Any, overload

from schedproof.core.fusion import schedule
from schedproof.core.fusion.domains import IterDomain, integer
from schedproof.core.fusion.executor import KernelExecutor
from schedproof.core.fusion.ops import DataType, Operators, dtype_name
from schedproof.core.fusion.values import FusionConstant
from schedproof.core.fusion.view import AMBIENT, Graph, TensorView
from schedproof.specs.fusion.errors import FusionError, UnsupportedNameError
from schedproof.specs.fusion.expr import const, var
from schedproof.specs.fusion.operators import CONVERT, FLOATING
from schedproof.specs.fusion.tensors import Axis, AxisKind, MemoryType

_TOLERANCE = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-4, "float64": 1e-9}


def _constant(value: object, dtype: object = None) -> FusionConstant:
    if not isinstance(value, int | float):
        raise FusionError(f"define_scalar: a constant is a bool, int or float, not {value!r}")
    own = "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float64"
    name = dtype_name(own if dtype is None else dtype)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise FusionError("define_scalar: an integer constant does not fit in 64 bits")
    held = CONVERT[name](value)
    if name not in FLOATING and held != value:
        raise FusionError(f"define_scalar: {name} cannot hold {value!r}")
    return FusionConstant(bool(held) if name == "bool" else held, name)


class _Schedule:
    """The `schedule` module, with a bare `inline_most()` tied to one fusion."""

    def __init__(self, fusion: Graph) -> None:
        self._fusion = fusion

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name not in schedule.__all__:
            raise UnsupportedNameError(f"sched.{name} is not supported")
        return getattr(schedule, name)

    def inline_most(self, selected_tensors: Sequence[TensorView] = ()) -> None:
        schedule.inline_most(selected_tensors or self._fusion.tensors())


class FusionDefinition:
    """Defines a fusion inside a `with` block. Pass it to `verify` to prove its kernel.

    `ops` has the operations, `sched` the scheduling calls, and `fusion` the graph.
    """

    def __init__(self) -> None:
        self.fusion = Graph()
        self.ops = Operators(self.fusion)
        self.sched = _Schedule(self.fusion)
        self._entered: list[Token[Graph]] = []

    def __enter__(self) -> FusionDefinition:
        self._entered.append(AMBIENT.set(self.fusion))
        return self

    def __exit__(self, *_: object) -> None:
        AMBIENT.reset(self._entered.pop())

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.fusion.tensors()))

    def define_tensor(
        self,
        shape: Sequence[int],
        contiguity: bool | Sequence[bool | None] = True,
        dtype: object = DataType.Float,
        **options: object,
    ) -> TensorView:
        """Adds an input. An extent of -1 is symbolic, and one of 1 is a broadcast axis."""
        for option, value in options.items():
            if value or option not in ("is_cpu", "stride_order"):
                raise FusionError(f"define_tensor: the argument {option} is not supported")
        if not isinstance(shape, list | tuple):
            raise FusionError(f"define_tensor: the shape must be a list, not {shape!r}")
        dense = [contiguity] * len(shape) if isinstance(contiguity, bool) else contiguity
        if not isinstance(dense, list | tuple) or len(dense) != len(shape):
            raise FusionError(f"define_tensor: contiguity must be a bool or {len(shape)} of them")
        root: list[Axis] = []
        for n, size in enumerate(shape):
            if not -1 <= integer(size, "define_tensor: an extent") < 2**63:
                raise FusionError(f"define_tensor: {size} is neither a size nor -1")
            extent = var(f"T{len(self.fusion.made)}_size{n}") if size == -1 else const(size)
            root.append(IterDomain(extent, AxisKind.BROADCAST if size == 1 else AxisKind.ITERATION))
        tensor = self.fusion.new(dtype_name(dtype), root, None)
        tensor.memory_type = MemoryType.global_
        tensor.contiguity = tuple(
            size == 1 or bool(d) for size, d in zip(shape, dense, strict=True)
        )
        self.fusion.inputs.append(tensor)
        return tensor

    @overload
    def define_scalar(self, value: float, dtype: object = None) -> FusionConstant: ...
    @overload
    def define_scalar(self, dtype: object = DataType.Double) -> TensorView: ...
    def define_scalar(self, *args: Any, **options: Any) -> TensorView | FusionConstant:
        """`(value, dtype=None)` is a constant. `(dtype=DataType.Double)` is an input of rank 0."""
        number = any(isinstance(first, int | float) for first in args[:1])
        if number or "value" in options or len(args) + len(options) > 1:
            self.fusion.constants.append(constant := _constant(*args, **options))
            return constant
        return self._scalar_input(*args, **options)

    def _scalar_input(self, dtype: object = DataType.Double) -> TensorView:
        scalar = self.define_tensor([], dtype=dtype)
        scalar.is_scalar = True
        return scalar

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> TensorView:
        """An input with the rank, dtype, contiguity and broadcast axes of `tensor`."""
        import torch

        if not isinstance(tensor, torch.Tensor):
            raise FusionError(f"from_pytorch: expected a torch.Tensor, not {type(tensor).__name__}")
        dense: list[bool] = []
        step = 1
        for size, stride in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))):
            dense.insert(0, stride == step or not tensor.numel())
            step = step if size == 1 else size * stride
        shape = [size if static_sizes or size == 1 else -1 for size in tensor.shape]
        return self.define_tensor(shape, dense, tensor.dtype)

    def add_output(self, tv: TensorView) -> None:
        """Makes `tv` an output. An input, or a tensor that is an output already, is copied."""
        if self.fusion.own("add_output", tv) in self.fusion.inputs + self.fusion.outputs:
            tv = self.ops.set(tv)
        tv.memory_type = MemoryType.global_
        self.fusion.outputs.append(tv)

    def manual_execute(self, inputs: Sequence[Any], params: object = None) -> list[Any]:
        """Runs the fusion. Its schedule fixes the launch, so `params` has no effect."""
        executor = KernelExecutor()
        executor.compile(self.fusion)
        return executor.run(inputs)

    def manual_validate(self, inputs: Sequence[Any], refs: Sequence[Any] | None = None) -> None:
        """Raises unless the outputs equal `refs`, or else torch's, up to rounding."""
        import torch

        from schedproof.core.fusion.reference import reference

        results = self.manual_execute(inputs)
        if refs is None:
            refs = reference(self.fusion, inputs)
        if not isinstance(refs, list | tuple) or len(refs) != len(results):
            raise FusionError(f"manual_validate: refs must be a list of {len(results)} tensors")
        for output, result, expected in zip(self.fusion.outputs, results, refs, strict=True):
            try:
                tolerance = _TOLERANCE.get(output.dtype, 0)
                torch.testing.assert_close(
                    result, expected, rtol=tolerance, atol=tolerance * 10, equal_nan=True
                )
            except (AssertionError, TypeError) as error:
                cause = " ".join(str(error).split())
                raise FusionError(f"{output.name} differs from its reference: {cause}") from None
