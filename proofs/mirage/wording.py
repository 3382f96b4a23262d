"""Findings in the terms of a task graph. A task's id already has its type and its tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedproof.proofs.plan.wording import Wording, Words, and_more, stopped
from schedproof.specs.mirage.graph import TaskGraph
from schedproof.specs.mirage.lowering import NEXT_BATCH
from schedproof.specs.text.prose import counted, listed

if TYPE_CHECKING:
    from schedproof.specs.evidence import Overtaking, Starvation, Stop


class TaskGraphWording(Wording):
    signal = "trigger"

    def __init__(self, graph: TaskGraph) -> None:
        self._graph = graph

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
        return self._low_thresholds() or super().mend(seen)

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
