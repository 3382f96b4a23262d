"""The MoE layer: its sizes and options, and the driver that plans every rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from schedproof.core.megakernel.balanced import balance_vector_queue
from schedproof.core.megakernel.builder import build_runtime_config
from schedproof.core.megakernel.compact import compact_sizes, deal_to_all_workers, is_worthwhile
from schedproof.core.megakernel.graph import Graph
from schedproof.core.megakernel.moe_graph import wired_graph
from schedproof.core.megakernel.reorder import (
    DEFAULT_CUBE_CORES,
    pipeline_cube_queue,
    pipeline_vector_queue,
    revise_gmm_task_queue_bwd,
    revise_task_queue,
)
from schedproof.core.megakernel.topology import (
    DispatchMode,
    TaskSplitValue,
    check_choice,
    check_direction,
    check_sizes,
    settle_sizes,
    settle_switches,
)
from schedproof.core.megakernel.udma import (
    ReadyDepth,
    UdmaPolicy,
    placed,
    set_transfer_polling,
    unplaced,
)
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.moe import MoeSizes
from schedproof.specs.megakernel.moe_options import ElementSize, MoeOptions, WeightLayout, is_limit
from schedproof.specs.megakernel.moe_tiling import Tiling

#: Over all ranks. It admits ep 384 with 384 experts, 4,096 tokens and tiles of 128 rows.
MAX_TASKS = 16_000_000

Order = Literal["stage", "vector-pipeline", "cube-pipeline", "pipeline", "balanced"]
ORDERS: tuple[Order, ...] = get_args(Order)
Architecture = Literal[2201, 3510]
TransportEngine = Literal["mte", "udma"]
MoeLowering = Literal["auto", "dense", "compact"]
#: With the vector pipeline alone, the first combine stands before the fourth dispatch. It waits
#: for a back matmul, which stands behind every front matmul, and so waits for that dispatch.
MAX_VECTOR_PIPELINE_EXPERTS = 3


@dataclass(frozen=True, kw_only=True)
class MoeLayer:
    """One direction of one MoE layer, with the tile heights and the device to plan it for."""

    backward: bool = False
    tp: int = TaskSplitValue.tp
    ep: int = TaskSplitValue.ep
    seq_size: int = TaskSplitValue.seq_size
    experts: int = TaskSplitValue.all_expert_num
    top_k: int = TaskSplitValue.top_k
    mode: DispatchMode = "push"
    dispatch_tile: int = 128
    swiglu_tile: int = 128
    combine_tile: int = 128
    hidden: int = 7168
    intermediate: int = 2048
    cube_cores: int = DEFAULT_CUBE_CORES
    order: Order = "stage"
    #: SwiGLU clamps the gate from above, and the other half from both sides.
    swiglu_limit: float | None = None
    clamp_after_silu: bool = False
    weight_layout: WeightLayout = "EIO"
    fp32_weight_grad: bool = False
    #: The bytes of an element of the rows and the weights.
    element_size: ElementSize = 2
    #: Microseconds between looks at an awaited counter. 0 leaves it to the device.
    poll_interval: int = 0
    architecture: Architecture = 2201
    transport: TransportEngine = "mte"
    #: With UDMA: the window of the cores that compute, and the order on the cube cores.
    ready_depth: ReadyDepth = 0
    udma_policy: UdmaPolicy = "two_expert_pipeline"
    #: Whether the transfers carry the bit that selects the UDMA engine on a device.
    udma_flag: bool = False
    #: "auto" is upstream's choice for these sizes.
    lowering: MoeLowering = "auto"

    def __post_init__(self) -> None:
        check_direction(self.backward)
        settle_sizes(self, "tp", "ep", "seq_size", "experts", "top_k")
        tsv = self.split_value()
        settle_sizes(self, "hidden", "intermediate", "cube_cores")
        self._settle_options()
        check_sizes(**{"top_k * seq_size / tp": tsv.per_rank_seq})
        self._settle_tiles(tsv)
        self._refuse_one_core_layer()
        self._check_lowering()
        self._check_transport()
        tasks = self.ep * _sizes(self).layout().task_count
        if tasks > MAX_TASKS:
            raise InputError(
                f"this layer has {tasks:,} tasks over all ranks, and the limit is {MAX_TASKS:,}: "
                "use taller tiles"
            )
        if self.order not in ORDERS:
            raise InputError(f"order must be one of {', '.join(ORDERS)}, not {self.order!r}")
        local = tsv.single_rank_expert_num
        if self.order == "vector-pipeline" and local > MAX_VECTOR_PIPELINE_EXPERTS:
            raise InputError(
                f"the order vector-pipeline can deadlock with more than "
                f"{MAX_VECTOR_PIPELINE_EXPERTS} experts a rank, and this layer has {local}: "
                "use the order pipeline, which pipelines the cube queue too"
            )

    def _settle_options(self) -> None:
        settle_switches(self, "clamp_after_silu", "fp32_weight_grad", "udma_flag")
        for name, choices in (
            ("weight_layout", WeightLayout),
            ("element_size", ElementSize),
            ("architecture", Architecture),
            ("transport", TransportEngine),
            ("ready_depth", ReadyDepth),
            ("udma_policy", UdmaPolicy),
            ("lowering", MoeLowering),
        ):
            check_choice(name, getattr(self, name), get_args(choices))
        settle_sizes(self, "element_size", "architecture")
        settle_sizes(self, "poll_interval", "ready_depth", least=0)
        if self.swiglu_limit is not None:
            if not is_limit(self.swiglu_limit):
                raise InputError(
                    f"swiglu_limit must be above 0 and fit a float32, not {self.swiglu_limit!r}"
                )
            object.__setattr__(self, "swiglu_limit", float(self.swiglu_limit))
        elif self.clamp_after_silu:
            raise InputError("clamp_after_silu needs a swiglu_limit to clamp to")

    def _settle_tiles(self, tsv: TaskSplitValue) -> None:
        settle_sizes(self, "dispatch_tile", "combine_tile", "swiglu_tile")
        if _sizes(self).compact:
            return  # its tasks take every row, whatever the tiles
        rows, tile = tsv.per_expert_seq, self.swiglu_tile
        if rows % tile:
            raise InputError(
                f"swiglu_tile ({tile}) does not divide ep * seq_size / tp ({rows} rows), so "
                f"SwiGLU would leave out the last {rows % tile} rows that an expert can receive"
            )
        if doubt := _sizes(self).coverage.doubt():
            raise InputError(f"{doubt}: use a lower dispatch_tile or combine_tile")

    def _check_lowering(self) -> None:
        if self.lowering == "compact" and (obstacle := _obstacle_to_compact(self)):
            raise InputError(f"compact lowering {obstacle}")

    def _refuse_one_core_layer(self) -> None:
        """Upstream takes a stage of one task for one that is not split, and then does not split
        the next. With one SwiGLU tile that changes no threshold."""
        tiles = _sizes(self).swiglu.tiles
        if self.lowering == "auto" and self.cube_cores == self.experts == 1 < tiles:
            raise InputError(
                "this is the one-core layer (one expert on one cube core), whose "
                "upstream plan deadlocks: each matmul is a single task, so SwiGLU is left as one "
                f"task, while the next matmul waits for {tiles} signals. Use more cube cores, or "
                "ask for the lowering dense, which keeps every tile"
            )

    def _check_transport(self) -> None:
        if self.transport != "udma":
            for name in ("ready_depth", "udma_policy", "udma_flag"):
                if getattr(self, name) != getattr(MoeLayer, name):
                    raise InputError(f"{name} needs the transport udma")
        elif self.architecture != 3510:
            raise InputError("the transport udma needs the architecture 3510")
        elif self.order != MoeLayer.order:
            raise InputError(
                f"the transport udma cannot have the order {self.order}: udma_policy sets the order"
            )

    def split_value(self, rank: int = 0) -> TaskSplitValue:
        return TaskSplitValue(
            self.tp, self.ep, self.seq_size, self.experts, self.top_k, self.mode, rank
        )


def _obstacle_to_compact(layer: MoeLayer) -> str:
    if layer.mode != "push":
        return "needs the mode push: the device cannot share out the rows that it pulls"
    if layer.architecture != 2201:
        return f"needs the architecture 2201, not {layer.architecture}"
    if layer.order in ("vector-pipeline", "cube-pipeline"):
        return f"pipelines both queues, so it cannot have the order {layer.order}"
    if layer.order == "balanced":
        return "shares the rows evenly at run time, so it cannot have the order balanced"
    return ""


def _sizes(layer: MoeLayer) -> MoeSizes:
    dense, tokens = _dense_sizes(layer), layer.split_value().per_expert_seq_to_other
    if layer.lowering == "dense" or _obstacle_to_compact(layer):
        return dense
    # Upstream has no choice of order, so whoever names another one asks for an order of tiles.
    chosen = layer.order == "stage" and is_worthwhile(dense, tokens)
    return compact_sizes(dense, tokens) if chosen or layer.lowering == "compact" else dense


def _dense_sizes(layer: MoeLayer) -> MoeSizes:
    tsv = layer.split_value()
    return MoeSizes(
        backward=bool(layer.backward),
        pull=layer.mode == "pull",
        ranks=layer.ep,
        local_experts=tsv.single_rank_expert_num,
        cube_cores=layer.cube_cores,
        dispatch=Tiling.covering(tsv.per_expert_seq_to_other, layer.dispatch_tile),
        swiglu=Tiling(tsv.per_expert_seq // layer.swiglu_tile, layer.swiglu_tile),
        combine=Tiling.covering(tsv.per_expert_seq_to_other, layer.combine_tile),
        rows=tsv.per_rank_seq,
        hidden=layer.hidden,
        intermediate=layer.intermediate,
        options=MoeOptions(**{f.name: getattr(layer, f.name) for f in fields(MoeOptions)}),
    )


def build_moe_graph(layer: MoeLayer) -> Graph:
    """The layer's operators, wired expert by expert."""
    return wired_graph(_sizes(layer), join=layer.split_value().all_event_num)


