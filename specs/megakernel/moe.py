"""The MoE kernel, forward and backward: its stages, and the argument slots that they use."""

from dataclasses import dataclass, field, replace
from typing import Any

from schedproof.specs.megakernel.compact import compacted, range_cells
from schedproof.specs.megakernel.config import NONE, Core, DynamicData, RuntimeConfigC, TaskType
from schedproof.specs.megakernel.kernel import KernelLayout, Stage, StageOperand
from schedproof.specs.megakernel.moe_options import CLAMP_AFTER_SILU, MoeOptions
from schedproof.specs.megakernel.moe_stages import Activation, Matmul, Terminate, Transfer
from schedproof.specs.megakernel.moe_tiling import Coverage, Tiling
from schedproof.specs.megakernel.udma import UDMA_FLAG

#: A matmul's tiling slot is all that tells it from the other matmuls.
ACT_GRAD_TILING, W2_GRAD_TILING = 20, 23
_MATMUL_SPLIT = 4096
_MOE_DYNAMIC_TYPE = 101
_ROUTING = (
    "the routing tables pack each (source, expert) range apart, in buffers that are large "
    "enough, and a token's experts are distinct"
)
_OWN_MEMORY = "no two buffers share memory"
_SHARED_MEMORY = "d_input (dX) is the buffer named received, and no other buffers share memory"


