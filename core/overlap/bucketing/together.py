"""Buckets and an order of launches for ranks that are all at hand.

One choice is made for all, so it may look at everything. Several are simulated, and the one whose
slowest rank is quickest is kept, if it fits every rank's budget.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from schedproof.core.overlap.bucketing.buckets import Bucket, Ties, cut, runs, ties
from schedproof.core.overlap.bucketing.collectives import (
    Collective,
    collective_at,
    launches_by_group,
)
from schedproof.core.overlap.bucketing.merging import Knot, Merged, merge
from schedproof.core.overlap.graph_pass import PassConfig
from schedproof.core.overlap.hold_ups import unmodelled
from schedproof.core.overlap.list_scheduler import best_order
from schedproof.core.overlap.step import Step
from schedproof.specs.errors import InputError

#: For each rank its launches in a new order, or None for the given one.
_Orders = Sequence[list[int] | None]
#: The most sizes of bucket that are tried.
_SIZES = 12


class _Group(NamedTuple):
    collectives: list[Collective]
    runs: list[Bucket]
    #: For each of its ranks.
    launches: dict[int, list[int]]


def best_for_all(steps: Sequence[Step], config: PassConfig) -> Sequence[Merged | None]:
    """None for a rank that keeps its launches as they are."""
    best: Sequence[Merged | None] = [None] * len(steps)
    if not steps or any(unmodelled(step.footprints) for step in steps):
        return best
    limits = [step.limit(config.max_memory_growth) for step in steps]
    least = sorted(map(_time, steps, limits), reverse=True)
    for orders in _launch_orders(steps, config):
        for buckets in _choices(_groups(steps, orders, config), len(steps), config):
            trial, times = [], []
            for step, own, launches, limit in zip(steps, buckets, orders, limits, strict=True):
                merged = merge(step, own, config, launches)
                if isinstance(merged, Knot) or (limit is not None and merged.peak() > limit):
                    break
                trial.append(merged)
                times.append(_time(merged.step, limit))
                if times[-1] > least[0]:
                    break
            else:
                if (times := sorted(times, reverse=True)) < least:
                    best, least = trial, times
    return best


def _time(step: Step, limit: int | None) -> float:
    """Rounded, since the same times, added in another order, differ in their last bits."""
    return float(f"{step.time(best_order(step, limit)):.9g}")


def _launch_orders(steps: Sequence[Step], config: PassConfig) -> Iterator[_Orders]:
    """Launches change places only if every rank has the same collectives, and nothing else."""
    yield [None] * len(steps)
    programs = []
    for step in steps:
        groups = launches_by_group(step, step.transfers)
        named = {index: group for group, own in groups.items() for index in own}
        if len(named) < len(step.transfers):
            return
        programs.append([(named[i], collective_at(step, i, config)) for i in step.transfers])
    if any(program != programs[0] for program in programs):
        return
    ready = [max(each) for each in zip(*map(_readiness, steps), strict=True)]
    numbers = sorted(range(len(ready)), key=ready.__getitem__)
    if numbers != sorted(numbers):
        yield [list(map(list(step.transfers).__getitem__, numbers)) for step in steps]


def _readiness(step: Step) -> list[float]:
    """For each launch, how far the given order has computed when its input is there.

    One whose input takes no work, such as a parameter's all-gather, counts from where it stands.
    """
    ready: list[float] = []
    clock = 0.0
    for index, before in enumerate(step.conflicts):
        clock += step.work[index]
        inputs = max([ready[other] for other in before], default=0.0)
        ready.append(
            clock if step.work[index] or (index in step.transfers and not inputs) else inputs
        )
    return [ready[index] for index in step.transfers]


def _groups(steps: Sequence[Step], orders: _Orders, config: PassConfig) -> list[_Group]:
    """Those on whose collectives all their ranks agree. A tie on any rank holds for all."""
    every = [order or list(step.transfers) for step, order in zip(steps, orders, strict=True)]
    members: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for rank, step in enumerate(steps):
        for name, own in launches_by_group(step, every[rank]).items():
            members[name][rank] = own
    groups = []
    for name, launches in members.items():
        first, *others = (
            [collective_at(steps[rank], index, config) for index in own]
            for rank, own in launches.items()
        )
        if (size := max(each.ranks for each in first)) > len(launches):
            raise InputError(
                f"group {name!r} has {size} ranks, but only {len(launches)} of the graphs use it; "
                "run_ranks needs the graphs of all ranks"
            )
        if all(other == first for other in others):
            found = [ties(steps[r].conflicts, own, every[r]) for r, own in launches.items()]
            common = Ties(
                [all(each) for each in zip(*(each.free for each in found), strict=True)],
                [reduce(or_, each) for each in zip(*(each.needed for each in found), strict=True)],
            )
            groups.append(_Group(first, runs(first, common), launches))
    return groups


def _choices(
    groups: Sequence[_Group], ranks: int, config: PassConfig
) -> Iterator[list[list[Bucket]]]:
    """Each rank's buckets, at sizes that halve from the largest that is allowed, and then none."""
    totals = [
        sum(max(group.collectives[at].sent, group.collectives[at].received) for at in run.members)
        for group in groups
        for run in group.runs
    ]
    most = max(totals, default=0)
    most = most if config.bucket_bytes is None else min(most, config.bucket_bytes)
    last = None
    for size in [*(most >> halved for halved in range(_SIZES)), 0]:
        buckets: list[list[Bucket]] = [[] for _ in range(ranks)]
        for group in groups:
            chosen = [each for run in group.runs for each in cut(run, group.collectives, size)]
            for rank, launches in group.launches.items():
                buckets[rank] += [each.among(launches) for each in chosen]
        if buckets != last:
            yield buckets
        last = buckets
