"""Where a tensor claims to lie, and its copies between the host and the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

from schedproof.recorder.blocks import on_device
from schedproof.recorder.cuda.devices import as_device, own_device, use_device
from schedproof.recorder.cuda.unmodelled import report_unmodelled
from schedproof.recorder.trace import thread
from schedproof.specs.recording.events import Pool

BASE: Any = torch._C.TensorBase
CPU = torch.device("cpu")


def is_truthful() -> bool:
    """Kernels and the recorder are told where memory really lies."""
    return thread.in_kernel or thread.quiet


def claims_device(tensor: torch.Tensor) -> bool:
    return not is_truthful() and on_device(tensor)


def claimed_device(tensor: torch.Tensor) -> torch.device:
    if claims_device(tensor):
        return own_device()
    with torch._C.DisableTorchFunction():
        return BASE.device.__get__(tensor)  # type: ignore[no-any-return]


@contextmanager
def placing(where: Pool | Literal["host"]) -> Iterator[None]:
    was, thread.placing = thread.placing, where
    try:
        yield
    finally:
        thread.placing = was


def moved(tensor: torch.Tensor, device: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    """`tensor.to(device, ...)`. Both memories are the CPU's, so a crossing must force its copy."""
    target = as_device(device)
    if target.type not in ("cuda", "cpu"):
        return BASE.to(tensor, target, *args, **kwargs)  # type: ignore[no-any-return]
    if thread.compiling:  # a graph has one memory
        return BASE.to(tensor, CPU, *args, **kwargs)  # type: ignore[no-any-return]
    inward = target.type == "cuda"
    if inward:
        use_device(target)
        if tensor.layout != torch.strided:
            report_unmodelled("a sparse tensor on the device")
    source = tensor.device
    crossing = source.type != target.type
    kwargs.update(zip(("dtype", "non_blocking", "copy"), args, strict=False))
    if crossing:
        kwargs["copy"] = True
    with placing("device" if inward else "host"):
        result: torch.Tensor = BASE.to(tensor, CPU, **kwargs)
    if crossing and result.grad_fn is not None:
        # Autograd sees one device, and would leave the gradient where it is.
        result.grad_fn.register_hook(
            lambda gradients, _: tuple(g if g is None else g.to(source) for g in gradients)
        )
    return result
