"""What no event can state. Its use is noted by name, and the run goes on as far as it can."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from schedproof.recorder.cuda.patching import constant, patch
from schedproof.recorder.imports import after_import
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled

IPC = "memory or an event shared between processes (CUDA IPC)"
TRITON = "a Triton kernel"
_GRAPH = "a CUDA graph"
_POOL = "a memory pool (torch.cuda.MemPool)"
_ALLOCATOR = "an allocator other than the caching one"
_SYMMETRIC = "symmetric memory"


def report_unmodelled(what: str) -> None:
    trace.add(Unmodelled(what, site()))


def announcing(what: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def announced(*args: Any, **kwargs: Any) -> Any:
        report_unmodelled(what)
        return function(*args, **kwargs)

    return announced


class _Inert:
    """Takes any call of any public method, and any `with`, and does nothing."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        return constant(None)


def _inert(name: str, what: str) -> type:
    return type(name, (_Inert,), {"__init__": announcing(what, constant(None))})


def install() -> None:
    nothing = constant(None)
    graphs = {
        "CUDAGraph": _inert("CUDAGraph", _GRAPH),
        "graph": _inert("graph", _GRAPH),
        "graph_pool_handle": constant((0, 1)),
        "make_graphed_callables": announcing(_GRAPH, lambda callables, *args, **kwargs: callables),
    }
    allocators = {
        "MemPool": _inert("MemPool", _POOL),
        "use_mem_pool": announcing(_POOL, constant(contextlib.nullcontext())),
        "CUDAPluggableAllocator": _inert("CUDAPluggableAllocator", _ALLOCATOR),
        "change_current_allocator": announcing(_ALLOCATOR, nothing),
        "caching_allocator_enable": announcing(_ALLOCATOR, nothing),
        "caching_allocator_disabled": announcing(_ALLOCATOR, constant(contextlib.nullcontext())),
    }
    patch(torch.cuda, **graphs, **allocators)
    patch(torch.cuda.graphs, **graphs, _cuda_isCurrentStreamCapturing=constant(False))
    patch(torch.cuda.memory, **allocators)
    for module in (torch.accelerator, torch.accelerator.graphs):
        patch(module, Graph=_inert("Graph", _GRAPH))
    _announce(torch.UntypedStorage, IPC, "_share_cuda_")
    _announce(torch.cuda, "a kernel compiled at run time", "_compile_kernel")
    _announce(
        torch.cuda.jiterator, "a jiterator kernel", "_create_jit_fn", "_create_multi_output_jit_fn"
    )
    after_import("torch.distributed._symmetric_memory", _announce_symmetric_memory)
    after_import("triton.runtime.jit", _skip_triton_kernels)


def _announce(owner: object, what: str, *names: str) -> None:
    patch(owner, **{name: announcing(what, getattr(owner, name)) for name in names})


def _announce_symmetric_memory(module: Any) -> None:
    _announce(module, _SYMMETRIC, "get_symm_mem_workspace", "get_mem_pool")
    patch(
        module,
        empty=announcing(_SYMMETRIC, lambda *args, **kwargs: torch.empty(*args, **kwargs)),
        rendezvous=announcing(_SYMMETRIC, constant(_Inert())),
    )


def _skip_triton_kernels(module: Any) -> None:
    # `kernel[grid](...)` launches a plain kernel, an autotuned one and an interpreted one alike.
    launch = announcing(TRITON, constant(None))
    patch(module.KernelInterface, __getitem__=constant(launch))
    patch(module.JITFunction, run=launch)
