"""One iteration of a task graph as a `Plan`.

The runtime
-----------
Task 1 triggers event 1, and the schedulers then deal out every task of that event's range. Each
scheduler has some consecutive workers. It takes the tasks whose offset in the range, modulo the
number of all workers, is one of its own, and hands them to its workers in turn. Its turn carries on
from the last iteration. So the worker that gets a queue changes, but the queues do not: each holds
the tasks of one remainder, in rising order. That is what "worker 3" names here.

In iteration k, a worker waits until its next task's event has counted k times `num_triggers`, runs
the task, and adds 1 to the event that the task triggers. No counter is reset. The launch and the
end are not waited for but fired, by the trigger that brings the count to just that number. At the
end a scheduler prepares the next batch, which rewrites the tokens and tables that tasks read, and
queues task 1 again.

The v2 runtime has fixed queues, no launch, and a barrier of all workers before the next batch.

The plan
--------
It has the tasks from position 1 on, and then the scheduler's step, which must come after them all.
Its counters start at 0, so a threshold is less by what the earlier iterations have counted.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import UNSET

from schedproof.specs.mirage.accesses import TensorBytes, touched
from schedproof.specs.mirage.graph import BEGIN, LAUNCH, TaskGraph
from schedproof.specs.mirage.layouts import Overreach
from schedproof.specs.mirage.strides import UnlistedError
from schedproof.specs.mirage.task_types import type_name
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Accesses, Ints, Names, Needs, Ragged, Signals, Waits

NEXT_BATCH = "prepare_next_batch"
_METADATA = ("request_id", "expert_offset", "kv_idx", "merge_task_offset", "task_offset")


def position_of(id: str) -> int:
    """Where the task that `GraphLowering` names so stands in the file."""
    return int(id.partition("(")[0].rpartition("#")[2])


class GraphLowering:
    """What the plans of a graph share, whatever the workers and the iteration."""

    def __init__(
        self, graph: TaskGraph, buffers: list[str], accesses: Accesses, overreach: Overreach | None
    ) -> None:
        self.overreach = overreach
        self.graph, self._buffers, self._accesses = graph, buffers, accesses
        #: The index of the scheduler's step, which is the plan's last task.
        self._step = len(graph.tasks) - BEGIN
        self.ids: Sequence[str] = Names(self._step + 1, self._id)
        self._awaited, self._triggered = graph.awaited.event[BEGIN:], graph.triggered.event[BEGIN:]

    def plan(self, workers: int, iteration: int = 1) -> Plan:
        slots = self._queues(workers)
        names = [*(f"worker {worker}" for worker in range(len(slots.sizes()) - 1)), "scheduler"]
        return self._plan(names, slots, iteration)

    def _queues(self, workers: int) -> Ragged:
        """The file's own, if it has any. The last one is the scheduler's."""
        if self.graph.queues is None:
            dealt = self.graph.launched - BEGIN
            rows = [dealt[worker::workers] for worker in range(workers)]
            scheduler = [0, self._step]
        else:
            rows = [np.array(queue, np.int64) - BEGIN for queue in self.graph.queues]
            scheduler = [self._step]
        return Ragged.of([*rows, scheduler])

    def unqueued(self, iteration: int = 1) -> Plan:
        """Each task has a worker to itself, so that only events order them."""
        tasks = self._queues(1).values
        names = Names(len(tasks), "worker {}".format)
        return self._plan(names, Ragged.singletons(tasks), iteration)

    def likeness(self) -> Ints:
        """A number for each task, which two share just if `unqueued` gives them the same events."""
        pairs = (self._awaited + 1) * (len(self.graph.events) + 1) + self._triggered + 1
        return np.append(pairs, -1)

    def rename_after(self, other: "GraphLowering") -> None:
        """Gives each task the id of its like in `other`, wherever that stands in the file."""
        theirs: dict[str, deque[str]] = defaultdict(deque)
        for id, op in zip(other.ids, other._ops, strict=True):
            theirs[op].append(id)
        found = [theirs[op].popleft() if theirs[op] else None for op in self._ops]
        taken = set(found)
        self.ids = [
            like or (f"the baseline's {id}" if id in taken else id)
            for like, id in zip(found, self.ids, strict=True)
        ]

    def _plan(self, queue_names: Sequence[str], slots: Ragged, iteration: int) -> Plan:
        graph, barrier = self.graph, len(self.graph.events)
        counts = np.maximum(iteration * graph.thresholds - (iteration - 1) * graph.supply, 0)
        waiting, giving = np.flatnonzero(self._awaited >= 0), np.flatnonzero(self._triggered >= 0)
        waits = [(waiting, self._awaited[waiting], counts[self._awaited[waiting]])]
        signals = [(giving, self._triggered[giving])]
        step = np.array([self._step])
        if graph.queues is None:
            heads = slots.values[slots.starts[:-1][slots.sizes() > 0]]
            waits.append(self._fired(LAUNCH, heads[(heads != 0) & (heads != self._step)]))
            waits.append(self._fired(graph.end, step))
        else:
            waits.append((step, np.array([barrier]), step))
            signals.append((np.arange(self._step), np.full(self._step, barrier)))
        last = self._unawaited(counts)
        return Plan(
            ids=self.ids,
            queue_names=queue_names,
            slots=slots,
            events=Names(barrier + 1, lambda at: f"event {at}" if at < barrier else "the barrier"),
            buffers=self._buffers,
            waits=Waits(*map(np.concatenate, zip(*waits, strict=True))),
            signals=Signals(*map(np.concatenate, zip(*signals, strict=True))),
            accesses=self._accesses,
            needs=Needs(np.full(len(last), self._step), last),
            ops=self._ops,
            stages=Names(self._step + 1, self._stage),
        )

    def _fired(self, event: int, tasks: Ints) -> tuple[Ints, Ints, Ints]:
        """No trigger brings a count to 0, so an event with that threshold never fires."""
        count = self.graph.thresholds[event] or self.graph.supply[event] + 1
        return tasks, np.full(len(tasks), event), np.full(len(tasks), count)

    def _unawaited(self, counts: Ints) -> Ints:
        """The tasks for whose trigger no other waits. If nothing deadlocks, each of the rest
        precedes one of these, so the scheduler's step has to name only them."""
        awaited = np.intersect1d(self._awaited, np.flatnonzero(counts >= self.graph.supply))
        return np.flatnonzero(~np.isin(self._triggered, awaited))

    def _stage(self, index: int) -> str:
        if index == self._step:
            return NEXT_BATCH
        return type_name(self.graph.tasks[index + BEGIN].task_type)

    def _id(self, index: int) -> str:
        """The type, the position, and the tensor that the task is there to write."""
        if index == self._step:
            return NEXT_BATCH
        task = self.graph.tasks[index + BEGIN]
        known = self.graph.declarations[index + BEGIN]
        written = task.tensors[known.target :] if known else task.outputs
        tensor = f"({written[0].base_ptr})" if written else ""
        return f"{self._stage(index)}#{index + BEGIN}{tensor}"

    @cached_property
    def _ops(self) -> Sequence[str]:
        return Names(self._step + 1, self._op)

    def _op(self, index: int) -> str:
        """All but its events. The accesses leave out weights, and most rows."""
        if index == self._step:
            return NEXT_BATCH
        task = self.graph.tasks[index + BEGIN]
        sides = [
            ", ".join(
                f"{each.base_ptr}+{each.offset} {list(each.dims)} by {list(each.strides)} "
                f"of type {each.data_type}"
                for each in side or ()
            )
            for side in (task.inputs, task.outputs)
        ]
        known = self.graph.declarations[index + BEGIN]
        used = known is None or any(use and use.by_request for use in known.outputs)
        given = [key for key in _METADATA if used and getattr(task, key) is not UNSET]
        metadata = "".join(f" {key}={getattr(task, key)}" for key in given)
        return f"{self._stage(index)} variant {task.variant_id}{metadata}: {' -> '.join(sides)}"


class LoweredPair:
    """A graph and its baseline, if it has one."""

    def __init__(self, graph: TaskGraph, against: TaskGraph | None = None) -> None:
        graphs = [graph, against] if against else [graph]
        #: Why the plans have no accesses, if that is so.
        self.unlisted = ""
        try:
            found = touched(graphs)
        except UnlistedError as why:
            found = TensorBytes([], [Accesses()] * len(graphs), [None] * len(graphs))
            self.unlisted = str(why)
        self.by_request = found.by_request
        self.subject = GraphLowering(graph, found.buffers, found.accesses[0], found.overreaches[0])
        self.baseline = None
        if against:
            self.baseline = GraphLowering(
                against, found.buffers, found.accesses[1], found.overreaches[1]
            )
            self.baseline.rename_after(self.subject)
