"""The JSON that Mirage writes for its runtime, as typed records."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from schedproof.specs.errors import InputError
from schedproof.specs.io import json_text
from schedproof.specs.io.files import as_text

MOST_TASKS = 1_000_000
MOST_WORKERS = 4096

_Int = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_Natural = Annotated[int, Meta(ge=0, lt=2**31)]
_Long = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Axes = Annotated[tuple[_Natural, ...], Meta(max_length=8)]
#: Keys about a worker's shared memory or the profiler, which decide neither order nor tensors.
_IDLE_KEY = re.compile(r"(v2_|planned_|num_)?smem_\w+|profiler_group_id")


class TensorRecord(Struct, frozen=True, gc=False):
    base_ptr: str
    #: In bytes, while strides count elements.
    offset: _Long
    data_type: _Natural
    dims: _Axes
    strides: _Axes

    def __post_init__(self) -> None:
        if len(self.dims) != len(self.strides):
            raise ValueError("`dims` and `strides` differ in length")


class TaskRecord(Struct, frozen=True, gc=False):
    task_type: _Natural
    variant_id: _Natural
    inputs: tuple[TensorRecord, ...] | None
    outputs: tuple[TensorRecord, ...] | None
    trigger_event: _Long
    dependent_event: _Long
    request_id: _Int | UnsetType = UNSET
    expert_offset: _Int | UnsetType = UNSET
    kv_idx: _Int | UnsetType = UNSET
    merge_task_offset: _Int | UnsetType = UNSET
    task_offset: _Int | UnsetType = UNSET

    @property
    def tensors(self) -> tuple[TensorRecord, ...]:
        return (self.inputs or ()) + (self.outputs or ())


class EventRecord(Struct, frozen=True, gc=False):
    event_type: _Natural
    num_triggers: _Natural
    first_task_id: _Long
    last_task_id: _Long


class GraphFile(Struct, frozen=True):
    all_tasks: Annotated[list[TaskRecord], Meta(min_length=2, max_length=MOST_TASKS)]
    all_events: Annotated[list[EventRecord], Meta(min_length=3, max_length=MOST_TASKS)]
    #: The runtime never reads these.
    first_tasks: list[_Long] | UnsetType | None = UNSET
    v2_worker_task_queues: (
        Annotated[list[list[_Natural]], Meta(min_length=1, max_length=MOST_WORKERS)] | UnsetType
    ) = UNSET


def decode_file(content: bytes) -> tuple[GraphFile, list[str]]:
    """The records, and the keys that they leave out and that may have a meaning."""
    text = as_text(content)
    try:
        file = msgspec.json.decode(text, type=GraphFile)
    except (msgspec.DecodeError, RecursionError):
        file = json_text.decoded(json_text.without_zero_fractions(text), GraphFile)
    # A key that was passed over has a colon too, so the usual file needs no second parse.
    if not json_text.may_repeat_keys(text, json_text.colons_in(file)):
        return file, []
    whole = json_text.decoded(text, dict[str, Any])
    json_text.refuse_repeated_keys(text)
    return file, sorted(key for key in _other_keys(whole) if not _IDLE_KEY.fullmatch(key))


def encode_file(loaded: object) -> bytes:
    """The file from which `json.load` would give this."""
    try:
        return msgspec.json.encode(loaded)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"a task graph holds only what JSON can: {error}") from None


def _other_keys(whole: dict[str, Any]) -> set[str]:
    tasks = whole["all_tasks"]
    tensors = [
        each for task in tasks for side in ("inputs", "outputs") for each in task[side] or ()
    ]
    levels: dict[type[Struct], list[dict[str, Any]]] = {
        GraphFile: [whole],
        TaskRecord: tasks,
        TensorRecord: tensors,
        EventRecord: whole["all_events"],
    }
    return {
        key
        for record, objects in levels.items()
        for key in set().union(*objects).difference(record.__struct_fields__)
    }
