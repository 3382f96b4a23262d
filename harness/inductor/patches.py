"""Calls the hook at the points of a compile for which Inductor has no option that would do.

Its options for graph passes hold the user's own, which ours would replace, or be replaced by. Its
one callback for emitted code is a global that test helpers overwrite, and the proof would then be
skipped in silence. So these functions are wrapped, once, and each wrapper only calls the original
unless the compile in progress has our hook among its options.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from torch import fx
from torch._inductor import compile_fx, config
from torch._inductor.fx_passes import post_grad
from torch._inductor.output_code import CompiledFxGraph
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from schedproof.inductor.gate import gated
from schedproof.inductor.hook import OverlapHook
from schedproof.inductor.private import HOOK

_WRAPPED: set[tuple[object, str]] = set()


def install() -> None:
    _wrap(compile_fx, "post_grad_passes", _graph_passes)
    _wrap(GraphTransformObserver, "apply_gm_pass", _observed_pass)
    _wrap(GraphTransformObserver, "apply_graph_pass", _observed_pass)
    _wrap(post_grad, "micro_pipeline_tp_pass", _async_tp_pass)
    _wrap(CompiledFxGraph, "post_compile", _post_compile)


def _wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """`around` gets the hook, the original call ready to be made, and that call's arguments."""
    if (owner, name) in _WRAPPED:
        return
    original = getattr(owner, name)
    _WRAPPED.add((owner, name))  # only now, or a second try would go on without a missing name

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        hook = getattr(config, HOOK)
        if not isinstance(hook, OverlapHook):
            return original(*args, **kwargs)
        return around(hook, partial(original, *args, **kwargs), *args, **kwargs)

    setattr(owner, name, wrapper)


def _graph_passes(
    hook: OverlapHook, run: Callable[[], None], gm: fx.GraphModule, *_: Any, **__: Any
) -> None:
    hook.around_graph_passes(gm, run)


def _observed_pass(
    _hook: OverlapHook, run: Callable[[], Any], observer: GraphTransformObserver, *_: Any, **__: Any
) -> Any:
    return gated(observer.gm.graph, observer.passname, run)


def _async_tp_pass(_hook: OverlapHook, run: Callable[[], Any], graph: fx.Graph) -> Any:
    return gated(graph, "micro_pipeline_tp_pass", run)


def _post_compile(
    hook: OverlapHook, run: Callable[[], None], compiled: CompiledFxGraph, *_: Any, **__: Any
) -> None:
    """Inductor calls this for every graph, whether it was compiled or found in either cache."""
    hook.around_loading(compiled, run)
