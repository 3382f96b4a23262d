"""Plans that are proved by construction.

Tasks are drawn in an order in which they can run, and a wait never asks for more signals than the
earlier tasks give, so no plan deadlocks. Where those waits leave a conflict or a need unordered,
one more wait is added. A further wait only removes runs, so it cannot undo an order already found.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Mode
from schedproof.specs.plan.task import LIMIT, DeclaredRegion, Task


class _Access(NamedTuple):
    mode: Mode
    buffer: str
    start: int
    stop: int

    @property
    def region(self) -> DeclaredRegion:
        return self.buffer if self.stop == LIMIT else (self.buffer, self.start, self.stop)

    def conflicts(self, other: "_Access") -> bool:
        overlap = max(self.start, other.start) < min(self.stop, other.stop)
        commute = self.mode is other.mode and self.mode is not Mode.WRITE
        return self.buffer == other.buffer and overlap and not commute


@dataclass
class _Draft:
    """A task whose draws stay valid when another task is deleted, which lets plans shrink."""

    queue: int
    signals: list[str]
    #: Events, each with how far its count falls short of the earlier tasks' signals.
    shortfalls: list[tuple[str, int]]
    accesses: list[_Access]
    #: How many places back each needed task stands.
    distances: list[int]
    waits: dict[str, int] = field(default_factory=dict)
    needs: list[int] = field(default_factory=list)
    posts: dict[str, str] = field(default_factory=dict)


def plans(
    *,
    min_tasks: int = 1,
    max_tasks: int = 10,
    max_queues: int = 4,
    max_buffers: int = 2,
    max_channels: int = 2,
) -> st.SearchStrategy[Plan]:
    """Plans for which all five claims hold. They shrink towards one bare task in one queue.

    The order of `plan.tasks()` is one in which the tasks can run, and every conflict keeps it.
    """
    for name, value, least in (
        ("min_tasks", min_tasks, 1),
        ("max_tasks", max_tasks, min_tasks),
        ("max_queues", max_queues, 1),
        ("max_buffers", max_buffers, 0),
        ("max_channels", max_channels, 0),
    ):
        if not isinstance(value, int) or value < least:
            raise InvalidArgument(f"{name} must be an integer of at least {least}, not {value!r}")
    events = st.sampled_from([f"e{index}" for index in range(2 + max_tasks // 8)])
    draft = st.builds(
        _Draft,
        st.integers(0, max_queues - 1),
        st.lists(events, max_size=3),
        st.lists(st.tuples(events, st.sampled_from([0, 0, 0, 1, 2])), max_size=2),
        st.lists(_accesses(max_buffers), max_size=2) if max_buffers else st.just([]),
        st.lists(st.integers(1, max_tasks), max_size=1),
    )
    drafts = st.lists(draft, min_size=min_tasks, max_size=max_tasks)
    return _plans(drafts, max_queues, max_channels)


def _accesses(buffers: int) -> st.SearchStrategy[_Access]:
    spans = [(0, LIMIT), (0, 1), (1, 2), (0, 2), (2, 4), (1, 3), (3, 4), (0, 4), (1, 1)]
    return st.builds(
        lambda mode, buffer, span: _Access(mode, f"b{buffer}", *span),
        st.sampled_from(Mode),
        st.integers(0, buffers - 1),
        st.sampled_from(spans),
    )


@st.composite
def _plans(
    draw: st.DrawFn, tasks: st.SearchStrategy[list[_Draft]], max_queues: int, max_channels: int
) -> Plan:
    drafts = draw(tasks)
    spare = draw(st.booleans())
    used = min(max_queues, 1 + max(draft.queue for draft in drafts) + spare)
    rows = {f"q{q}": [i for i, d in enumerate(drafts) if d.queue == q] for q in range(used)}

    signalled: Counter[str] = Counter()
    for index, draft in enumerate(drafts):
        draft.waits = {e: max(0, signalled[e] - short) for e, short in draft.shortfalls}
        draft.needs = [index - distance for distance in draft.distances if distance <= index]
        signalled.update(draft.signals)
    _add_missing_waits(drafts, list(rows.values()))

    channels = {}
    busy = st.sampled_from([queue for queue, row in rows.items() if row])
    groups = st.lists(busy, min_size=1, max_size=3, unique=True)
    for number, members in enumerate(draw(st.lists(groups, max_size=max_channels))):
        channels[f"c{number}"] = members
        room = min(3, *(len(rows[queue]) for queue in members))
        tags = draw(st.lists(st.sampled_from(["m0", "m1"]), min_size=1, max_size=room))
        for queue in members:
            free = rows[queue]
            for left, tag in zip(range(len(tags), 0, -1), tags, strict=True):
                place = draw(st.integers(0, len(free) - left))
                drafts[free[place]].posts[f"c{number}"] = tag
                free = free[place + 1 :]

    return Plan.from_tasks(
        [_task(index, draft) for index, draft in enumerate(drafts)],
        {queue: [f"t{index}" for index in row] for queue, row in rows.items()},
        channels=channels,
    )


def _add_missing_waits(drafts: list[_Draft], rows: list[list[int]]) -> None:
    startable = [_startable_without(held, drafts, rows) for held in range(len(drafts))]
    preceding: list[set[int]] = []
    for index, draft in enumerate(drafts):
        known = {earlier for earlier in range(index) if index not in startable[earlier]}
        known = known.union(*(preceding[earlier] for earlier in known))
        event = f"ready{index}"
        for earlier in reversed(range(index)):
            other = drafts[earlier]
            if earlier not in known and (
                earlier in draft.needs
                or any(a.conflicts(b) for a in draft.accesses for b in other.accesses)
            ):
                other.signals.append(event)
                draft.waits[event] = draft.waits.get(event, 0) + 1
                known |= {earlier, *preceding[earlier]}
        preceding.append(known)


def _startable_without(held: int, drafts: list[_Draft], rows: list[list[int]]) -> set[int]:
    """The tasks that can run while `held` never finishes. It precedes all the others."""
    counters: Counter[str] = Counter()
    done: set[int] = set()
    heads = [0] * len(rows)
    size = -1
    while size < len(done):
        size = len(done)
        for queue, row in enumerate(rows):
            for index in row[heads[queue] :]:
                if index == held or any(counters[e] < n for e, n in drafts[index].waits.items()):
                    break
                counters.update(drafts[index].signals)
                done.add(index)
                heads[queue] += 1
    return done


def _task(index: int, draft: _Draft) -> Task:
    regions = {mode: [a.region for a in draft.accesses if a.mode is mode] for mode in Mode}
    return Task(
        id=f"t{index}",
        op=f"op{index}",
        waits=draft.waits,
        signals=draft.signals,
        reads=regions[Mode.READ],
        writes=regions[Mode.WRITE],
        accumulates=regions[Mode.ACCUMULATE],
        needs=[f"t{needed}" for needed in draft.needs],
        posts=draft.posts,
    )
