"""Lowers the programs of some ranks to one `Plan`.

Each distinct program is lowered once, as a `RankPlan`, and its tables are repeated for the ranks
that share it. What is added here is how ranks meet: a launch posts on its channel, and whoever
awaits it also waits until every member has launched it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import (
    Accesses,
    Ints,
    Names,
    Needs,
    Posts,
    Ragged,
    Signals,
    Waits,
    offsets,
)
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.meetings import Meetings, meetings, numbered
from schedproof.specs.ranks.memory import operators_and_reuse
from schedproof.specs.ranks.program import HOST, Launch, Program, touched
from schedproof.specs.ranks.ranges import Ranges
from schedproof.specs.ranks.rank_plan import Codes, RankPlan, Role
from schedproof.specs.ranks.transports import GLOO, Transport
from schedproof.specs.ranks.works import under


class Rank(NamedTuple):
    program: Program
    plan: RankPlan
    ranges: Ranges


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    #: Ranks that are alike are one object.
    ranks: Sequence[Rank]
    meetings: Meetings

    def has(self, task: str) -> bool:
        return task in self._indices

    def find(self, task: str) -> tuple[int, Role | None]:
        """The rank of a task of the plan, and what the task stands for."""
        index = self._indices[task]
        rank = int(np.searchsorted(self._firsts, index, side="right")) - 1
        return rank, self.ranks[rank].plan.roles.get(index - int(self._firsts[rank]))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {task: index for index, task in enumerate(self.plan.ids)}

    @cached_property
    def _firsts(self) -> Ints:
        return offsets([len(rank.plan.tasks) for rank in self.ranks])


def prefix(rank: int, world_size: int) -> str:
    """What stands before the names of a rank's tasks, events and buffers."""
    return f"rank{rank}:" if world_size > 1 else ""


def lower(
    programs: Sequence[Program],
    against: Sequence[Program] | None = None,
    *,
    groups: Groups | None = None,
    transport: Transport = GLOO,
    widened: bool = True,
) -> tuple[Lowered, Lowered | None]:
    """The subject and its baseline, lowered together because they share their tags and ranges.

    With `widened`, a task touches all that it may. Without, only what it surely does, and
    a wait ends all that it may. The plan leaves out `one_launch_order`, which must order no
    memory: `hangs.py` has it.
    """
    sides = [programs] if against is None else [programs, against]
    twins = list(zip(*sides, strict=True))
    distinct = {
        each: _lower_twins([under(program, transport) for program in each], widened=widened)
        for each in dict.fromkeys(twins)
    }
    ranks = [distinct[each][0] for each in twins]
    if against is None:
        return _joined(ranks, meetings(_launches(ranks), groups, transport)), None
    for _, rank in distinct.values():
        # A baseline's `needs` bind the subject, so they also state what a reorder must keep.
        rank.plan.keep_transfers_ended()
        if len(programs) == 1:
            rank.plan.keep_launch_order()
    old = [distinct[each][1] for each in twins]
    baseline = _joined(old, numbered(meetings(_launches(old), groups, transport)))
    met = meetings(_launches(ranks), groups, transport, baseline.meetings)
    return _joined(ranks, met), baseline


def _lower_twins(programs: Sequence[Program], *, widened: bool) -> list[Rank]:
    """One rank of the subject, and of the baseline if there is one."""
    operators = [operators_and_reuse(program) for program in programs]
    ranges = Ranges(access for each in chain(*operators) for access in touched(each))
    bound = ranges.most if widened else ranges.least
    plans = [RankPlan(each, bound, widened=widened) for each in operators]
    return [Rank(program, plan, ranges) for program, plan in zip(programs, plans, strict=True)]


def _launches(ranks: Sequence[Rank]) -> list[list[Launch]]:
    """Ranks that are alike get one list."""
    plans = [rank.plan for rank in ranks]
    distinct = {plan: [each.launch for each in plan.launched.values()] for plan in set(plans)}
    return [distinct[plan] for plan in plans]


