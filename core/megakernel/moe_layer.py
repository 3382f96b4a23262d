"""An MoE layer's sizes and options, and the lowering that they lead to."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from schedproof.core.megakernel.compact import compact_sizes, is_worthwhile
from schedproof.core.megakernel.reorder import (
    DEFAULT_CUBE_CORES,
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
)
from schedproof.specs.errors import InputError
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
    swiglu_limit: float | None = MoeOptions.swiglu_limit
    clamp_after_silu: bool = MoeOptions.clamp_after_silu
    weight_layout: WeightLayout = MoeOptions.weight_layout
    fp32_weight_grad: bool = MoeOptions.fp32_weight_grad
    #: The bytes of an element of the rows and the weights.
    element_size: ElementSize = MoeOptions.element_size
    #: Microseconds between looks at an awaited counter. 0 leaves it to the device.
    poll_interval: int = MoeOptions.poll_interval
    architecture: Architecture = 2201
    transport: TransportEngine = "mte"
    #: With UDMA: the window of the cores that compute, and the order on the cube cores.
    ready_depth: ReadyDepth = 0
    udma_policy: UdmaPolicy = "two_expert_pipeline"
    #: Whether the transfers carry the bit that selects the UDMA engine on a device.
    udma_flag: bool = MoeOptions.udma_flag
    #: "auto" is upstream's choice for these sizes, and dense for a plan that is left in task order.
    lowering: MoeLowering = "auto"

    def __post_init__(self) -> None:
        check_direction(self.backward)
        settle_sizes(self, "tp", "ep", "seq_size", "experts", "top_k")
        tsv = self.split_value()
        settle_sizes(self, "hidden", "intermediate", "cube_cores")
        self._settle_options()
        check_sizes(**{"top_k * seq_size / tp": tsv.per_rank_seq})
        self._settle_tiles(tsv)
        self._check_lowering()
        self._check_transport()
        tasks = self.ep * kernel_sizes(self).layout().task_count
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
        if kernel_sizes(self).compact:
            return  # its tasks take every row, whatever the tiles
        rows, tile = tsv.per_expert_seq, self.swiglu_tile
        if rows % tile:
            raise InputError(
                f"swiglu_tile ({tile}) does not divide ep * seq_size / tp ({rows} rows), so "
                f"SwiGLU would leave out the last {rows % tile} rows that an expert can receive"
            )
        # If the tokens alone overflow, no tile helps. The layer is planned, and is not proved.
        coverage = kernel_sizes(self).coverage
        if coverage.reach > coverage.tokens and (doubt := coverage.doubt()):
            raise InputError(f"{doubt}: use a lower dispatch_tile or combine_tile")

    def _check_lowering(self) -> None:
        if self.lowering == "compact" and (obstacle := _obstacle_to_compact(self)):
            raise InputError(f"compact lowering {obstacle}")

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
        """This layer's sizes for one rank, in the form that the reorders take."""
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


def kernel_sizes(layer: MoeLayer) -> MoeSizes:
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


def for_task_order(layer: MoeLayer) -> MoeLayer:
    """The layer to plan for someone who will reorder it, and who counts its tasks by its tiles."""
    if layer.lowering == "auto":
        with suppress(InputError):  # some layers have a compact plan only
            return replace(layer, lowering="dense")
    return layer


def refuse_one_core_layer(layer: MoeLayer) -> None:
    """Upstream takes a stage of one task for one that is not split, and then does not split the
    next. With one SwiGLU tile that changes no threshold."""
    tiles = kernel_sizes(layer).swiglu.tiles
    if layer.lowering == "auto" and layer.cube_cores == layer.experts == 1 < tiles:
        raise InputError(
            "this is the one-core layer (one expert on one cube core), whose upstream plan "
            "deadlocks: each matmul is a single task, so SwiGLU is left as one task, while the "
            f"next matmul waits for {tiles} signals. Use more cube cores, or keep every tile with "
            '--lowering dense (in Python, lowering="dense")'
        )
