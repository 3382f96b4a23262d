"""The ways to make a tensor on the device that do not pass through the dispatcher."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from schedproof.recorder.cuda.devices import as_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import BASE, CPU, is_truthful
from schedproof.recorder.cuda.tensors import overridable
from schedproof.recorder.trace import thread

_MAKE_WRAPPER: Any = torch.Tensor._make_wrapper_subclass


def _default_device() -> torch.device | None:
    """`set_default_device` and `with torch.device(...)` each push a mode."""
    if torch._C._is_torch_function_mode_enabled():
        for mode in reversed(_get_current_function_mode_stack()):
            if isinstance(mode, DeviceContext):
                return mode.device
    return None


def _from_data(real: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Builds on the host and then copies, as torch does for CUDA."""
    always_copies = real is torch.tensor

    @functools.wraps(real)
    def make(*args: Any, **kwargs: Any) -> Any:
        if thread.compiling and as_device(kwargs.get("device") or CPU).type == "cuda":
            kwargs["device"] = CPU
        if is_truthful():
            return real(*args, **kwargs)
        data: Any = args[0] if args else kwargs.get("data", kwargs.get("obj"))
        is_tensor = isinstance(data, torch.Tensor)
        if (device := kwargs.pop("device", None)) is None:
            device = _default_device() or (data.device if is_tensor else CPU)
        device = as_device(device)
        pinned = kwargs.pop("pin_memory", False)
        if not is_tensor:
            _read_elements(data)
        if device.type != "cuda" and not pinned and not (is_tensor and data.is_cuda):
            return real(*args, device=device, **kwargs)
        requires_grad = kwargs.pop("requires_grad", None)
        if is_tensor:
            copy = always_copies or bool(kwargs.get("copy"))
            dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
            result = (data.detach() if always_copies else data).to(device, dtype=dtype, copy=copy)
        else:
            result = real(*args, device=CPU, **kwargs).to(device)
        result = result.pin_memory() if pinned else result
        return result.requires_grad_() if requires_grad else result

    return make


def _read_elements(data: object) -> None:
    """Torch reads the tensors in a list with its dispatch modes off, so they are read here too."""
    if isinstance(data, torch.Tensor):
        data.tolist()
    elif isinstance(data, list | tuple):
        for element in data:
            if not isinstance(element, int | float):
                _read_elements(element)


def new_tensor(
    tensor: torch.Tensor, data: Any, dtype: Any = None, device: Any = None, **kwargs: Any
) -> torch.Tensor:
    device = tensor.device if device is None else device
    return torch.tensor(data, dtype=dtype or tensor.dtype, device=device, **kwargs)


def new(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    device = kwargs.pop("device", tensor.device)
    return legacy_new(BASE.new(tensor, *args, **kwargs), args, device)


def legacy_new(made: torch.Tensor, args: tuple[Any, ...], device: Any) -> torch.Tensor:
    """Moves what a legacy constructor made. Sizes alone need no copy, and so give no sync."""
    if isinstance(args[0] if args else 0, int | torch.Size):
        return made.new_empty(made.shape, device=as_device(device))
    return made.to(device)


def _make_wrapper_subclass(*args: Any, **kwargs: Any) -> Any:
    """A wrapper claims to lie where the tensor inside it does."""
    if kwargs.get("device") is not None and as_device(kwargs["device"]).type == "cuda":
        kwargs["device"] = CPU
    return _MAKE_WRAPPER(*args, **kwargs)


def install() -> None:
    # The default device's mode is handed the real functions, so it must list those.
    _device_constructors()
    for name in ("tensor", "as_tensor", "asarray"):
        stand_in = _from_data(getattr(torch, name))
        torch.jit._builtins._register_builtin(stand_in, f"aten::{name}")
        setattr(torch, name, stand_in)
    patch(
        torch.Tensor,
        new=overridable(new),
        new_tensor=overridable(new_tensor),
        _make_wrapper_subclass=staticmethod(_make_wrapper_subclass),
    )
