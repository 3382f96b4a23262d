"""`device=0` and `torch.device(0)`, which the CPU build refuses before it dispatches.

The same mode tells the recorder which tensors Python has asked to lie on the host.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OperatorBase
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from schedproof.recorder.cuda.devices import as_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import claims_device, placing

#: Those that make a tensor from no other, on the default device.
_FACTORIES = frozenset(
    getattr(torch, name)
    for name in (
        *("arange", "empty", "empty_permuted", "empty_strided", "eye", "full", "linspace"),
        *("logspace", "ones", "rand", "randint", "randn", "randperm", "scalar_tensor", "zeros"),
    )
)


class _IntegerDevices(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if is_dynamo_compiling():  # It traces through every mode, and must find this one empty.
            return func(*args, **(kwargs or {}))
        if func is torch.device and len(args) == 1 and type(args[0]) is int:
            return as_device(args[0])
        if not kwargs:
            if func not in _FACTORIES:
                return func(*args)
            kwargs = {}
        device = kwargs.get("device")
        if isinstance(out := kwargs.get("out"), torch.Tensor) and claims_device(out):
            # Torch would find that `out` does not lie on the device that is named.
            if device is not None and as_device(device).type == "cuda":
                del kwargs["device"]
            with placing("device"):
                return func(*args, **kwargs)
        if type(device) is int:
            kwargs["device"] = as_device(device)
        elif (device is not None or func in _FACTORIES) and not isinstance(func, OperatorBase):
            # The dispatch mode overrules this for "cuda". Without it, it could not tell this call
            # from one that C++ makes with a device tensor's `options()`.
            with placing("host"):
                return func(*args, **kwargs)
        return func(*args, **kwargs)


def _under_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _IntegerDevices():
            return function(*args, **kwargs)

    return call


def install() -> None:
    torch._C._push_on_torch_function_stack(_IntegerDevices())
    # A mode belongs to one thread, and is off within a call that it handles, as `backward` is.
    thread: Any = threading.Thread
    patch(thread, _bootstrap_inner=_under_mode(thread._bootstrap_inner))
    autograd: Any = torch.autograd
    patch(autograd, _engine_run_backward=_under_mode(autograd._engine_run_backward))
