"""Buckets for a rank that cannot see the others.

Ranks that chose differently would hang, or mix up their tensors. So the work has two halves.

The choice sees only the settings, one group's `Collective`s, and which of those surely need which.
Nothing less would do: a rank cannot know that two collectives depend on each other on another rank
alone. Costs, memory, shapes, hints, draws, doubts, all other transfers and whatever no collective
takes its data from are kept from it.

Then the rank carries the choice out, in view of all that it knows. If it cannot, it raises. It
never settles for other buckets, because the other ranks would not.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from schedproof.core.overlap.bucketing.buckets import Bucket, Ties, cut, runs, ties
from schedproof.core.overlap.bucketing.collectives import (
    Collective,
    collective_at,
    launches_by_group,
)
from schedproof.core.overlap.bucketing.merging import Knot, Merged, merge
from schedproof.core.overlap.dependencies import conflicts
from schedproof.core.overlap.gain import Bucketing
from schedproof.core.overlap.graph_pass import PassConfig
from schedproof.core.overlap.hold_ups import unmodelled
from schedproof.core.overlap.step import Step
from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.memory import budget
from schedproof.specs.ranks.program import GENERATOR
from schedproof.specs.text.prose import byte_size, listed

#: Under the default costs, 16 times what a transfer moves during its latency.
DEFAULT_BYTES = 32 << 20

_ELSE = "give all ranks to run_ranks, or turn this kind of bucketing off on all ranks"


def bucketed_apart(step: Step, config: PassConfig) -> tuple[Merged | None, Bucketing]:
    """No step if nothing is to be bucketed."""
    buckets: list[Bucket] = []
    fewest, limits, sizes = len(step.transfers), [], []
    for launches, collectives, own in _groups(step, config):
        whole = runs(collectives, own)
        most = _most_bytes(collectives, own, whole, config)
        chosen = [bucket for run in whole for bucket in cut(run, collectives, most)]
        buckets += [bucket.among(launches) for bucket in chosen]
        fewest -= _spared(whole)
        if chosen != whole:
            limits.append(most)
            members = (collectives[member] for run in whole for member in run.members)
            sizes += [max(each.sent, each.received) for each in members]
    return _formed(step, buckets, config) if buckets else None, Bucketing(
        before=len(step.transfers),
        after=len(step.transfers) - _spared(buckets),
        fewest=fewest,
        limit=min(limits, default=None),
        largest=max(sizes, default=0),
    )


def _spared(buckets: Sequence[Bucket]) -> int:
    return sum(len(bucket.members) - 1 for bucket in buckets)


def _formed(step: Step, buckets: Sequence[Bucket], config: PassConfig) -> Merged:
    if stoppers := unmodelled(step.footprints):
        raise _refusal(f"{stoppers[0].reason}, or {_ELSE}")
    merged = merge(step, buckets, config)
    if isinstance(merged, Knot):
        merged = merge(step, buckets, config, delay=True)
    if isinstance(merged, Knot):
        raise _refusal(_in_the_way(step, buckets, merged))
    limit = step.limit(config.max_memory_growth)
    if limit is not None and (peak := merged.peak()) > limit:
        raise _refusal(
            f"they need a peak of {byte_size(peak)}, and the budget is {byte_size(limit)}; "
            "on all ranks, set a smaller bucket_bytes or a larger max_memory_growth"
        )
    return merged


def _most_bytes(
    collectives: Sequence[Collective], ties: Ties, whole: Sequence[Bucket], config: PassConfig
) -> int:
    """The limit on one group's buckets. Its arguments are equal on all ranks of that group."""
    if config.bucket_bytes is not None:
        return config.bucket_bytes
    if not whole or config.max_memory_growth is None:
        return DEFAULT_BYTES
    peak = _modest_peak(collectives, ties)
    # One bucket of each likeness may be filling at a time.
    shares = len({(collectives[run.anchor].likeness, run.early) for run in whole})
    return min(DEFAULT_BYTES, (budget(peak, config.max_memory_growth) - peak) // shares)


def _modest_peak(collectives: Sequence[Collective], ties: Ties) -> int:
    """A low estimate of any rank's peak, from the group's collectives alone.

    What is gathered with no need of a transfer is as a rule a parameter's shard, and a reduction
    that no collective needs is as a rule a gradient. Both are live when the step ends.
    """
    needed, kept = reduce(or_, ties.needed), 0
    for number, each in enumerate(collectives):
        if each.sent < each.received:
            kept += each.sent * ties.free[number]
        elif not needed >> number & 1:
            kept += each.received
    return max(kept, *(each.sent + each.received for each in collectives))


def _groups(step: Step, config: PassConfig) -> list[tuple[list[int], list[Collective], Ties]]:
    """Each group's launches in this graph, and all that the choice may know of them."""
    groups = [
        (launches, [collective_at(step, index, config) for index in launches])
        for launches in launches_by_group(step, step.transfers).values()
    ]
    groups = [group for group in groups if sum(bool(each.likeness) for each in group[1]) > 1]
    above = _sure_conflicts(step) if groups else []
    return [(launches, collectives, ties(above, launches)) for launches, collectives in groups]


def _sure_conflicts(step: Step) -> list[set[int]]:
    """Without the order of draws or of onlookers, which ranks may have in different places."""
    onlookers = _onlookers(step.footprints)
    accesses = (a for each in step.footprints for a in (*each.accesses, *each.transfer))
    if not (onlookers or any(place.widening or place.buffer == GENERATOR for place, _ in accesses)):
        return step.conflicts
    common = [
        each._replace(accesses=[a for a in each.accesses if a.place.buffer != GENERATOR])
        if each.effects.random
        else each
        for each in step.footprints
    ]
    for index in onlookers:
        common[index] = common[index]._replace(accesses=[])
    return conflicts(common, step.awaited, widened=False)


def _onlookers(footprints: Sequence[Footprint]) -> list[int]:
    """Nodes from which no collective takes data, though one must wait to overwrite what they touch.

    Rank 0 alone may log a result together with a tensor that all ranks then update and reduce. If
    that counted as a need, rank 0 would end its bucket there, and its peers would not.
    """
    if not any(each.effects.writes for each in footprints):
        return []
    found, needed, touched, written = [], set[str](), set[str](), set[str]()
    for index in reversed(range(len(footprints))):
        node, effects, accesses, transfer, *_ = footprints[index]
        buffers = {place.buffer for place, _ in (*accesses, *transfer)} - {GENERATOR}
        writes = {place.buffer for place, mode in (*accesses, *transfer) if mode != Mode.READ}
        feeds = node.name in needed or not (effects.opaque or writes.isdisjoint(touched))
        if feeds or effects.launch is not None or effects.wait:
            needed.update(node.needs)
            touched |= buffers
            written |= writes
        elif not buffers.isdisjoint(written):
            found.append(index)
    return found


def _in_the_way(step: Step, buckets: Sequence[Bucket], knot: Knot) -> str:
    members = {member: bucket.members for bucket in buckets for member in bucket.members}
    waits = {wait: found[0] for wait, found in step.awaited.items() if found}
    tied = next(filter(None, (members.get(waits.get(index, index)) for index in knot.nodes)))
    between = [
        step.footprints[index]
        for index in sorted(knot.nodes)
        if index not in tied and index not in step.awaited
    ]
    causes = [
        each for each in between if each.effects.opaque or each.effects.random or each.storages
    ]
    names = listed([each.node.name for each in causes or between]) if between else "a wait"
    declare = (
        "use schedproof.declare_effects, " if any(each.effects.opaque for each in causes) else ""
    )
    launches = listed([step.nodes[index].name for index in tied])
    return f"{names} must stay between {launches}; {declare}{_ELSE}"


def _refusal(why: str) -> InputError:
    return InputError(f"this rank cannot form the buckets that all ranks choose: {why}")
