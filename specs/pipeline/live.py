"""Reads one of torch's schedule objects: what it runs, and what it shows that no file can."""

import operator
import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.actions import COMPUTE
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.loops import RecordedLoop, record_loop
from schedproof.specs.pipeline.schedule import PipelineSchedule


class HeldStage(NamedTuple):
    """A stage object of this rank."""

    stage: int
    fsdp: bool
    #: Whether it is wrapped in DistributedDataParallel, over more than one rank.
    ddp: bool
    #: Whether it has a `dw_builder`, so that its W runs only the user's code.
    own_w: bool


@dataclass(frozen=True, kw_only=True)
class LiveSchedule:
    name: str
    #: The table alone, as a pass would edit it.
    table: PipelineSchedule
    #: What it runs.
    layout: Layout
    #: Whether it is torch's code that runs the step. If not, the table is only a description.
    stock_step: bool
    #: Whether it has a `step` of the user's around that code.
    own_step: bool
    #: The kinds of action for which it has a function of the user's.
    custom: list[str]
    has_loss: bool
    #: Whether REDUCE_GRAD divides the gradients by more than 1.
    scales: bool
    #: In the order given. There are none if they only stand in for stages, to work out a table.
    held: list[HeldStage]
    #: This rank, and the rank to which its stages send for each stage. Only with `held`.
    rank: int = 0
    placement: dict[int, int] = field(default_factory=dict)
    #: The pairs of stages of which one feeds the other past those between. Only a trace shows any.
    skips: list[tuple[int, int]] = field(default_factory=list)


def read_live(schedule: Any, *, inference: bool = False) -> LiveSchedule:
    # An object of torch's exists only once its module is loaded.
    schedules = sys.modules.get("torch.distributed.pipelining.schedules")
    name = type(schedule).__name__
    if schedules is None or not isinstance(schedule, schedules._PipelineSchedule):
        raise InputError(f"a schedule of torch.distributed.pipelining is needed; got {name}")
    runtime = isinstance(schedule, schedules._PipelineScheduleRuntime)
    if not runtime and not isinstance(schedule, schedules.PipelineScheduleSingle):
        raise InputError(
            f"{name} runs its ranks in lock step, which is not modelled; to check its order as "
            "_PipelineScheduleRuntime would run it, pass PipelineSchedule(schedule.pipeline_order)"
        )
    stages = _real_stages(schedule._stages if runtime else [schedule._stage], schedules)
    held = list(map(_held, stages))
    fsdp = {each.stage for each in held if each.fsdp}
    stock, microbatches = _stock_class(schedule, schedules), schedule._n_microbatches
    if runtime:
        table = _stored_table(schedule, "pipeline_order_with_comms")
        layout = Layout(table, loaded=True, fsdp=fsdp, inference=inference)
    elif stock:
        loop = record_loop(schedules, stock, schedule._num_stages, microbatches)
        table = _computation(loop, microbatches)
        rows = PipelineSchedule(loop.rows, microbatches=microbatches)
        layout = Layout(rows, loop=loop, inference=inference)
    else:
        table = _stored_table(schedule, "pipeline_order")
        layout = Layout(table, inference=inference)
    if inference and layout.has_backward:
        raise InputError(
            f"this {name} has backwards, and inference is for a schedule of forwards alone; "
            + _about_eval(layout)
        )
    if layout.stages != schedule._num_stages:
        raise InputError(
            f"{name} has {schedule._num_stages} stages, but its table has {layout.stages}"
        )
    if runtime:
        _check_cells(schedule, schedules)
    return LiveSchedule(
        name=name,
        table=table,
        layout=layout,
        stock_step=stock is not None,
        own_step=_torchs_function(schedule.step, schedules) is None,
        custom=sorted(kind.value for kind in getattr(schedule, "_comp_type_to_function_map", ())),
        has_loss=schedule._loss_fn is not None,
        scales=schedule.scale_grads and microbatches > 1,
        held=held,
        rank=stages[0].group_rank if stages else 0,
        placement=stages[0].stage_index_to_group_rank if stages else {},
        skips=_skips(stages[0]) if stages else [],
    )


