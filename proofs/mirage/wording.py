"""Findings in the terms of a task graph. A task's id already has its type and its tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedproof.proofs.plan.wording import Wording, Words, and_more, stopped
from schedproof.specs.evidence_base import Misfit
from schedproof.specs.mirage.graph import LAUNCH, TaskGraph
from schedproof.specs.mirage.lowering import NEXT_BATCH, position_of
from schedproof.specs.text.prose import counted, listed

if TYPE_CHECKING:
    from schedproof.specs.evidence import Misfits, Overtaking, Starvation, Stop


class TaskGraphWording(Wording):
    signal = "trigger"

    def __init__(self, graph: TaskGraph) -> None:
        self._graph = graph

    def misfits(self, seen: Misfits) -> Words:
        words, graph = super().misfits(seen), self._graph
        if seen.how not in (Misfit.UNQUEUED, Misfit.REPEATED):
            return words
        if graph.queues is not None:
            return words._replace(hint="list each task just once in v2_worker_task_queues")
        launch = graph.events[LAUNCH]
        hint = (
            f"event {LAUNCH} launches only the tasks from {launch.first_task_id} up to "
            f"{launch.last_task_id}; set its first_task_id to 2 and its last_task_id to "
            f"{len(graph.tasks)}"
        )
        return words._replace(hint=hint)

    def starvation(self, seen: Starvation) -> Words:
        stop = seen.stops[0]
        hint = f"set num_triggers of {stop.event} to {stop.supply}, or add the missing trigger"
        return super().starvation(seen)._replace(hint=hint)

    def starved(self, stop: Stop) -> str:
        position = stop.event.removeprefix("event ")
        if position.isdigit() and not self._graph.thresholds[int(position)]:
            return f"{stop.task} never starts: {stop.event} never fires, as its num_triggers is 0"
        return f"{stopped(stop)}, and an iteration has {counted(stop.supply, 'trigger')} for it"

    def dependency(self, seen: Overtaking) -> Words:
        if seen.other.task != NEXT_BATCH:
            return super().dependency(seen)
        message = (
            f"the iteration can end before {seen.held.task} has finished, and the scheduler then "
            f"prepares the next batch and starts it{and_more(seen.count, 'tasks')}"
        )
        hint = self._low_thresholds() or f"have {seen.held.task} trigger event {self._graph.end}"
        return Words(message, self.run(seen), hint)

    def mend(self, seen: Overtaking) -> str:
        return self._low_thresholds() or self._new_order(seen) or super().mend(seen)

    def _new_order(self, seen: Overtaking) -> str:
        """A task waits for one event and triggers one, so no second wait can be advised."""
        from schedproof.specs.evidence import AddEvent, SetWait

        if not isinstance(seen.edit, AddEvent | SetWait):
            return ""
        first, then = seen.held.task, seen.other.task
        if isinstance(seen.edit, SetWait) and seen.edit.task == first:
            first, then = then, first
        given = self._graph.triggered.event[position_of(first)]
        awaited = self._graph.awaited.event[position_of(then)]
        if awaited >= 0:
            return (
                f"{then} waits only for event {awaited}; have {first} trigger that event or one "
                "that leads to it, and keep each num_triggers equal to its event's triggers"
            )
        if isinstance(seen.edit, SetWait) and given >= 0:
            return f"set the dependent_event of {then} to event {given}, which {first} triggers"
        return f"have {first} trigger a new event, and make that the dependent_event of {then}"

    def _low_thresholds(self) -> str:
        graph = self._graph
        events = graph.short_events.tolist()
        if graph.queues is None and graph.thresholds[graph.end] < graph.supply[graph.end]:
            events.append(graph.end)
        edits = [
            f"of event {event} from {graph.thresholds[event]} to {graph.supply[event]}"
            for event in events
        ]
        return f"raise num_triggers {listed(edits)}, to count every trigger" if edits else ""
