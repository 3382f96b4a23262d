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
            return words._replace(hint="v2_worker_task_queues has to list each task just once")
        launch = graph.events[LAUNCH]
        hint = (
            f"event {LAUNCH} launches only the tasks from {launch.first_task_id} up to "
            f"{launch.last_task_id}, and an iteration has those from 2 up to {len(graph.tasks)}"
        )
        return words._replace(hint=hint)

    def starvation(self, seen: Starvation) -> Words:
        stop = seen.stops[0]
        hint = f"num_triggers of {stop.event} is wrong, or a trigger is missing"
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
        hint = f"no trigger of {seen.held.task} leads to event {self._graph.end}, which ends it"
        return Words(message, self.run(seen), self._low_thresholds() or hint)

    def why_unordered(self, seen: Overtaking) -> str:
        if low := self._low_thresholds():
            return low
        first, then = seen.held.task, seen.other.task
        awaited = self._graph.awaited.event[position_of(then)]
        if awaited < 0:
            return f"{then} has no dependent_event, so it does not wait for {first}"
        return f"{then} waits only for event {awaited}, and no trigger of {first} leads to that"

    def _low_thresholds(self) -> str:
        graph = self._graph
        counts = [
            f"{graph.thresholds[event]} of the {counted(graph.supply[event], 'trigger')} of "
            f"event {event}"
            for event in graph.early_events
        ]
        return f"num_triggers counts only {listed(counts)}" if counts else ""