@dataclass(frozen=True, kw_only=True)
class MoeSizes:
    backward: bool
    pull: bool
    ranks: int
    local_experts: int
    cube_cores: int
    #: Transfers cut the rows of one (rank, expert), and SwiGLU those of one expert from all ranks.
    dispatch: Tiling
    swiglu: Tiling
    combine: Tiling
    #: Tokens a rank times top-k: the nominal length of the row tensors.
    rows: int
    hidden: int
    intermediate: int
    options: MoeOptions = field(default_factory=MoeOptions)
    #: Whether tasks share out the routed rows. A tiling's `tiles` is then their number.
    compact: bool = False

    @property
    def coverage(self) -> Coverage:
        return Coverage(
            dispatch=self.dispatch,
            swiglu=self.swiglu,
            combine=self.combine,
            ranks=self.ranks,
            experts=self.ranks * self.local_experts,
            rows=self.rows,
            hidden=self.hidden,
        )

    def layout(self) -> KernelLayout:
        if not self.compact:
            return self._tiled_layout()
        cells = range_cells(
            dispatch=self.dispatch.tiles,
            activation=self.swiglu.tiles,
            combine=self.combine.tiles,
            ranks=self.ranks,
        )
        return compacted(self._tiled_layout(), cells)

    def _tiled_layout(self) -> KernelLayout:
        stages = self._backward() if self.backward else self._forward()
        terminate = Terminate(
            name="terminate",
            task_type=TaskType.TERMINATE,
            queue=Core.VECTOR,
            count=1,
            result=next(s for s in stages if s.name == "combine").outputs[0].name,
            rows=self.ranks * self.local_experts * self.coverage.tokens,
        )
        poll = self.options.poll_interval
        floats = "FP32" if self.options.element_size == 4 else "BF16"
        kernel = f"the kernel is the {floats} one"
        lanes = f"{kernel}, with a vector lane per cube core"
        return KernelLayout(
            name=f"MoE {'backward' if self.backward else 'forward'}",
            ranks=self.ranks,
            stages=tuple(replace(s, poll_interval=poll) for s in (*stages, terminate)),
            cube_cores=self.cube_cores,
            vector_lanes=self.cube_cores,  # of the 2C vector cores, only the odd ones work
            task_num=sum(stage.count for stage in stages) + self.backward,
            dynamic_data=DynamicData(
                _MOE_DYNAMIC_TYPE, 19 if self.backward else 6, self.local_experts, -1
            ),
            protocol_version=int(self.pull),
            token_limit=self.coverage.assumption(),
            assumptions=(_ROUTING, lanes, _OWN_MEMORY),
            lane_assumptions=(lanes, f"{kernel}, and each core follows its worker queue"),
            doubt=self.coverage.doubt(),
        )

    def _forward(self) -> list[Stage]:
        h, i = self.hidden, self.intermediate
        received = replace(self._rows("received", 0, h), listed=False)
        up, hidden = self._rows("up", 7, 2 * i), self._rows("hidden", 8, i)
        down = self._rows("down", 11, h)
        w1, w2 = self._weight("w1", 5, h, 2 * i), self._weight("w2", 9, i, h)
        return [
            self._transfer("dispatch", StageOperand("tokens", 2), received, (1, 3, 4)),
            self._matmul("up_proj", 17, received, w1, 6, replace(up, listed=False)),
            self._activation("swiglu", TaskType.SWIGLU, 18, (up,), hidden),
            self._matmul("down_proj", 19, hidden, w2, 10, down),
            self._transfer("combine", down, StageOperand("output", 12), (13, 14, 15)),
        ]

    def _backward(self) -> list[Stage]:
        h, i = self.hidden, self.intermediate
        received, up = self._rows("received", 0, h), self._rows("saved_up", 9, 2 * i)
        d_hidden, d_up = self._rows("d_hidden", 8, i), self._rows("d_up", 10, 2 * i)
        d_input = self._rows("d_input", 12, h)
        w2, w1 = self._weight("w2", 7, i, h), self._weight("w1", 11, h, 2 * i)
        hidden, tokens = self._rows("saved_hidden", 5, i), self._rows("saved_input", 17, h)
        d_output, d_w2, d_tokens, d_w1 = (
            StageOperand(name, slot, listed=True)
            for name, slot in (("d_output", 2), ("d_w2", 6), ("d_tokens", 13), ("d_w1", 18))
        )
        return [
            self._transfer("dispatch", d_output, received, (1, 3, 4)),
            self._matmul("act_grad", ACT_GRAD_TILING, received, w2, 19, d_hidden),
            self._weight_grad("w2_grad", W2_GRAD_TILING, hidden, received, d_w2),
            self._activation("swiglu_grad", TaskType.SWIGLU_GRAD, 24, (d_hidden, up), d_up),
            self._matmul("gate_grad", 21, d_up, w1, 19, d_input),
            self._transfer("combine", d_input, d_tokens, (14, 15, 16)),
            self._weight_grad("w1_grad", 22, tokens, d_up, d_w1),
        ]

    def _rows(self, name: str, slot: int, width: int) -> StageOperand:
        size = self.options.element_size
        return StageOperand(name, slot, (self.rows, width), size, listed=True, dynamic=True)

    def _weight(self, name: str, slot: int, *dims: int) -> StageOperand:
        """`dims` are the forward matmul's input and output widths."""
        eoi = self.options.weight_layout == "EOI"
        return StageOperand(
            name,
            slot,
            (self.local_experts, *(reversed(dims) if eoi else dims)),
            self.options.element_size,
            listed=True,
            transposed=eoi != self.backward,
        )

    def _weight_grad(
        self,
        name: str,
        tiling_slot: int,
        saved: StageOperand,
        grad: StageOperand,
        out: StageOperand,
    ) -> Stage:
        """It is written in the weight's own layout, so under EOI the factors change places."""
        options = self.options
        left, right = (grad, saved) if options.weight_layout == "EOI" else (saved, grad)
        out = replace(out, element_size=4 if options.fp32_weight_grad else options.element_size)
        return self._matmul(name, tiling_slot, replace(left, transposed=True), right, 19, out)

    def _experts(self) -> dict[str, Any]:
        return {
            "ranks": self.ranks,
            "local_experts": self.local_experts,
            "tokens": self.coverage.tokens,
        }

    def _transfer(
        self, name: str, data: StageOperand, target: StageOperand, tables: tuple[int, int, int]
    ) -> Stage:
        outbound = name == "dispatch"
        tiling = self.dispatch if outbound else self.combine
        return Transfer(
            name=name,
            task_type=TaskType.GET if outbound and self.pull else TaskType.PUT,
            queue=Core.VECTOR,
            count=self.ranks * self.local_experts * tiling.tiles,
            group=tiling.tiles,
            inputs=(
                StageOperand(f"{name}_target_offsets", tables[0], element_size=8, step=1),
                replace(data, dims=(), element_size=self.options.element_size),
                StageOperand(f"{name}_source_offsets", tables[1], element_size=8, step=1),
                StageOperand(f"{name}_sizes", tables[2], element_size=4, step=1),
            ),
            outputs=(replace(target, dims=(), element_size=self.options.element_size),),
            tiling_slot=NONE,
            split_value=tiling.height,
            extra_1=UDMA_FLAG if self.options.udma_flag else 0,
            outbound=outbound,
            **self._experts(),
        )

    def _matmul(
        self,
        name: str,
        tiling_slot: int,
        left: StageOperand,
        right: StageOperand,
        ends: int,
        out: StageOperand,
    ) -> Stage:
        group_list = StageOperand("group_list", ends, (self.local_experts,), element_size=8)
        return Matmul(
            name=name,
            task_type=TaskType.GROUPED_MATMUL,
            queue=Core.CUBE,
            count=self.local_experts * self.cube_cores,
            group=self.cube_cores,
            one_per_core=True,
            inputs=_stepping(_MATMUL_SPLIT, left, right, group_list),
            outputs=_stepping(_MATMUL_SPLIT, out),
            tiling_slot=tiling_slot,
            split_value=_MATMUL_SPLIT,
            **self._experts(),
        )

    def _activation(
        self,
        name: str,
        kind: TaskType,
        tiling_slot: int,
        inputs: tuple[StageOperand, ...],
        out: StageOperand,
    ) -> Stage:
        return Activation(
            name=name,
            task_type=kind,
            queue=Core.VECTOR,
            count=self.local_experts * self.swiglu.tiles,
            inputs=_stepping(self.swiglu.height, *inputs),
            outputs=_stepping(self.swiglu.height, out),
            tiling_slot=tiling_slot,
            split_value=self.swiglu.height,
            extra_0=self.options.limit_bits,
            extra_1=CLAMP_AFTER_SILU if self.options.clamp_after_silu else 0,
            **self._experts(),
        )


