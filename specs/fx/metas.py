"""The layouts and storages of a live graph's values, as its records hold them."""

from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from schedproof.specs.fx.records import SCALAR, Meta, NodeRecord, TensorMeta
from schedproof.specs.fx.sources import has_storage, subclass_name, tensors_in

PLAIN = frozenset({int, float, bool, str, bytes, complex, type(None), type(...), range})
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN_TENSORS = (FakeTensor, torch.Tensor, torch.nn.Parameter)
#: Numbers a graph's storages as they come, so that equal graphs give equal records.
StorageNumbers = dict[int, int]


def meta_of(value: Any, storages: StorageNumbers) -> Meta:
    if isinstance(value, torch.Tensor):
        return _tensor_meta(value, storages)
    if isinstance(value, tuple | list):
        return tuple([meta_of(item, storages) for item in value])
    return SCALAR if type(value) in PLAIN or isinstance(value, SYMBOLIC) else None


def state_of(
    tensors: dict[str, torch.Tensor | None], storages: StorageNumbers
) -> tuple[NodeRecord, ...]:
    return tuple(
        NodeRecord(
            name,
            "get_attr",
            name,
            meta=None if tensor is None else meta_of(tensor, storages),
            requires_grad=tensor is None or tensor.requires_grad,
        )
        for name, tensor in tensors.items()
    )


def _tensor_meta(tensor: torch.Tensor, storages: StorageNumbers) -> TensorMeta | None:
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
