"""Operators that take functions."""

from typing import Any

from torch._C import DispatchKey
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode

from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled


def run(
    mode: TorchDispatchMode,
    operator: HigherOrderOperator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    name = operator.name()
    if name == "run_dtensor_rng_op":
        with mode:
            return operator.py_kernels[DispatchKey.CUDA](*args, **kwargs)
    if name == "cond":
        condition, then, otherwise, operands = args
        with mode:
            return (then if condition else otherwise)(*operands)
    # Torch's kernels for the others refuse to run under a mode.
    trace.add(Unmodelled(f"the higher-order operator {name}", site()))
    return operator(*args, **kwargs)
