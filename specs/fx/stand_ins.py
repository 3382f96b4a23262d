"""Runs PyTorch's operators on fake tensors, to learn the sizes of their results."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import torch
from torch import fx
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

_LOG = logging.getLogger(FakeTensorMode.__module__)
#: These say that fake tensors cannot run the call, and not that it is wrong.
_NEEDS_REAL_TENSORS = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedFakeTensorException,
    fake_tensor.UnsupportedOperatorException,
    NotImplementedError,
)


@dataclass(frozen=True)
class StandIn:
    """All that an operator's result depends on, of a tensor that it is given."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def tensor(self, *, strided: bool = True) -> torch.Tensor:
        """To be called while `faking`."""
        if not strided:
            return torch.empty(self.shape, dtype=self.dtype, device=self.device)
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


@contextmanager
def faking() -> Iterator[None]:
    """Whatever modes the caller is in, tensors are fake and a failure prints nothing."""
    quiet, _LOG.disabled = _LOG.disabled, True
    try:
        with _disable_current_modes(), _mode():
            yield
    finally:
        _LOG.disabled = quiet


@cache
def _mode() -> FakeTensorMode:
    return FakeTensorMode(allow_fallback_kernels=False)


def call(target: str | Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A string names a method of the first argument."""
    if isinstance(target, str):
        return getattr(args[0], target)(*args[1:], **kwargs)
    return target(*args, **kwargs)


def disagreement(target: str | Callable[..., Any], args: Any, kwargs: Any, traced: Any) -> str:
    """How the call contradicts its traced result. Empty if it does not, or if it cannot be run.

    Each tensor is given as a `StandIn`. Only the bytes of the first result are compared: fake
    kernels differ from real ones in strides, and in the workspaces that they return.
    """
    results = traced if isinstance(traced, tuple | list) else [traced]
    first = next((at for at, each in enumerate(results) if isinstance(each, StandIn)), None)
    if first is None:
        return ""
    position = first if results is traced else None
    return _disagreement(
        _Call(target, repr((args, kwargs)), args, kwargs), position, results[first]
    )


@dataclass(frozen=True)
class _Call:
    target: str | Callable[..., Any]
    #: Python holds 1 and 1.0 equal, though their results differ in type.
    spelt: str
    args: Any = field(compare=False)
    kwargs: Any = field(compare=False)


@lru_cache(maxsize=8192)
def _disagreement(made: _Call, position: int | None, traced: StandIn) -> str:
    """Stale strides change no size, and a graph does not show the autocast that it runs under."""
    faults = []
    for strided, cast in ((True, None), (False, None), (True, torch.bfloat16)):
        try:
            with faking(), _autocast(traced.device.type, cast):
                result = _run(made, strided=strided)
            result = result if position is None else result[position]
        except _NEEDS_REAL_TENSORS:
            return ""
        except Exception:  # Each operator refuses its arguments in its own way.
            faults.append("its inputs' layouts do not suit its operator")
            continue
        if not isinstance(result, torch.Tensor) or result.layout is not torch.strided:
            return ""
        if result.numel() * result.itemsize == traced.bytes:
            return ""
        faults.append(f"it is traced as {_spelt(traced)}, but its inputs give {_spelt(result)}")
    return faults[0]


def _run(made: _Call, *, strided: bool) -> Any:
    def filled(value: Any) -> Any:
        return value.tensor(strided=strided) if isinstance(value, StandIn) else value

    return call(made.target, *fx.node.map_aggregate((made.args, made.kwargs), filled))


@contextmanager
def _autocast(device: str, dtype: torch.dtype | None) -> Iterator[None]:
    """`torch.autocast` would refuse a device that this machine lacks."""
    if not torch.amp.is_autocast_available(device):
        yield
        return
    enabled, former = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    torch.set_autocast_enabled(device, dtype is not None)
    torch.set_autocast_dtype(device, dtype or former)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device, enabled)
        torch.set_autocast_dtype(device, former)


def _spelt(tensor: StandIn | torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
