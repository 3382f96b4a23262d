"""One step of a pipeline under given costs, as a plan that `simulate` can time.

A rank runs its row in order, and the parts of an overlap one after the other. In `compute_only`, a
transfer occupies nothing. In `compute_comms`, it also waits for its receive and its turn, as the
transport has it. Sharding and reductions take no time.
"""

from collections import defaultdict
from dataclasses import replace
from heapq import heappop, heappush

import numpy as np

from schedproof.specs.pipeline.actions import SENDS
from schedproof.specs.pipeline.costs import PipelineCosts
from schedproof.specs.pipeline.lowering import TRANSFER, Lowering
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Ragged, Signals, Waits
from schedproof.specs.plan.timing import simulate


def bubble(
    costs: PipelineCosts, *, ranks: int, microbatches: int, step: float, inference: bool = False
) -> float:
    """The share of all ranks' time in a step for which they compute nothing."""
    work = microbatches * sum(stage[0] if inference else sum(stage) for stage in costs.stages)
    return max(0.0, 1 - work / (ranks * step)) if step else 0.0


def timed_plan(lowering: Lowering, costs: PipelineCosts) -> Plan:
    costs.check_stages(lowering.layout.stages, lowering.layout.origin.path)

    def length(name: str) -> float:
        stage, kind, _ = lowering.actions[name]
        # A receive's transfer waits for the send's, so the time is counted once.
        return (
            costs.transfer if name.endswith(TRANSFER) and kind in SENDS else costs.of(stage, kind)
        )

    plan = replace(lowering.plan, costs=np.array(list(map(length, lowering.plan.ids)), np.float64))
    if lowering.layout.communicates or not costs.transfer or not plan.events:
        return plan
    senders = [lowering.layout.rank_of[lowering.actions[name].stage] for name in plan.events]
    return _in_lanes(_with_transfers(plan, costs.transfer), senders)


def _with_transfers(plan: Plan, transfer: float) -> Plan:
    """Each event of a `compute_only` plan tells of a result for another rank.

    Each gets a task that carries it, in a queue of its own. These come last, in the events' order.
    """
    size, count = len(plan), len(plan.events)
    names = [event + TRANSFER for event in plan.events]
    events, waits, slots = np.arange(count), plan.waits, plan.slots
    tasks = size + events
    assert plan.costs is not None
    assert plan.stages is not None
    where = dict(zip(plan.ids, plan.wheres or (), strict=False))
    return replace(
        plan,
        ids=[*plan.ids, *names],
        events=[*plan.events, *names],
        queue_names=[*plan.queue_names, *names],
        slots=Ragged(
            np.append(slots.starts, len(slots.values) + 1 + events),
            # The strays are numbered after the tasks.
            np.append(np.where(slots.values < size, slots.values, slots.values + count), tasks),
        ),
        # The waits for the results themselves stay, since findings speak of those.
        waits=Waits(
            np.concatenate([waits.task, waits.task, tasks]),
            np.concatenate([waits.event, count + waits.event, events]),
            np.ones(2 * len(waits.task) + count, np.int64),
        ),
        signals=Signals(
            np.append(plan.signals.task, tasks), np.append(plan.signals.event, count + events)
        ),
        stages=[*plan.stages, *["transfer"] * count],
        wheres=plan.wheres and [*plan.wheres, *map(where.get, plan.events)],
        costs=np.append(plan.costs, np.full(count, float(transfer))),
    )


def _in_lanes(plan: Plan, senders: list[int]) -> Plan:
    """Packs each rank's transfers into a few queues, for a picture's sake, and delays none."""
    timeline = simulate(plan)
    first, ranks = len(plan) - len(senders), len(plan.queue_names) - len(senders)
    start, finish = timeline.start.tolist(), timeline.finish.tolist()
    lanes: dict[tuple[int, int], list[int]] = defaultdict(list)
    #: For each rank, when each of its lanes falls free, and the lane's number.
    free: dict[int, list[tuple[float, int]]] = defaultdict(list)
    # Those that never start sort last, and so hold up none that does.
    for task in (first + np.argsort(timeline.start[first:], kind="stable")).tolist():
        rank, lane = senders[task - first], 0
        if not np.isnan(start[task]):
            heap = free[rank]
            lane = heappop(heap)[1] if heap and heap[0][0] < start[task] else len(heap)
            heappush(heap, (finish[task], lane))
        lanes[rank, lane].append(task)
    keys = sorted(lanes)
    names = [f"rank{rank}.sends" + (f"#{lane + 1}" if lane else "") for rank, lane in keys]
    rows: list[Ints | list[int]] = [
        *map(plan.slots.row, range(ranks)),
        *map(lanes.__getitem__, keys),
    ]
    return replace(plan, queue_names=[*plan.queue_names[:ranks], *names], slots=Ragged.of(rows))
