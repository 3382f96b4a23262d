"""Times a plan whose tasks contend for links.

A task first lasts its own cost. If it has a load, it then stays on its link until that is carried.
At each moment a link is shared equally among the tasks on it, so with k of them each advances at
1/k of the rate. A task holds its queue all the while.
"""

from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any

import numpy as np

from schedproof.specs.plan.columns import Ints
from schedproof.specs.plan.plan import Plan
from schedproof.specs.plan.timing import Times, timed_run

#: A time and a slot, then whatever `timed_run` keeps with them.
_Entry = tuple[Any, ...]


def shared_link_makespan(plan: Plan, costs: Times, links: Ints, loads: Times) -> float | None:
    """When the last task ends, or None if a slot never runs. Every slot must name a task.

    The arrays are by task. A load is the time that the task would take alone on its link.
    """
    tasks = plan.slots.values
    contention = _Contention(links[tasks].tolist(), loads[tasks].tolist())
    start, _, _ = timed_run(plan, costs, contention.next_finish)
    return None if np.isnan(start).any() else contention.now


@dataclass
class _Link:
    #: What a task that had been on the link from time 0 would have had carried by `since`. So the
    #: tasks on it leave in the order of this at their arrival plus their load, whoever else comes.
    carried: float = 0.0
    since: float = 0.0
    leaving: list[tuple[float, _Entry]] = field(default_factory=list)
    #: Counts the changes, each of which outdates the forecast of the next departure.
    version: int = 0


class _Contention:
    """Keeps each link's next departure in the run's own heap, as (time, ~link, version)."""

    def __init__(self, links: list[int], loads: list[float]) -> None:
        self.now = 0.0
        self._link_of, self._load_of = links, loads
        self._links = {number: _Link() for number in set(links)}

    def next_finish(self, running: list[_Entry]) -> _Entry:
        finished = None
        while finished is None:
            entry = heappop(running)
            self.now, slot = entry[:2]
            if slot < 0:
                link = self._advanced(~slot)
                finished = (self.now, *heappop(link.leaving)[1][1:])
                self._forecast(~slot, running)
            elif load := self._load_of[slot]:
                link = self._advanced(self._link_of[slot])
                heappush(link.leaving, (link.carried + load, entry))
                self._forecast(self._link_of[slot], running)
            else:
                finished = entry
            # The run ends when its heap is empty, so an outdated forecast never stays on top.
            while running and self._is_outdated(running[0]):
                heappop(running)
        return finished

    def _advanced(self, number: int) -> _Link:
        link = self._links[number]
        if link.leaving:
            link.carried += (self.now - link.since) / len(link.leaving)
        link.since = self.now
        return link

    def _forecast(self, number: int, running: list[_Entry]) -> None:
        link = self._links[number]
        link.version += 1
        if link.leaving:
            left = max(link.leaving[0][0] - link.carried, 0.0)
            heappush(running, (self.now + left * len(link.leaving), ~number, link.version))

    def _is_outdated(self, entry: _Entry) -> bool:
        return bool(entry[1] < 0 and entry[2] != self._links[~entry[1]].version)
