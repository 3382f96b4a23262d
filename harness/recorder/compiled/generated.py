"""Inductor's code. Its wrapper really runs, so its launches, waits and reuse of buffers are seen.

Its allocations and its C++ kernels pass the dispatcher by, and are recorded here. Kernels take long
to build. So a graph of ATen's operators alone, which keeps its buffers to itself and to one stream,
runs as Inductor has split it, with no generated code.
"""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.debugging import boxed_nop

from schedproof.recorder.arrivals import land_results
from schedproof.recorder.compiled.frames import UncompilableError
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.distributed.operators import COLLECTIVES, before_use
from schedproof.recorder.host import note_hollow
from schedproof.recorder.operators import accesses
from schedproof.recorder.operators.operands import operands_of
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Compiled, Unmodelled

_WAIT = torch.ops._c10d_functional.wait_tensor.default
_KERNEL = "a fused kernel"
#: Tuning and CUDA graphs need a GPU, a cache may hold another rank's code, and the rest is slow.
_SETTINGS = {
    "max_autotune": False,
    "max_autotune_gemm": False,
    "coordinate_descent_tuning": False,
    "triton.cudagraphs": False,
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "compile_threads": 1,
    "cpp.vec_isa_ok": False,
    "cpp_cache_precompile_headers": False,
}
#: With other values, kernels would run unseen.
_REQUIRED = {"cpp_wrapper": False, "fx_wrapper": False, "cpu_backend": "cpp", "freezing": False}
_in_inductor = ContextVar("in_inductor", default=False)


def install(compile_fx: Any) -> None:
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile

    compile_real, build = compile_fx.compile_fx, AsyncCompile.cpp_pybinding

    def compile_recorded(*args: Any, config_patches: Any = None, **kwargs: Any) -> Any:
        if _in_inductor.get():  # It calls itself, once it has applied the patches.
            return compile_real(*args, config_patches=config_patches, **kwargs)
        settings = {**(config_patches or {}), **_SETTINGS}
        for name, value in _REQUIRED.items():
            if (given := settings.get(name, getattr(config, name))) != value:
                raise UncompilableError(f"Inductor is given {name}={given!r}")
        token = _in_inductor.set(True)
        try:
            return compile_real(*args, config_patches=settings, **kwargs)
        finally:
            _in_inductor.reset(token)

    patch(compile_fx, compile_fx=compile_recorded)
    patch(AsyncCompile, cpp_pybinding=lambda *args: _recorded(build(*args), args[1]))
    patch(torch._C._dynamo.guards, _empty_strided_cpu=_allocate)


def compile_graph(compiler: Any, module: fx.GraphModule, inputs: Any, *, device: bool) -> Any:
    if not _in_inductor.get():
        return compiler(module, inputs)
    calls = [
        node
        for each in module.modules()
        if isinstance(each, fx.GraphModule)
        for node in each.graph.nodes
        if node.op == "call_function"
    ]
    if all(getattr(node.target, "namespace", "aten") in ("aten", "prims") for node in calls):
        trace.add(Compiled("split", site()))
        return boxed_nop(module, inputs)
    if doubt := _doubt(calls, device=device):
        trace.add(Unmodelled(doubt, site(), possible=True))
    compiled = compiler(module, inputs)
    trace.add(Compiled("generated-on-cpu" if device else "generated", site()))
    return compiled


def _doubt(calls: list[fx.Node], *, device: bool) -> str:
    """Inductor keeps a launch's input from reuse only until a wait that is directly on its result.

    Whether it does reuse one depends on how kernels are fused, which differs on a GPU.
    """
    for node in calls:
        if device and node.target in COLLECTIVES and not _is_awaited(node):
            return f"Inductor's GPU code for a launch that is not awaited directly ({node.name})"
        source = node.args[0] if node.target is torch.ops.aten.as_strided.default else None
        if isinstance(source, fx.Node) and source.op == "placeholder":
            return "a kernel of Inductor's that may reach outside its operand (as_strided)"
    return ""


def _is_awaited(node: fx.Node) -> bool:
    if node.target is _WAIT or getattr(node.target, "namespace", "") == "_dtensor":
        return True
    parts = [user for user in node.users if user.target is operator.getitem]
    return all(any(user.target is _WAIT for user in each.users) for each in parts or [node])


def _allocate(sizes: Any, strides: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")


def _recorded(kernel: Callable[..., None], types: list[str]) -> Callable[..., None]:
    """A kernel reads its `const` pointers' tensors, and is taken to write all of the others'."""

    def launch(*args: Any) -> None:
        given = [pair for pair in zip(args, types, strict=True) if isinstance(pair[0], Tensor)]
        tensors = [tensor for tensor, _ in given]
        with torch._C.DisableTorchFunction():
            before_use(tensors)
            land_results(tensors)
            reads = operands_of(tensor for tensor, kind in given if kind.startswith("const"))
            writes = operands_of(tensor for tensor, kind in given if not kind.startswith("const"))
            blocks = [block for _, block in reads + writes]
            if any(block.hollow for block in blocks):
                for tensor, block in writes:
                    block.hollow = True
                    note_hollow(tensor.untyped_storage())
            else:
                kernel(*args)
            on_device = any(block.memory == "device" for block in blocks)
            ran = accesses.ran_on_device if on_device else accesses.ran_on_host
            ran(_KERNEL, site(), reads, writes)

    return launch
