"""One rank's share of a plan, which does not depend on the rank's number or on its peers.

Each stream is a queue, and data edges are `needs`. A transfer is a task in a queue of its own,
since transfers end in any order. It may touch its rank's memory as soon as that rank has launched
it. So a read before the wait, or a write to an input in flight, is an ordinary race.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from schedproof.specs.plan.columns import Ints
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.program import (
    HOST,
    TRANSFER,
    Launch,
    Operator,
    Record,
    Return,
    Synchronize,
    Wait,
    WaitEvent,
)
from schedproof.specs.ranks.ranges import Range


class Codes(dict[str, int]):
    """Numbers names as they come."""

    def __missing__(self, name: str) -> int:
        code = self[name] = len(self)
        return code


class Role(NamedTuple):
    """What a task stands for: an operator, or the transfer that it launches."""

    operator: Operator
    transfer: bool = False

    @property
    def accesses(self) -> Sequence[Access]:
        if self.transfer and isinstance(self.operator, Launch):
            return self.operator.transfer
        return self.operator.accesses


class Launched(NamedTuple):
    launch: Launch
    #: The host's task that posts the call, and the task at whose end the rank has joined it.
    poster: int
    joiner: int
    #: The tasks that await it, and so wait for every member to join.
    waiters: list[int]


class RankPlan:
    """Tasks, events and buffers are numbered from 0 within the rank."""

    def __init__(
        self,
        operators: Sequence[Operator],
        ranges: Callable[[Place], list[Range]],
        *,
        widened: bool,
    ) -> None:
        self.tasks, self.events, self.buffers = Codes(), Codes(), Codes()
        #: A task that is needed, but is not in the program, has no role and is in no queue.
        self.roles: dict[int, Role] = {}
        self.streams: dict[str, list[int]] = {HOST: []}
        #: The transfers, by the name of their launch.
        self.transfers: dict[str, int] = {}
        self.launched: dict[str, Launched] = {}
        #: The `needs` that only the rule for a lone rank adds, as (needed, task).
        self.launch_order: set[tuple[str, str]] = set()
        #: For each transfer that some wait only perhaps ends, the fact that would settle that.
        self.doubts: dict[str, str] = {}
        self._operators, self._ranges, self._widened = operators, ranges, widened
        self._rows: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        self._records: dict[str, int] = {}
        self._unsynchronized: dict[str, list[str]] = {}
        returned = False
        for operator in operators:
            self._add(operator, runs=not returned)
            returned = returned or isinstance(operator, Return)

    def keep_transfers_ended(self) -> None:
        """For a baseline: the caller does not wait for what the program used to wait for."""
        ended: dict[str, None] = {}
        for operator in self._operators:
            ended.update(dict.fromkeys(operator.awaits))
            if isinstance(operator, Return):
                task = self.tasks[operator.name]
                self._rows["needs"] += [(task, self.transfers[launch]) for launch in ended]

    def keep_launch_order(self) -> None:
        """For a baseline whose peers are unseen: no launch or wait passes an earlier launch."""
        last = None
        for operator in self._operators:
            if last and isinstance(operator, Launch | Wait) and last not in operator.needs:
                self._rows["needs"].append((self.tasks[operator.name], self.tasks[last]))
                self.launch_order.add((last, operator.name))
            if isinstance(operator, Launch):
                last = operator.name

    def table(self, name: str, width: int) -> Ints:
        """One of the plan's tables, with a row of the array for each of its columns."""
        return np.fromiter(chain.from_iterable(self._rows[name]), np.int64).reshape(-1, width).T

    @cached_property
    def ops(self) -> list[str]:
        return self._described(
            lambda role: "" if role.transfer else role.operator.origin.computation()
        )

    @cached_property
    def stages(self) -> list[str]:
        return self._described(
            lambda role: role.operator.origin.operator + (TRANSFER if role.transfer else "")
        )

    def where(self, task: int) -> str:
        return self.roles[task].operator.origin.source_line() if task in self.roles else ""

    def _described(self, describe: Callable[[Role], str]) -> list[str]:
        roles = map(self.roles.get, range(len(self.tasks)))
        return [describe(role) if role else "" for role in roles]

    def _add(self, operator: Operator, *, runs: bool) -> None:
        if isinstance(operator, Launch) and operator.stream != HOST:
            # The launches of one group may lie on several streams. Only the host has their order.
            self._add(Operator(name=f"{operator.name}'s call", origin=operator.origin), runs=runs)
        task = self._task(operator.name, Role(operator))
        for name in operator.needs:
            self._rows["needs"].append((task, self.tasks[name]))
        if operator.stream != HOST:
            self._follow(task, self.streams[HOST][-1:])
        if operator.after:
            self._follow(task, [self.tasks[name] for name in operator.after])
        again = operator.again if isinstance(operator, Wait) else ()
        for launch in operator.awaits:
            if launch in again:
                self._rows["waits"].append((task, self._end_of(self.transfers[launch]), 2))
            else:
                self._await(task, launch)
        if operator.finds:
            self._perhaps_await(task, operator)
        match operator:
            case Launch():
                self._add_transfer(task, operator)
            case Record():
                self._records[operator.event] = task
            case WaitEvent() if operator.event in self._records:
                self._follow(task, [self._records[operator.event]])
            case Synchronize():
                self._synchronize(task, operator.stream)
        if runs:
            self.streams.setdefault(operator.stream, []).append(task)

    def _task(self, name: str, role: Role) -> int:
        task = self.tasks[name]
        self.roles[task] = role
        for place, mode in role.accesses:
            for buffer, start, stop in self._ranges(place):
                self._rows["accesses"].append((task, self.buffers[buffer], start, stop, mode))
        return task

    def _add_transfer(self, task: int, launch: Launch) -> None:
        transfer = self._task(launch.name + TRANSFER, Role(launch, transfer=True))
        self.transfers[launch.name] = transfer
        poster = task if launch.stream == HOST else self.tasks[f"{launch.name}'s call"]
        self.launched[launch.name] = Launched(launch, poster, task, [])
        for launches in self._unsynchronized.values():
            launches.append(launch.name)
        self._follow(transfer, [task])

    def _await(self, task: int, launch: str) -> None:
        self._follow(task, [self.transfers[launch]])
        self.launched[launch].waiters.append(task)

    def _perhaps_await(self, task: int, wait: Operator) -> None:
        """A race is sure only if it stays when the wait does end these. No hang follows here."""
        doubts = {listed.launch: listed.doubt for listed in wait.finds}
        self.doubts |= doubts
        if not self._widened:
            self._follow(task, [self.transfers[each] for each in doubts if each not in wait.awaits])

    def _synchronize(self, task: int, stream: str) -> None:
        self._follow(task, [tasks[-1] for tasks in self.streams.values() if tasks])
        for launch in self._unsynchronized.get(stream, self.launched):
            self._await(task, launch)
        self._unsynchronized[stream] = []

    def _follow(self, task: int, earlier: Sequence[int]) -> None:
        for other in earlier:
            self._rows["waits"].append((task, self._end_of(other), 1))

    def _end_of(self, task: int) -> int:
        """The event that the task signals."""
        operator, transfer = self.roles[task]
        launching = isinstance(operator, Launch) and not transfer
        name = f"{operator.name} {'launched' if launching else 'done'}"
        if name not in self.events:
            self._rows["signals"].append((task, self.events[name]))
        return self.events[name]
