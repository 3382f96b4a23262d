"""`torch.compile` is turned off, so that the eager program is the one recorded."""

import functools
from typing import Any

import torch

from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.imports import after_import


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **options)
    # A compiled module is a wrapper: scripts reach for its `_orig_mod`, and so do its state's keys.
    return torch.compiler.disable(model) if isinstance(model, torch.nn.Module) else model


def install() -> None:
    patch(torch, compile=_compile)
    # For what was compiled earlier, or by Dynamo's own entry points.
    after_import("torch._dynamo", lambda dynamo: patch(dynamo.config, disable=True))
