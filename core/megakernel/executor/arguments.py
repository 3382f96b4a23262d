"""The tensors that a caller passes, checked as a kernel takes them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from schedproof.specs.errors import InputError


class Arguments:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        if not isinstance(tensors, Mapping):
            raise InputError(f"inputs must map names to tensors, not be a {type(tensors).__name__}")
        self._tensors = tensors
        self._dtype: torch.dtype | None = None

    def floats(self, name: str, *shape: int | str) -> Tensor:
        """A string in `shape` names a size that may be anything."""
        tensor = self._tensor(name, shape)
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise InputError(f"{name} must hold floats of 16 bits or more, not {tensor.dtype}")
        self._dtype = self._dtype or tensor.dtype
        if tensor.dtype != self._dtype:
            raise InputError(f"{name} is {tensor.dtype}, but other inputs are {self._dtype}")
        return tensor

    def integers(self, name: str, *shape: int | str) -> Tensor:
        tensor = self._tensor(name, shape)
        if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
            raise InputError(f"{name} must hold integers, not {tensor.dtype}")
        return tensor.long()

    def _tensor(self, name: str, shape: tuple[int | str, ...]) -> Tensor:
        tensor, wanted = self._tensors.get(name), f"[{', '.join(map(str, shape))}]"
        if not isinstance(tensor, Tensor):
            raise InputError(f"this kernel needs the input {name!r}, a tensor of shape {wanted}")
        if tensor.is_meta or tensor.is_nested or tensor.layout is not torch.strided:
            raise InputError(f"{name} must be a dense tensor that holds data")
        if tensor.ndim != len(shape) or any(
            isinstance(size, int) and size != found
            for size, found in zip(shape, tensor.shape, strict=True)
        ):
            raise InputError(f"{name} has the shape {list(tensor.shape)}, not {wanted}")
        return tensor.detach().cpu()