def _about_eval(layout: Layout) -> str:
    """Who asks for inference means to call eval(), and must not be sent to a proof of step()."""
    for stage in range(layout.stages - 1):
        if layout.rank_of[stage] == layout.rank_of[stage + 1]:
            return (
                f"stages {stage} and {stage + 1} share a rank, so in torch 2.13 its eval() raises: "
                "run rows that have only its forwards"
            )
    return "its eval() walks the rows of its training step, so check it without inference"


def from_live(schedule: Any) -> PipelineSchedule:
    return read_live(schedule).table


def _check_cells(schedule: Any, schedules: ModuleType) -> None:
    """A pass may have put rows in place by hand. We can read more in them than torch can run."""
    name, rows = type(schedule).__name__, schedule.pipeline_order_with_comms
    for cell in (cell for rank in range(len(rows)) for cell in rows[rank]):
        if cell is None:
            raise InputError(f"this {name} has an idle cell, which torch neither loads nor runs")
        if not isinstance(cell, schedules._Action):
            raise InputError(
                f"this {name} has a cell of type {type(cell).__name__}, which torch cannot run; "
                "convert each with _Action.from_str"
            )


def _stock_class(schedule: Any, schedules: ModuleType) -> Any:
    """The class of torch's whose loop runs the step, if it is one that is modelled."""
    runs = _torchs_function(schedule._step_microbatches, schedules)
    loops = schedules.Schedule1F1B, schedules.ScheduleGPipe, schedules._ScheduleForwardOnly
    known = schedules._PipelineScheduleRuntime, *loops
    return next((kind for kind in known if kind._step_microbatches is runs), None)


def _torchs_function(method: Any, schedules: ModuleType) -> Any:
    # A function that was patched into torch's class has the names of another module.
    function = getattr(method, "__func__", None)
    return function if getattr(function, "__globals__", None) is vars(schedules) else None


def _real_stages(stages: list[Any], schedules: ModuleType) -> list[Any]:
    # A mock of a stage passes `isinstance`.
    return [stage for stage in stages if issubclass(type(stage), schedules._PipelineStageBase)]


def _held(stage: Any) -> HeldStage:
    # torch's module of stages has imported both.
    fsdp = sys.modules["torch.distributed.fsdp"].FSDPModule
    ddp = sys.modules["torch.nn.parallel"].DistributedDataParallel
    module = stage.submod
    replicated = isinstance(module, ddp) and module.process_group.size() > 1
    own_w = stage.dw_builder is not None
    return HeldStage(stage.stage_index, isinstance(module, fsdp), replicated, own_w)


def _skips(stage: Any) -> list[tuple[int, int]]:
    if not hasattr(stage, "pipe_info"):
        return []
    calls = [node for node in stage.pipe_info.graph.nodes if node.op == "call_module"]
    stage_of = {node: index for index, node in enumerate(calls)}
    skips = []
    for user, call in enumerate(calls):
        for node in call.all_input_nodes:
            while node.target is operator.getitem:
                node = node.args[0]
            if node in stage_of and stage_of[node] != user - 1:
                skips.append((stage_of[node], user))
    return skips


def _stored_table(schedule: Any, attribute: str) -> PipelineSchedule:
    rows = getattr(schedule, attribute, None)
    if not rows:
        raise InputError(f"this {type(schedule).__name__} has no {attribute} to check")
    return PipelineSchedule(rows, microbatches=schedule._n_microbatches)


def _computation(loop: RecordedLoop, microbatches: int) -> PipelineSchedule:
    """A table cannot hold batches, so it is `compute_only`."""
    rows = ([action for action in row if action.kind in COMPUTE] for row in loop.rows)
    return PipelineSchedule(rows, microbatches=microbatches)
