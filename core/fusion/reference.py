"""What a fusion means, in plain torch, whatever its schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import evaluate
from schedproof.specs.fusion.operators import COMBINER, CONVERT, FLOATING, REAL_VALUED, identity
from schedproof.specs.fusion.tensors import Fusion, FusionTensor, Operation

_NOT_IN_TORCH: dict[str, Callable[..., torch.Tensor]] = {
    "set": torch.clone,
    "gelu": torch.nn.functional.gelu,
    "silu": torch.nn.functional.silu,
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}


def _as_tensor(name: str, dtype: str, rank: int, given: object) -> torch.Tensor:
    wanted = getattr(torch, dtype)
    if rank == 0 and isinstance(given, int | float):
        if isinstance(given, int) and not -(2**63) <= given < 2**63:
            raise FusionError(f"input {name} is an integer that does not fit in 64 bits")
        if dtype not in FLOATING and CONVERT[dtype](given) != given:
            raise FusionError(f"input {name} is {dtype}, which cannot hold {given!r}")
        return torch.tensor(CONVERT[dtype](given), dtype=wanted)
    if not isinstance(given, torch.Tensor):
        raise FusionError(f"input {name} must be a tensor, not {type(given).__name__}")
    if given.device.type != "cpu" or given.layout is not torch.strided:
        raise FusionError(f"input {name} must be a dense tensor on the CPU")
    if given.dtype is not wanted:
        raise FusionError(f"input {name} must have dtype {wanted}, not {given.dtype}")
    if given.dim() != rank:
        raise FusionError(f"input {name} must have rank {rank}, not {given.dim()}")
    return given.detach()


def as_tensors(declared: Sequence[tuple[str, str, int]], inputs: object) -> list[torch.Tensor]:
    """Checks the inputs against each one's name, dtype and rank."""
    if not isinstance(inputs, list | tuple):
        raise FusionError(f"the inputs must be a list, not {type(inputs).__name__}")
    if len(inputs) != len(declared):
        raise FusionError(f"the fusion takes {len(declared)} inputs, not {len(inputs)}")
    return [_as_tensor(*each, given) for each, given in zip(declared, inputs, strict=True)]


def _placed(value: torch.Tensor, positions: Sequence[int | None], rank: int) -> torch.Tensor:
    """Moves each axis to its position, drops those with none, and fills up with axes of size 1."""
    value = value[tuple(0 if at is None else slice(None) for at in positions)]
    kept = [at for at in positions if at is not None]
    value = value.reshape((*value.shape, *[1] * (rank - len(kept))))
    return value.movedim(tuple(range(len(kept))), tuple(kept))


def _reduced(name: str, value: torch.Tensor, axes: list[int], dtype: str) -> torch.Tensor:
    total = value.sum(axes, keepdim=True)
    if name == "sum":
        return total
    return value.amax(axes, keepdim=True) if value.numel() else total.fill_(identity(name, dtype))


def _computed(
    tensor: FusionTensor,
    op: Operation,
    values: dict[FusionTensor, torch.Tensor],
    sizes: Mapping[str, int],
) -> torch.Tensor:
    if op.groups:
        shape = [evaluate(x, sizes) if x else -1 for group in op.groups for x in group.sizes]
        return values[tensor.producers[0]].reshape(shape)
    if op.call == "expand":
        return values[tensor.producers[0]].expand([evaluate(x.extent, sizes) for x in tensor.root])
    given = [
        _placed(values[x], pairs, len(tensor.root))
        if isinstance(x, FusionTensor)
        else torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else torch.int64)
        for x, pairs in zip(op.operands, op.pairs, strict=True)
    ]
    if op.name == "where":
        given[0] = given[0] != 0
    real = op.name in REAL_VALUED or any(each.is_floating_point() for each in given)
    operands = [each.to(torch.float64 if real else torch.int64) for each in given]
    elements = tensor.elements
    positions = [elements.index(axis) if axis in elements else None for axis in tensor.root]
    if op.name in COMBINER:
        # An rfactor producer reduces its transformed axes whole. Its consumer finds each of size 1.
        axes = [i for i, at in enumerate(positions) if at is None]
        value = _reduced(op.name, operands[0], axes, tensor.dtype) if axes else operands[0]
    else:
        value = (_NOT_IN_TORCH.get(op.name) or getattr(torch, op.name))(*operands)
    return _placed(value, positions, len(elements)).to(getattr(torch, tensor.dtype))


def reference(fusion: Fusion, inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Each operation is done in 64 bits, then converted to its result's dtype."""
    declared = [(each.name, each.dtype, len(each.elements)) for each in fusion.inputs]
    values = dict(zip(fusion.inputs, as_tensors(declared, inputs), strict=True))
    sizes = {f"{x.name}_size{n}": size for x in values for n, size in enumerate(values[x].shape)}
    for tensor in fusion.tensors():
        if tensor.definition:
            try:
                values[tensor] = _computed(tensor, tensor.definition, values, sizes)
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                raise FusionError(f"torch cannot compute {tensor.name}: {cause}") from error
    return [values[each].clone(memory_format=torch.contiguous_format) for each in fusion.outputs]