def _joined(ranks: Sequence[Rank], met: Meetings) -> Lowered:
    plans = [rank.plan for rank in ranks]
    tasks, ids = _numbered([plan.tasks for plan in plans])
    events, event_names = _numbered([plan.events for plan in plans])
    buffers, buffer_names = _numbered([plan.buffers for plan in plans])
    posts, joins, join_waits, join_events, tags = _meeting_rows(plans, met, tasks, len(event_names))
    queues = _queues(plans, tasks)
    owners = np.repeat(np.arange(len(plans)), np.diff(tasks)).tolist()
    firsts = tasks.tolist()

    def described(describe: Callable[[RankPlan, int], str]) -> Names:
        return Names(len(ids), lambda t: describe(plans[owners[t]], t - firsts[owners[t]]))

    plan = Plan(
        ids=ids,
        queue_names=list(queues),
        slots=Ragged(
            offsets(list(map(len, queues.values()))),
            np.fromiter(chain.from_iterable(queues.values()), np.int64),
        ),
        events=[*event_names, *join_events],
        buffers=buffer_names,
        tags=list(tags),
        channels={name: [f"rank {r}" for r in members] for name, members in met.channels.items()},
        waits=Waits(*np.hstack([_repeated(plans, "waits", tasks, events, None), join_waits])),
        signals=Signals(*np.hstack([_repeated(plans, "signals", tasks, events), joins])),
        accesses=Accesses(*_repeated(plans, "accesses", tasks, buffers, None, None, None)),
        needs=Needs(*_repeated(plans, "needs", tasks, tasks)),
        posts=Posts(*posts),
        ops=described(lambda plan, task: plan.ops[task]),
        stages=described(lambda plan, task: plan.stages[task]),
        wheres=described(RankPlan.where),
    )
    return Lowered(plan, ranks, met)


def _numbered(codes: Sequence[Codes]) -> tuple[Ints, list[str]]:
    """Where each rank's numbers start in the plan, and all their names there."""
    names: list[str] = []
    for rank, own in enumerate(codes):
        names += map(prefix(rank, len(codes)).__add__, own)
    return offsets([len(own) for own in codes]), names


def _repeated(plans: Sequence[RankPlan], table: str, *firsts: Ints | None) -> Ints:
    """A table of all ranks. For each column, `firsts` says where each rank's numbers start."""
    distinct = {plan: plan.table(table, len(firsts)) for plan in set(plans)}
    parts = [distinct[plan] for plan in plans]
    columns = np.hstack(parts)
    owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    for column, first in zip(columns, firsts, strict=True):
        if first is not None:
            column += first[owners]
    return columns


def _queues(plans: Sequence[RankPlan], tasks: Ints) -> dict[str, list[int]]:
    hosts, others = {}, {}
    for rank, plan in enumerate(plans):
        first, name = int(tasks[rank]), prefix(rank, len(plans))
        for stream, own in plan.streams.items():
            queue = [first + task for task in own]
            if stream == HOST:
                hosts[f"rank {rank}"] = queue
            else:
                others[f"{name}stream {stream}"] = queue
        for launch, transfer in plan.transfers.items():
            others[f"{name}{launch}'s stream"] = [first + transfer]
    return hosts | others


class _MeetingRows(NamedTuple):
    posts: Ints
    signals: Ints
    waits: Ints
    events: Codes
    tags: Codes


def _meeting_rows(
    plans: Sequence[RankPlan], met: Meetings, tasks: Ints, first_event: int
) -> _MeetingRows:
    channels = {name: code for code, name in enumerate(met.channels)}
    events, tags = Codes(), Codes()
    #: The event that counts the members who have made each launch of each channel.
    joined: dict[tuple[str, int], int] = {}
    posts: list[int] = []
    signals: list[int] = []
    waits: list[int] = []
    for rank, plan in enumerate(plans):
        first = int(tasks[rank])
        for name, (_, poster, joiner, waiters) in plan.launched.items():
            channel, turn, tag, _ = met.seats[rank, name]
            posts += (first + poster, channels[channel], tags[tag])
            members = len(met.channels[channel])
            if members == 1:
                continue
            if (channel, turn) not in joined:
                joined[channel, turn] = first_event + events[f"launch {turn + 1} on {channel}"]
            signals += (first + joiner, joined[channel, turn])
            for waiter in waiters:
                waits += (first + waiter, joined[channel, turn], members)
    return _MeetingRows(_columns(posts, 3), _columns(signals, 2), _columns(waits, 3), events, tags)


def _columns(rows: list[int], width: int) -> Ints:
    return np.array(rows, np.int64).reshape(-1, width).T
