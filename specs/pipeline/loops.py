"""Records what the loop of `Schedule1F1B`, `ScheduleGPipe` or `_ScheduleForwardOnly` does.

These never read their `pipeline_order`, and that of 1F1B is wrong. So torch's own loop runs
here, on a stage that computes nothing and with launches that send nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.actions import Action


@dataclass(frozen=True)
class RecordedLoop:
    rows: list[list[Action]] = field(default_factory=list)
    #: For each send or receive in a batch, the last one of that batch. All start with that one.
    batches: dict[Action, Action] = field(default_factory=dict)
    #: Pairs of an action, and a launch whose transfer the rank waits for just before it.
    waits: list[tuple[Action, Action]] = field(default_factory=list)


def record_loop(schedules: ModuleType, kind: Any, stages: int, microbatches: int) -> RecordedLoop:
    """A step of `kind`, which is one of torch's own classes in the module `schedules`."""
    loop = RecordedLoop()
    targets = None if kind is schedules._ScheduleForwardOnly else [None] * microbatches
    try:
        twin = kind(_IdleStage(0, stages, loop), microbatches, loss_fn=_nothing)
        twin._initialize_stage = _nothing
        for index in range(stages):
            twin._stage = stage = _IdleStage(index, stages, loop)
            # A copy of the module's names, since another thread may be running a real step.
            names = {**vars(schedules), "_batch_p2p": stage.launch}
            names["_sorted_batch_p2p"] = _rebound(schedules._sorted_batch_p2p, names)
            _rebound(kind._step_microbatches, names)(twin, target_mbs=targets)
            loop.rows.append(stage.row)
    except (AttributeError, TypeError) as error:
        cause = f"the loop of this torch's {kind.__name__} is not modelled ({error})"
        raise InputError(cause) from None
    return loop


def _nothing(*_: object, **__: object) -> None:
    pass


def _rebound(function: Any, names: dict[str, Any]) -> Callable[..., Any]:
    return FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)


class _IdleTransfer(NamedTuple):
    """Stands for both torch's `P2POp` and its `Work`."""

    action: Action
    peer: int
    awaited: list[Action]

    def wait(self) -> None:
        self.awaited.append(self.action)


class _IdleStage:
    """What the loops use of a `PipelineStage`."""

    def __init__(self, index: int, stages: int, loop: RecordedLoop) -> None:
        self.stage_index, self.num_stages = index, stages
        self.is_last = index == stages - 1
        self.row: list[Action] = []
        self._loop = loop
        #: The launches that the rank has waited for since its last action.
        self._awaited: list[Action] = []

    def forward_one_chunk(self, microbatch: int, *_: object, **__: object) -> None:
        self._run(Action(self.stage_index, "F", microbatch))

    def backward_one_chunk(self, microbatch: int, **_: object) -> None:
        self._run(Action(self.stage_index, "B", microbatch))

    def perform_reduce_grad(self, _: int) -> None:
        self._run(Action(self.stage_index, "REDUCE_GRAD"))

    def get_fwd_recv_ops(self, microbatch: int) -> list[_IdleTransfer]:
        return self._transfers("RECV_F", microbatch, self.stage_index - 1)

    def get_fwd_send_ops(self, microbatch: int) -> list[_IdleTransfer]:
        return self._transfers("SEND_F", microbatch, self.stage_index + 1)

    def get_bwd_recv_ops(self, microbatch: int) -> list[_IdleTransfer]:
        return self._transfers("RECV_B", microbatch, self.stage_index + 1)

    def get_bwd_send_ops(self, microbatch: int) -> list[_IdleTransfer]:
        return self._transfers("SEND_B", microbatch, self.stage_index - 1)

    def launch(self, transfers: Sequence[_IdleTransfer], **_: object) -> list[_IdleTransfer]:
        """torch makes a batch only of sends mixed with receives, and a list has one of each."""
        for transfer in transfers:
            self._run(transfer.action)
            if len(transfers) > 1:
                self._loop.batches[transfer.action] = transfers[-1].action
        return list(transfers)

    def _transfers(self, kind: str, microbatch: int, peer: int) -> list[_IdleTransfer]:
        if peer not in range(self.num_stages):
            return []
        return [_IdleTransfer(Action(self.stage_index, kind, microbatch), peer, self._awaited)]

    def _run(self, action: Action) -> None:
        self.row.append(action)
        self._loop.waits.extend((action, launch) for launch in self._awaited)
        self._awaited.clear()
