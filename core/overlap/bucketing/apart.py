"""Buckets for a rank that cannot see the others.

Ranks that chose differently would hang, or mix up their tensors. So the work has two halves.

The choice sees only the settings, one group's `Collective`s, and which of those surely need which.
Nothing less would do: a rank cannot know that two collectives depend on each other on another rank
alone. Costs, memory, shapes, hints, draws, doubts and all other transfers are kept from it.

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
from schedproof.core.overlap.graph_pass import PassConfig
from schedproof.core.overlap.hold_ups import unmodelled
from schedproof.core.overlap.step import Step
from schedproof.specs.errors import InputError
from schedproof.specs.ranks.memory import budget
from schedproof.specs.ranks.program import GENERATOR
from schedproof.specs.text.prose import byte_size, listed

#: Under the default costs, 16 times what a transfer moves during its latency.
DEFAULT_BYTES = 32 << 20

_ELSE = "give all ranks to run_ranks, or turn this kind of bucketing off on all ranks"


def bucketed_apart(step: Step, config: PassConfig) -> Merged | None:
    """None if nothing is to be bucketed."""
    if not (buckets := _common_buckets(step, config)):
        return None
    if stoppers := unmodelled(step.footprints):
        raise _refusal(f"{stoppers[0].reason}, or {_ELSE}")
    merged = merge(step, buckets, config)
    if isinstance(merged, Knot):
        raise _refusal(_in_the_way(step, buckets, merged))
    limit = step.limit(config.max_memory_growth)
    if limit is not None and (peak := merged.peak()) > limit:
        raise _refusal(
            f"they need a peak of {byte_size(peak)}, and the budget is {byte_size(limit)}; "
            "on all ranks, set a smaller bucket_bytes or a larger max_memory_growth"
        )
    return merged


def choose(collectives: Sequence[Collective], ties: Ties, config: PassConfig) -> list[Bucket]:
    """The whole choice for one group. Its arguments are equal on all ranks of that group."""
    largest, most = runs(collectives, ties), config.bucket_bytes
    if most is None:
        most = DEFAULT_BYTES
        if largest and config.max_memory_growth is not None:
            peak = _modest_peak(collectives, ties)
            # One bucket of each likeness may be filling at a time.
            shares = len({(collectives[run.anchor].likeness, run.early) for run in largest})
            most = min(most, (budget(peak, config.max_memory_growth) - peak) // shares)
    return [bucket for run in largest for bucket in cut(run, collectives, most)]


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


def _common_buckets(step: Step, config: PassConfig) -> list[Bucket]:
    groups = [
        (launches, [collective_at(step, index, config) for index in launches])
        for launches in launches_by_group(step, step.transfers).values()
    ]
    groups = [group for group in groups if sum(bool(each.likeness) for each in group[1]) > 1]
    above = _sure_conflicts(step) if groups else []
    return [
        bucket.among(launches)
        for launches, collectives in groups
        for bucket in choose(collectives, ties(above, launches), config)
    ]


def _sure_conflicts(step: Step) -> list[set[int]]:
    """Without the order of draws, since ranks may draw in different places."""
    accesses = (a for each in step.footprints for a in (*each.accesses, *each.transfer))
    if not any(place.widening or place.buffer == GENERATOR for place, _ in accesses):
        return step.conflicts
    undrawn = [
        each._replace(accesses=[a for a in each.accesses if a.place.buffer != GENERATOR])
        if each.effects.random
        else each
        for each in step.footprints
    ]
    return conflicts(undrawn, step.awaited, widened=False)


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
