"""Runs a fusion on torch tensors: binds and checks the launch, and picks an executor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch

from schedproof.core.fusion import c_backend
from schedproof.core.fusion.allocation import memory_order
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.reference import as_tensors, reference
from schedproof.core.fusion.ring import with_rings
from schedproof.specs.fusion import interpreter
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.loops import Argument, For, LoopKernel, Store, walk
from schedproof.specs.fusion.tensors import Fusion, FusionTensor
from schedproof.specs.fusion.thread_program import value_of

BACKENDS = ("auto", "interpreter", "c")
#: "auto" compiles a launch of more stores than this, which is about a second of interpreting.
_LARGE = 500_000


def _tensors(kernel: LoopKernel, inputs: Sequence[Any]) -> list[torch.Tensor]:
    declared = [(x.buffer.name, x.buffer.dtype, len(x.shape)) for x in kernel.inputs]
    return as_tensors(declared, inputs)


def _bind(argument: Argument, tensor: torch.Tensor) -> dict[str, int]:
    name = argument.buffer.name
    parameters = {f"{name}_offset": tensor.data_ptr() % 16 // tensor.element_size()}
    longer = [axis for axis, size in enumerate(tensor.shape) if size != 1]
    for axis, size in enumerate(tensor.shape):
        variable, stride = f"{name}_stride{axis}", tensor.stride(axis)
        if size == 1:
            # torch gives such an axis any stride, so take that of the next one out in memory.
            outer = (tensor.stride(k) for k in longer if variable in argument.strides[k].variables)
            stride = min(outer, default=stride)
        parameters |= {f"{name}_size{axis}": size, variable: stride}
    return parameters


def _check_layout(argument: Argument, tensor: torch.Tensor, parameters: Mapping[str, int]) -> None:
    name = argument.buffer.name
    for axis, (size, extent) in enumerate(zip(tensor.shape, argument.shape, strict=True)):
        if size != (wanted := value_of(extent, parameters)):
            raise FusionError(f"axis {axis} of input {name} has size {size}, and must be {wanted}")
    for axis, (found, stride) in enumerate(zip(tensor.stride(), argument.strides, strict=True)):
        wanted = value_of(stride, parameters)
        if tensor.numel() and tensor.shape[axis] > 1 and found != wanted:
            raise FusionError(
                f"axis {axis} of input {name} is declared contiguous, so its stride must be"
                f" {wanted}, not {found}"
            )


def parameters_of(kernel: LoopKernel, inputs: Sequence[Any]) -> dict[str, int]:
    """The sizes, strides and offsets of inputs that pass every launch check."""
    pairs = list(zip(kernel.inputs, _tensors(kernel, inputs), strict=True))
    parameters = {name: value for pair in pairs for name, value in _bind(*pair).items()}
    for argument, tensor in pairs:
        _check_layout(argument, tensor, parameters)
    for check in kernel.checks:
        if not value_of(check.condition, parameters):
            found = ", ".join(f"{x} = {parameters[x]}" for x in sorted(check.condition.variables))
            here = f"; here {found}" if found else ", which no input can meet"
            raise FusionError(f"the launch requires that {check.sentence}{here}")
    return parameters


def _stores(kernel: LoopKernel, parameters: Mapping[str, int]) -> int:
    """Roughly how many stores a launch makes. Starting a thread costs about ten."""
    each_thread = 10
    for statement, around in walk(kernel.body):
        if isinstance(statement, Store):
            extents = (x.extent for x in around if isinstance(x, For))
            fixed = (x for x in extents if x.variables <= parameters.keys())
            each_thread += prod(value_of(extent, parameters) for extent in fixed)
    return each_thread * prod(interpreter.dimensions_of(kernel, parameters).values())


def run_kernel(
    kernel: LoopKernel, inputs: Sequence[Any], *, backend: str = "auto", seed: int = 0
) -> list[torch.Tensor]:
    """`inputs` are CPU tensors, or Python numbers for those of rank 0. They are never changed."""
    if backend not in BACKENDS:
        raise FusionError(f"backend is one of {', '.join(BACKENDS)}, not {backend!r}")
    if not isinstance(seed, int):
        raise FusionError(f"seed is an integer, not {seed!r}")
    parameters = parameters_of(kernel, inputs)
    arrays = [
        (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
        for tensor in _tensors(kernel, inputs)
    ]
    small = _stores(kernel, parameters) <= _LARGE and interpreter.holds(kernel, parameters)
    compiled = backend == "c" or (backend == "auto" and not small)
    results = (c_backend if compiled else interpreter).run(kernel, parameters, arrays, seed=seed)
    return [
        torch.from_numpy(result).to(getattr(torch, output.buffer.dtype))
        for result, output in zip(results, kernel.outputs, strict=True)
    ]


def execute(
    fusion: Fusion, inputs: Sequence[Any], *, backend: str = "auto", seed: int = 0
) -> list[torch.Tensor]:
    """Lowers the fusion as it is scheduled now, and runs it."""
    return execute_lowered(fusion, with_rings(lower(fusion)), inputs, backend=backend, seed=seed)


def execute_lowered(
    fusion: Fusion,
    kernel: LoopKernel,
    inputs: Sequence[Any],
    *,
    backend: str = "auto",
    seed: int = 0,
) -> list[torch.Tensor]:
    """Runs the fusion's kernel.

    An empty loop skips the barriers and the inlined tensors inside it, and nothing is proved of
    such a launch. So with an empty input no kernel runs, and torch computes the outputs.
    """
    if all(tensor.numel() for tensor in _tensors(kernel, inputs)):
        results = run_kernel(kernel, inputs, backend=backend, seed=seed)
    else:
        parameters_of(kernel, inputs)
        results = reference(fusion, inputs)
    return list(map(_laid_out, results, fusion.outputs))


def _laid_out(result: torch.Tensor, output: FusionTensor) -> torch.Tensor:
    """The executors hand back elements, so the strides that were asked for are restored here."""
    if output.allocation is None:
        return result
    return torch.empty_permuted(result.shape, memory_order(output), dtype=result.dtype).copy_(
        result
    )
