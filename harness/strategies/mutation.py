"""Copies of a plan with one small change, of the kinds that a faulty pass makes."""

from collections.abc import Callable, Collection
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from msgspec.structs import replace

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Mode
from schedproof.specs.plan.task import LIMIT


def mutations(plan: Plan, *, kinds: Collection[str] | None = None) -> st.SearchStrategy[Plan]:
    """Plans that differ from `plan` in one place. Some are still safe; many are not.

    `kinds` picks among "drop-wait", "lower-count", "raise-count", "swap", "move", "repeat", "lose",
    "add-stray", "change-op", "change-range" and "change-tag". A kind that has nothing to change in
    this plan is left out, and the strategy is empty if all are.
    """
    if not isinstance(plan, Plan):
        raise InvalidArgument(f"mutations takes a Plan, not {type(plan).__name__}")
    by_kind = _Mutator(plan).strategies()
    if kinds is not None and (isinstance(kinds, str) or not set(kinds) <= by_kind.keys()):
        raise InvalidArgument(f"kinds must be a list drawn from {list(by_kind)}, not {kinds!r}")
    return st.one_of([s for kind, s in by_kind.items() if kinds is None or kind in kinds])


def _among(sites: list[Any], change: Callable[..., Plan]) -> st.SearchStrategy[Plan]:
    return st.sampled_from(sites).map(lambda site: change(*site)) if sites else st.nothing()


def _other(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "'"
    return name


class _Mutator:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.tasks = list(plan.tasks())
        self.queues = plan.queues

    def strategies(self) -> dict[str, st.SearchStrategy[Plan]]:
        tasks = list(enumerate(self.tasks))
        waits = [(i, e, n) for i, task in tasks for e, n in (task.waits or {}).items()]
        posts = [(i, channel) for i, task in tasks for channel in task.posts or {}]
        regions = [
            (i, mode.field, place)
            for i, task in tasks
            for mode in Mode
            for place in range(len(getattr(task, mode.field)))
        ]
        slots = [(queue, at) for queue, row in self.queues.items() for at in range(len(row))]
        gaps = [(queue, at) for queue, row in self.queues.items() for at in range(len(row) + 1)]
        stray = _other("stray", {task.id for task in self.tasks if isinstance(task.id, str)})

        def each_slot(
            partners: Callable[[str, int], list[Any]], change: Callable[..., Plan]
        ) -> st.SearchStrategy[Plan]:
            # Drawn in two steps, since a large plan has too many pairs to list.
            return (st.sampled_from(slots) if slots else st.nothing()).flatmap(
                lambda slot: _among([(*slot, *other) for other in partners(*slot)], change)
            )

        def unlike(queue: str, at: int) -> list[tuple[str, int]]:
            return [(q, a) for q, a in slots if self.queues[q][a] != self.queues[queue][at]]

        def elsewhere(queue: str, at: int) -> list[tuple[str, int]]:
            return [gap for gap in gaps if gap[0] != queue]

        distinct = {id for row in self.queues.values() for id in row}
        return {
            "drop-wait": _among([(i, e, None) for i, e, _ in waits], self.with_count),
            "lower-count": _among([(i, e, n - 1) for i, e, n in waits if n], self.with_count),
            "raise-count": _among(
                [(i, e, n + 1) for i, e, n in waits if n < LIMIT], self.with_count
            ),
            "swap": each_slot(unlike, self.swapped) if len(distinct) > 1 else st.nothing(),
            "move": each_slot(elsewhere, self.moved) if len(self.queues) > 1 else st.nothing(),
            "repeat": each_slot(lambda queue, at: gaps, self.repeated),
            "lose": _among(slots, self.lost),
            "add-stray": _among([(stray, *gap) for gap in gaps], self.inserted),
            "change-op": _among([(i,) for i, _ in tasks], self.with_other_op),
            "change-range": _among(regions, self.with_other_range),
            "change-tag": _among(posts, self.with_other_tag),
        }

    def swapped(self, queue: str, at: int, other: str, other_at: int) -> Plan:
        rows = self.plan.queues
        rows[queue][at], rows[other][other_at] = rows[other][other_at], rows[queue][at]
        return self.plan.with_queues(rows)

    def moved(self, queue: str, at: int, other: str, other_at: int) -> Plan:
        rows = self.plan.queues
        rows[other].insert(other_at, rows[queue].pop(at))
        return self.plan.with_queues(rows)

    def repeated(self, queue: str, at: int, other: str, other_at: int) -> Plan:
        return self.inserted(self.queues[queue][at], other, other_at)

    def inserted(self, id: str, queue: str, at: int) -> Plan:
        rows = self.plan.queues
        rows[queue].insert(at, id)
        return self.plan.with_queues(rows)

    def lost(self, queue: str, at: int) -> Plan:
        rows = self.plan.queues
        del rows[queue][at]
        return self.plan.with_queues(rows)

    def with_count(self, index: int, event: str, count: int | None) -> Plan:
        waits = {**(self.tasks[index].waits or {}), event: count}
        return self.edited(index, waits={e: n for e, n in waits.items() if n is not None})

    def with_other_op(self, index: int) -> Plan:
        return self.edited(index, op=f"{self.tasks[index].op or ''}'")

    def with_other_range(self, index: int, field: str, place: int) -> Plan:
        regions = list(getattr(self.tasks[index], field))
        region = regions[place]
        buffer, start, stop = (region, 0, LIMIT) if isinstance(region, str) else region
        if stop < LIMIT:
            regions[place] = (buffer, start, stop + 1)
        else:
            regions[place] = (buffer, start - 1 if start else 1, stop)
        return self.edited(index, **{field: regions})

    def with_other_tag(self, index: int, channel: str) -> Plan:
        posts = self.tasks[index].posts or {}
        return self.edited(index, posts={**posts, channel: f"{posts[channel]}'"})

    def edited(self, index: int, **fields: Any) -> Plan:
        tasks = list(self.tasks)
        tasks[index] = replace(tasks[index], **fields)
        plan = self.plan
        return Plan.from_tasks(
            tasks, self.queues, channels=plan.channels, windows=plan.windows, blocking=plan.blocking
        )