def plan_moe(layer: MoeLayer, *, reorder: bool = True) -> list[RuntimeConfigC]:
    """Every rank's runtime config. Nothing here is proved: pass the list to `verify`."""
    return list(planned_ranks(layer, reorder=reorder))


def planned_ranks(layer: MoeLayer, *, reorder: bool = True) -> Iterator[RuntimeConfigC]:
    """`plan_moe`, a rank at a time: at 576 bytes a task, all the tables can take gigabytes."""
    graph, tsv = build_moe_graph(layer), layer.split_value()
    for rank in range(layer.ep):
        config = build_runtime_config(graph, tsv, rank)
        if _sizes(layer).compact:
            deal_to_all_workers(config)
        if layer.transport == "udma":
            set_transfer_polling(config, graph.layout)
            config = placed(config, graph.layout, rank, layer.ready_depth)
        yield _reordered_rank(config, layer, rank) if reorder else config


def reordered(configs: Sequence[RuntimeConfigC], layer: MoeLayer) -> list[RuntimeConfigC]:
    """`configs` after RATR and, backward, the GMM interleave, in the layer's `order`.

    Only the queues are new. The task tables, which are large, are shared with `configs`.
    """
    return [_reordered_rank(config, layer, rank) for rank, config in enumerate(configs)]


def _reordered_rank(original: RuntimeConfigC, layer: MoeLayer, rank: int) -> RuntimeConfigC:
    sizes, tsv = _sizes(layer), layer.split_value(rank)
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