def can_reuse_buffers(layout: KernelLayout) -> bool:
    return any(stage.task_type is TaskType.SWIGLU_GRAD for stage in layout.stages)


def with_reused_buffers(layout: KernelLayout) -> KernelLayout:
    """The MoE backward pass with dX in the receive buffer. Other layouts reuse nothing.

    Both buffers have one width and one packing, and only transfers and whole matmul groups touch
    them. So a logical row is the same memory in both, whatever the routing and the tile heights.
    """
    if not can_reuse_buffers(layout):
        return layout

    def moved(operands: tuple[StageOperand, ...]) -> tuple[StageOperand, ...]:
        return tuple(replace(o, name="received") if o.name == "d_input" else o for o in operands)

    stages = (replace(s, inputs=moved(s.inputs), outputs=moved(s.outputs)) for s in layout.stages)
    assumptions = (_SHARED_MEMORY if a == _OWN_MEMORY else a for a in layout.assumptions)
    return replace(layout, stages=tuple(stages), assumptions=tuple(assumptions))


def planned_rank(config: RuntimeConfigC, layout: KernelLayout) -> int | None:
    """The rank that a config was planned for, if it shows. No field says so, but the first matmul
    waits on event 1 + g for each of the rank's experts g."""
    if not isinstance(layout.stages[0], Transfer):
        return None
    (dispatch, sent), (matmul, rows) = layout.spans()[:2]
    triggered = config.tasks["trigger_event"][sent][:: dispatch.group].tolist()
    if dispatch.task_type is TaskType.PUT and triggered != [*range(1, len(triggered) + 1)]:
        return None  # its planner numbers events in another way
    awaited = config.tasks["dependent_event"][rows][:: matmul.group].tolist()
    rank = (awaited[0] - 1) // len(awaited)
    own = [1 + rank * len(awaited) + local for local in range(len(awaited))]
    return rank if awaited == own and 0 <= rank < layout.ranks else None


def _stepping(rows: int, *operands: StageOperand) -> tuple[StageOperand, ...]:
    return tuple(replace(o, step=rows * o.dims[1]) if o.dynamic else o for o in operands)
