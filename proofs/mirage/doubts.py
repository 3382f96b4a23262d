"""The ways in which the runtime may do something other than the plans of a graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schedproof.specs.claims import PLAN
from schedproof.specs.mirage.graph import BEGIN, LAUNCH, TaskGraph
from schedproof.specs.mirage.lowering import GraphLowering
from schedproof.specs.mirage.task_types import (
    BEGIN_TASK_GRAPH,
    BETWEEN_GPUS,
    DECLARED,
    SELF_CONTAINED,
    TERMINATE,
)
from schedproof.specs.text.prose import clipped, listed

_EMPTY, _LAUNCH_DEPENDENT_TASKS, _END_OF_TASK_GRAPH, _TERMINATION = 900, 903, 910, 911
#: The slots of a worker's ring. A scheduler fills it without looking whether there is room.
_RING = 8192
_MOST_DEALT_TO = 160
_ABOUT_ORDER = ("race-free", "dependencies")


class RuntimeDoubt(NamedTuple):
    claims: tuple[str, ...]
    reason: str
    #: Whether a fault that the plan has may be none in the runtime.
    refutations: bool = False


def foreign(graph: TaskGraph) -> str | None:
    """Why this is not the form of graph that the lowering describes, if it is not."""
    if graph.other_keys:
        keys = listed([repr(clipped(key, 40)) for key in graph.other_keys])
        return f"the file has keys whose meaning is not modelled: {keys}"
    types = [_TERMINATION, _LAUNCH_DEPENDENT_TASKS, *[_EMPTY] * (graph.end - 2), _END_OF_TASK_GRAPH]
    for position, (event, modelled) in enumerate(zip(graph.events, types, strict=True)):
        if event.event_type != modelled:
            return (
                f"event {position} has type {event.event_type} and not {modelled}; only graphs "
                "whose event 1 launches all tasks at once are modelled"
            )
    if np.flatnonzero(graph.types == TERMINATE).tolist() != [0]:
        return "task 0 must be the only one that ends its worker"
    launchers = np.flatnonzero(graph.triggered.event == LAUNCH).tolist()
    if graph.types[BEGIN] != BEGIN_TASK_GRAPH or launchers != [BEGIN]:
        return "task 1 must begin the graph, and be the only one that triggers event 1"
    if graph.events[LAUNCH].first_task_id <= BEGIN:
        return "event 1 must not launch task 0 or task 1"
    if graph.supply[0]:
        return "a task triggers event 0, which shuts a scheduler down"
    return None


def doubts(lowering: GraphLowering, counts: tuple[int, ...]) -> Iterator[RuntimeDoubt]:
    graph, fewest_workers = lowering.graph, min(counts)
    present = set(np.unique(graph.types).tolist())
    if undeclared := set(graph.types[[known is None for known in graph.declarations]].tolist()):
        reason = f"it is not known what tasks of type {_numbers(undeclared)} touch"
        yield RuntimeDoubt(("race-free",), reason)
    if overreach := lowering.overreach:
        task = lowering.ids[overreach.position - BEGIN]
        reason = f"the kernel of {task} may touch other bytes than the file says: {overreach.cause}"
        yield RuntimeDoubt(("race-free",), reason)
    if strange := present.difference(DECLARED, SELF_CONTAINED, BETWEEN_GPUS):
        reason = f"tasks of type {_numbers(strange)} are not known, and may wait for others"
        yield RuntimeDoubt(("deadlock-free",), reason)
        yield RuntimeDoubt(_ABOUT_ORDER, reason, refutations=True)
    columns = (graph.awaited, graph.triggered)
    if present & BETWEEN_GPUS.keys() or any(column.remote.any() for column in columns):
        # The plan lacks the waits for other GPUs. More waits mend no deadlock, but may mend a race.
        reason = "the graph waits for other GPUs through NVSHMEM, and is checked without them"
        yield RuntimeDoubt(("deadlock-free",), reason)
        yield RuntimeDoubt(_ABOUT_ORDER, reason, refutations=True)
    gpus = np.unique(np.concatenate([column.gpu[column.event >= 0] for column in columns]))
    if len(gpus) > 1:
        reason = f"its local events name the GPUs {_numbers(set(gpus.tolist()))}, which is an error"
        yield RuntimeDoubt(tuple(PLAN), reason, refutations=True)
    if graph.awaited.event[0] >= 0:
        yield RuntimeDoubt(("deadlock-free",), "task 0, which ends each worker, waits for an event")
    if graph.queues is not None:
        return
    if max(counts) > _MOST_DEALT_TO:
        reason = f"the runtime asserts that there are at most {_MOST_DEALT_TO} workers"
        yield RuntimeDoubt(("deadlock-free",), reason)
    silent = BEGIN + np.flatnonzero(((graph.triggered.event < 0) & ~graph.triggered.remote)[BEGIN:])
    if len(silent):
        reason = f"task {silent[0]} triggers no event, which fails an assertion of the runtime"
        yield RuntimeDoubt(("deadlock-free",), reason)
    if len(graph.launched) > (_RING - 1) * fewest_workers:
        reason = f"a queue may overflow its {_RING:,} slots when there are {fewest_workers} workers"
        yield RuntimeDoubt(("deadlock-free",), reason)


def _numbers(numbers: set[int]) -> str:
    return listed([str(number) for number in sorted(numbers)])
