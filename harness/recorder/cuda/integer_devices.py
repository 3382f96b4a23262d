"""`device=0` and `torch.device(0)`, which the CPU build refuses before it dispatches."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from schedproof.recorder.cuda.devices import as_device
from schedproof.recorder.cuda.patching import patch


class _IntegerDevices(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.device and len(args) == 1 and type(args[0]) is int:
            return as_device(args[0])
        if not kwargs:
            return func(*args)
        if type(kwargs.get("device")) is int:
            kwargs["device"] = as_device(kwargs["device"])
        return func(*args, **kwargs)


def _under_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _IntegerDevices():
            return function(*args, **kwargs)

    return call


def install() -> None:
    _IntegerDevices().__enter__()
    # A mode belongs to one thread, and is off within a call that it handles, as `backward` is.
    thread: Any = threading.Thread
    patch(thread, _bootstrap_inner=_under_mode(thread._bootstrap_inner))
    autograd: Any = torch.autograd
    patch(autograd, _engine_run_backward=_under_mode(autograd._engine_run_backward))
