"""`torch.cuda.FloatTensor` and its kin, and `Tensor.type`, which names them."""

from typing import Any

import torch

from schedproof.recorder.cuda.factories import legacy_new
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import BASE, CPU, claims_device, moved
from schedproof.recorder.cuda.tensors import overridable

_KINDS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_SET_DEFAULT_TYPE = torch.set_default_tensor_type


class _DeviceTensorType(type):
    dtype: torch.dtype
    is_cuda, is_sparse, layout = True, False, torch.strided

    def __call__(cls, *args: Any, device: Any = "cuda") -> torch.Tensor:
        return legacy_new(getattr(torch, cls.__name__)(*args), args, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Tensor) and instance.type() == _name_of(cls)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _resolve(kind: Any) -> Any:
    if isinstance(kind, str):
        module, _, name = kind.rpartition(".")
        if module in ("torch", "torch.cuda"):
            return getattr(torch if module == "torch" else torch.cuda, name, kind)
    return kind


def _type(
    tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **kwargs: Any
) -> Any:
    if dtype is None:
        name = BASE.type(tensor)
        return name.replace("torch.", "torch.cuda.", 1) if claims_device(tensor) else name
    kind = _resolve(dtype)
    if not isinstance(kind, _DeviceTensorType | type(torch.FloatTensor)):
        return BASE.type(tensor, dtype, non_blocking, **kwargs)
    device = (tensor.device if tensor.is_cuda else "cuda") if kind.is_cuda else CPU
    return moved(tensor, device, kind.dtype, non_blocking, **kwargs)


def _set_default_tensor_type(kind: Any, /) -> None:
    kind = _resolve(kind)
    on_device = isinstance(kind, _DeviceTensorType)
    _SET_DEFAULT_TYPE(getattr(torch, kind.__name__) if on_device else kind)
    torch.set_default_device("cuda" if on_device else None)


def install() -> None:
    for name in (f"{kind}Tensor" for kind in _KINDS):
        attributes = {"dtype": getattr(torch, name).dtype, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, _DeviceTensorType(name, (), attributes))
    patch(torch.Tensor, type=overridable(_type))
    patch(torch, set_default_tensor_type=_set_default_tensor_type)
