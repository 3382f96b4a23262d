"""`torch.compile(model, backend="schedproof")`: overlaps and proves forward and backward."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import list_mode_options
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from schedproof.frontends.compiling import OUTSIDE, Overlapper, has_peers
from schedproof.specs.errors import InputError


def backend(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """A graph that can be neither proved nor refuted runs in its own order, with a warning."""
    overlapper, notes = Overlapper(options or {}), _notes_on(mode)
    if has_peers() and _may_miss_collectives(graph):
        warnings.warn(OUTSIDE, stacklevel=1)

    def compiler(module: fx.GraphModule, _inputs: Sequence[Any]) -> Any:
        report = overlapper.overlap(module)
        overlapper.publish(replace(report, notes=[*report.notes, *notes]))
        return make_boxed_func(module.forward)

    compile_graph = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=compiler,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return compile_graph(graph, inputs)


def _may_miss_collectives(graph: fx.GraphModule) -> bool:
    """Dynamo cut the graph short, or nothing in it can communicate though the program does."""
    if getattr(getattr(graph, "compile_subgraph_reason", None), "graph_break", False):
        return True
    parts = (each for each in graph.modules() if isinstance(each, fx.GraphModule))
    return not any(_may_communicate(node) for part in parts for node in part.graph.nodes)


def _may_communicate(node: fx.Node) -> bool:
    """A subclass such as DTensor shows its collectives only when it is traced further."""
    subclass = is_traceable_wrapper_subclass(node.meta.get("example_value"))
    return subclass or "c10d" in str(node.target)


def _notes_on(mode: str | None) -> list[str]:
    if mode in (None, "default"):
        return []
    if mode not in (modes := list_mode_options()):
        raise InputError(f"torch.compile has no mode {mode!r}; it has {', '.join(modes)}")
    return [
        f"mode={mode!r} changes nothing here: it tunes Inductor's kernels and CUDA graphs, and "
        f"this back end runs torch's own kernels; inductor_options() keeps Inductor's"
    ]
