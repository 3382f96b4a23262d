"""The forward and backward graphs that AOTAutograd hands to a back end."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from torch import Tensor, fx
from torch._functorch import aot_autograd, config

from schedproof.recorder.blocks import block_of
from schedproof.recorder.compiled.generated import compile_graph
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.regions import running_graph
from schedproof.recorder.trace import thread

_COMPILE: Any = vars(aot_autograd)["aot_stage2_compile"]


def install() -> None:
    patch(aot_autograd, aot_stage2_compile=_compile)
    # Only while Dynamo compiles can a failure still leave the frame uncompiled. A cache hit would
    # pass these hooks by.
    patch(config, force_non_lazy_backward_lowering=True, enable_autograd_cache=False)


def _compile(state: Any, capture: Any, partition: Any, *compilers: Any, **named: Any) -> Any:
    return _COMPILE(
        state,
        capture,
        partition,
        *map(_recorded, compilers),
        **{name: _recorded(compiler) for name, compiler in named.items()},
    )


def _recorded(compiler: Any) -> Any:
    """Autograd calls a backward graph long after the region has returned, so each is wrapped."""
    if compiler is None or not thread.compiling:
        return compiler
    device = thread.cpu_means_device

    def compile_recorded(module: fx.GraphModule, inputs: Any) -> Callable[..., Any]:
        if device:
            _place_constants(module)
        compiled = compile_graph(compiler, module, inputs, device=device)

        def run(*args: Any) -> Any:
            with running_graph(device=device):
                return compiled(*args)

        patch(run, _boxed_call=getattr(compiled, "_boxed_call", False))
        return run

    return compile_recorded


def _place_constants(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="get_attr"):
        if type(constant := attrgetter(node.target)(module)) is Tensor:
            block_of(constant, "device")
