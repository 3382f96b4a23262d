"""Fills one rank's runtime config from a graph, and checks its bounds."""

from numbers import Integral
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from schedproof.core.megakernel.graph import Graph
from schedproof.core.megakernel.validation import validate_runtime_config
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import TASK, Core, RuntimeConfigC, round_up


class Topology(Protocol):
    rank_id: int

    @property
    def event_capacity(self) -> int: ...


def build_runtime_config(
    graph: Graph, tsv: Topology, rank_id: int = 0, num_cube_cores: int | None = None
) -> RuntimeConfigC:
    """One rank's tasks, queued in id order. `tsv.rank_id` is set for the reorders that follow."""
    layout = graph.layout
    if not isinstance(rank_id, Integral) or not 0 <= rank_id < layout.ranks:
        raise InputError(f"rank_id is {rank_id!r}, which is not from 0 to {layout.ranks - 1}")
    if num_cube_cores not in (None, layout.cube_cores):
        raise InputError(
            f"num_cube_cores is {num_cube_cores}, but the graph is for {layout.cube_cores}"
        )
    graph.propagate_splits()
    tsv.rank_id = rank_id
    tasks = np.zeros(round_up(layout.task_count, 16), TASK)
    thresholds = np.zeros(tsv.event_capacity, np.int32)
    queues = {core: [np.zeros(0, np.int32)] for core in Core}
    first = 0
    for operator in graph.topological_order():
        index = np.arange(operator.task_num)
        rows, wiring = tasks[first : first + len(index)], operator.filler(index, rank_id)
        operator.stage.describe(rows)
        rows["dependent_event"], rows["trigger_event"] = wiring.waits, wiring.triggers
        _set_thresholds(thresholds, wiring.triggers, wiring.threshold)
        queues[operator.stage.queue].append((first + index).astype(np.int32))
        first += len(index)
    config = RuntimeConfigC(
        task_num=layout.task_num,
        num_workers=2 * layout.cube_cores,
        tasks=tasks,
        thresholds=thresholds,
        cube_task_indices=np.concatenate(queues[Core.CUBE]),
        vector_task_indices=np.concatenate(queues[Core.VECTOR]),
        protocol_version=layout.protocol_version,
        dynamic_data=layout.dynamic_data,
    )
    if graph.barriers:
        # The image holds both thresholds even where its header turns a barrier off.
        _set_thresholds(thresholds, graph.barriers, (1, layout.cube_cores + layout.vector_lanes))
        config.ready_event = graph.barriers.ready if layout.ranks > 1 else 0
        config.completion_event = graph.barriers.completion if layout.protocol_version else 0
    validate_runtime_config(config)
    return config


def _set_thresholds(thresholds: NDArray[np.int32], events: ArrayLike, counts: ArrayLike) -> None:
    events = np.asarray(events)
    if events.max() >= len(thresholds):
        raise InputError(
            f"the graph uses event {events.max()}, past the table of {len(thresholds)}: "
            "is the topology that of another layer?"
        )
    thresholds[events] = counts
