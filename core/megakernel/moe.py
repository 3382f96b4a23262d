"""Plans every rank of an MoE layer, and puts its queues in the layer's order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedproof.core.megakernel.balanced import balance_vector_queue
from schedproof.core.megakernel.builder import build_runtime_config
from schedproof.core.megakernel.compact import deal_to_all_workers
from schedproof.core.megakernel.graph import Graph
from schedproof.core.megakernel.moe_graph import wired_graph
from schedproof.core.megakernel.moe_layer import (
    MoeLayer,
    for_task_order,
    kernel_sizes,
    refuse_one_core_layer,
)
from schedproof.core.megakernel.reorder import (
    pipeline_cube_queue,
    pipeline_vector_queue,
    revise_gmm_task_queue_bwd,
    revise_task_queue,
)
from schedproof.core.megakernel.udma import (
    placed,
    set_transfer_polling,
    unplaced,
)
from schedproof.specs.megakernel.config import RuntimeConfigC


def build_moe_graph(layer: MoeLayer) -> Graph:
    """The layer's operators, wired expert by expert, as for `plan_moe(layer, reorder=False)`."""
    return _graph(for_task_order(layer))


def _graph(layer: MoeLayer) -> Graph:
    return wired_graph(kernel_sizes(layer), join=layer.split_value().all_event_num)


def plan_moe(layer: MoeLayer, *, reorder: bool = True) -> list[RuntimeConfigC]:
    """Every rank's runtime config. Nothing here is proved: pass the list to `verify`."""
    return list(planned_ranks(layer, reorder=reorder))


def planned_ranks(layer: MoeLayer, *, reorder: bool = True) -> Iterator[RuntimeConfigC]:
    """`plan_moe`, a rank at a time: at 576 bytes a task, all the tables can take gigabytes."""
    layer = layer if reorder else for_task_order(layer)
    refuse_one_core_layer(layer)
    graph, tsv = _graph(layer), layer.split_value()
    for rank in range(layer.ep):
        config = build_runtime_config(graph, tsv, rank)
        if kernel_sizes(layer).compact:
            deal_to_all_workers(config)
        if layer.transport == "udma":
            set_transfer_polling(config, graph.layout)
            config = placed(config, graph.layout, rank, layer.ready_depth)
        yield _reordered_rank(config, layer, rank) if reorder else config


def reordered(configs: Sequence[RuntimeConfigC], layer: MoeLayer) -> list[RuntimeConfigC]:
    """`configs` after RATR and, backward, the GMM interleave, in the layer's `order`.

    Only the queues are new. The task tables, which are large, are shared with `configs`.
    """
    layer = for_task_order(layer)
    return [_reordered_rank(config, layer, rank) for rank, config in enumerate(configs)]


def _reordered_rank(original: RuntimeConfigC, layer: MoeLayer, rank: int) -> RuntimeConfigC:
    sizes, tsv = kernel_sizes(layer), layer.split_value(rank)
    count = {stage.name: stage.count for stage in sizes.layout().stages}
    swiglu = count["swiglu_grad" if layer.backward else "swiglu"]
    udma = layer.transport == "udma"
    if udma:
        original = unplaced(original)
    config = replace(
        original,
        cube_task_indices=original.cube_task_indices.copy(),
        vector_task_indices=original.vector_task_indices.copy(),
    )
    revise_task_queue(config, tsv, count["dispatch"], swiglu, count["combine"])
    if layer.backward:
        revise_gmm_task_queue_bwd(config, tsv, count["act_grad"], layer.cube_cores)
    if udma:
        if layer.udma_policy == "two_expert_pipeline":
            pipeline_cube_queue(config, sizes)
        return placed(config, sizes.layout(), rank, layer.ready_depth)
    if layer.order == "balanced":
        balance_vector_queue(config, sizes)
    if sizes.compact or layer.order in ("vector-pipeline", "pipeline"):
        pipeline_vector_queue(config, sizes)
    if sizes.compact or layer.order in ("cube-pipeline", "pipeline"):
        pipeline_cube_queue(config, sizes)
    return config
