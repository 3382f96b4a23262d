"""Hollow tensors: real CPU tensors whose pages nobody touches, so that they cost no memory.

Their shapes come from meta kernels, which are slow, and so are asked once for each signature.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from schedproof.recorder.blocks import LARGE
from schedproof.recorder.operators.operands import Touched, tensors_in
from schedproof.recorder.operators.traits import Traits

_CPU, _META = torch.device("cpu"), torch.device("meta")
_GUESSES = {torch.bool: False}


class _New(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    large: bool


class _Given(NamedTuple):
    """A result that is one of the arguments, by its place among their tensors."""

    place: int
    shape: torch.Size


class Outline(NamedTuple):
    """An operator's result, with a `_New` or a `_Given` for each tensor."""

    result: Any
    large: bool

    def filled(self, tensors: list[Tensor]) -> Any:
        return _filled(self.result, tensors)


_outlines: dict[tuple[Any, ...], Outline | None] = {}
_NOTHING = Outline(None, False)


def is_large(tensor: Tensor) -> bool:
    return tensor.numel() > LARGE and tensor.is_floating_point()


def outline(
    operator: Any, traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Outline | None:
    """None if there is no meta kernel, or if it refuses the arguments: the real one says why."""
    if not operator._schema.returns:
        return _NOTHING
    key = (id(operator), torch.get_default_dtype(), _signature(args), *kwargs)
    key += _signature(kwargs.values())
    try:
        return _outlines[key]
    except KeyError:
        found = _outlines[key] = _ask_meta(traits, args, kwargs)
        return found


def guess(name: str, tensor: Tensor) -> Any:
    """False for a boolean, or a loop such as `trunc_normal_`'s would never end."""
    if name != "_local_scalar_dense":
        return None if name == "_linalg_check_errors" else True
    return 1.0 if tensor.is_floating_point() else _GUESSES.get(tensor.dtype, 1)


def settle(operands: list[Touched]) -> None:
    """Before a real kernel meets hollow operands. Stray bytes might be taken for huge sizes."""
    for tensor, block in operands:
        if block.hollow and not tensor.is_floating_point():
            torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).zero_()


def _signature(values: Any) -> tuple[Any, ...]:
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is list or kind is tuple:
            parts.append(_signature(value))
        elif kind is int:
            parts.append(value)
        elif isinstance(value, Tensor):
            parts.append((value.shape, value.stride(), value.dtype))
        else:
            # True, 1 and 1.0 are equal as keys, but give results of different types.
            parts.append((kind, None if kind is torch.Generator else value))
    return tuple(parts)


def _ask_meta(traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outline | None:
    def shadow(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)

    try:
        args, kwargs = tree_map_only(Tensor, shadow, (args, kwargs))
        kwargs |= {k: v for k, v in (("device", _META), ("generator", None)) if k in kwargs}
        result = traits.kernel(*args, **kwargs)
    except Exception:
        return None
    places = {id(tensor): i for i, tensor in enumerate(tensors_in((*args, *kwargs.values())))}

    def describe(tensor: Tensor) -> _New | _Given:
        if id(tensor) in places:
            return _Given(places[id(tensor)], tensor.shape)
        return _New(tensor.shape, tensor.stride(), tensor.dtype, is_large(tensor))

    large = any(map(is_large, tensors_in([result])))
    return Outline(tree_map_only(Tensor, describe, result), large)


def _filled(part: Any, tensors: list[Tensor]) -> Any:
    kind = type(part)
    if kind is _New:
        new = torch.empty_strided(part.shape, part.strides, dtype=part.dtype, device=_CPU)
        # The host may come to look at a small one, and should see the same in every run.
        return new if part.large or new.numel() > LARGE else new.zero_()
    if kind is _Given:
        given = tensors[part.place]
        return given if given.shape == part.shape else given.resize_(part.shape)
    if isinstance(part, list | tuple):
        return kind([_filled(item, tensors) for item in part])
    return part
