"""Autocast for "cuda". The tensors are the CPU's, so the CPU's autocast has to do the casting."""

from typing import Any

import torch

from schedproof.recorder.cuda.patching import patch

_ENTER: Any = torch.autocast.__enter__
_EXIT: Any = torch.autocast.__exit__


def _set_for_cpu(enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cpu", enabled)
    torch.set_autocast_dtype("cpu", dtype)


def _enter(context: Any) -> Any:
    context._outer_cpu = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    entered = _ENTER(context)
    # A "cpu" context inside a "cuda" one must not change what happens on the device.
    if context.device == "cuda" or torch.is_autocast_enabled("cuda"):
        _set_for_cpu(torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda"))
    return entered


def _exit(context: Any, *error: Any) -> Any:
    _set_for_cpu(*context._outer_cpu)
    return _EXIT(context, *error)


def install() -> None:
    patch(torch.autocast, __enter__=_enter, __exit__=_exit)
