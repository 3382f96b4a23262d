"""The private names of torch that this package rests on."""

from pkgutil import resolve_name

import torch

from schedproof.specs.errors import InputError

#: The one option of Inductor's that we set.
HOOK = "_pre_fusion_custom_pass"

NAMES = (
    f"torch._inductor.config:{HOOK}",
    "torch._inductor.config:post_grad_custom_post_pass",
    "torch._inductor.codecache:BypassFxGraphCache",
    "torch._inductor.compile_fx:post_grad_passes",
    "torch._inductor.custom_graph_pass:CustomSchedulerPass",
    "torch._inductor.custom_graph_pass:get_custom_graph_passes",
    "torch._inductor.custom_graph_pass:get_hash_for_files",
    "torch._inductor.dependencies:WeakDep.is_fake",
    "torch._inductor.fx_passes.post_grad:micro_pipeline_tp_pass",
    "torch._inductor.ir:ExternKernelAlloc",
    "torch._inductor.ir:ExternKernelOut",
    "torch._inductor.ir:MultiOutput",
    "torch._inductor.output_code:CompiledFxGraph.post_compile",
    "torch._inductor.output_code:CompiledFxGraph.write_to_disk",
    "torch._inductor.pattern_matcher:stable_topological_sort",
    "torch._inductor.scheduler:BaseSchedulerNode.add_fake_dep",
    "torch._inductor.scheduler:BaseSchedulerNode.set_read_writes",
    "torch._inductor.scheduler:Scheduler.compute_ancestors",
    "torch._inductor.utils:is_collective",
    "torch._inductor.utils:is_wait",
    "torch._inductor.virtualized:V",
    "torch.fx.passes.graph_transform_observer:GraphTransformObserver.apply_gm_pass",
    "torch.fx.passes.graph_transform_observer:GraphTransformObserver.apply_graph_pass",
)


def require_hooks() -> None:
    for name in NAMES:
        try:
            resolve_name(name)
        except (AttributeError, ImportError):
            raise InputError(
                f"inductor_options needs {name.replace(':', '.')}, which torch {torch.__version__} "
                'lacks. It is tested with torch 2.13; backend="schedproof" needs no such hook'
            ) from None
