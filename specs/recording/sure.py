"""The part of a trace that a real run would have too.

It ends at the first guess, at the first thing that is not modelled, or where the order of the
events begins to depend on how two threads happened to take turns. Only faults inside it refute.
A stuck rank is released with a guess, which comes after the wait in which it stood. So that wait is
inside, and so is the hang.
"""

from collections.abc import Sequence
from typing import NamedTuple

from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.handoffs import Handoffs, Moment, with_few_threads
from schedproof.specs.recording.late_frees import LateFrees
from schedproof.specs.recording.recording import Ending, RankTrace

_DEVICE = ("the device", 0)


class SurePart(NamedTuple):
    events: Sequence[e.TraceEvent]
    #: The rank does nothing after these events.
    whole: bool
    #: Why the rest of the trace is left out, if some is.
    doubt: str = ""


def may_be_unsure(events: Sequence[e.TraceEvent]) -> bool:
    return not {e.Guessed, e.Unmodelled, e.OnThread}.isdisjoint(map(type, events))


def sure_part(rank: int, trace: RankTrace, *, search: bool) -> SurePart:
    """`search` is what `may_be_unsure` says, which ranks that are alike need ask only once."""
    events = with_few_threads(trace.events) if search else trace.events
    if search and (found := _first_doubt(rank, events)):
        position, doubt = found
        return SurePart(events[:position], False, doubt)
    return SurePart(events, trace.ending is Ending.FINISHED)


def other_runs(rank: int, events: Sequence[e.TraceEvent]) -> str:
    """Why the rank could have gone another way than it did, if it could."""
    choice = next((each for each in events if type(each) is e.Unmodelled and each.possible), None)
    if choice is None:
        return ""
    sites = {each.site: each for each in events if isinstance(each, e.CallSite)}
    return _not_modelled(rank, choice, sites)


def _not_modelled(rank: int, event: e.Unmodelled, sites: dict[int, e.CallSite]) -> str:
    where = f"on rank {rank}, at {spelled_site(sites[event.site])}"
    return f"{event.what} cannot be modelled ({where})"


def _first_doubt(rank: int, events: Sequence[e.TraceEvent]) -> tuple[int, str] | None:
    sites: dict[int, e.CallSite] = {}
    handoffs, frees = Handoffs(), LateFrees()
    #: For the device, each stream and each group: when it was last used, and from which site.
    users: dict[tuple[str, int], tuple[Moment, int]] = {}
    for position, event in enumerate(events):
        match event:
            case e.CallSite():
                sites[event.site] = event
            case e.OnThread() | e.HandedOff() | e.TookOver():
                handoffs.take(event)
            case e.Guessed():
                where = f"on rank {rank}, at {spelled_site(sites[event.site])}"
                return position, f"a value had to be guessed: {event.what} ({where})"
            case e.Unmodelled(possible=False):
                return position, _not_modelled(rank, event, sites)
            case (
                e.Ran()
                | e.Marked()
                | e.AwaitedMark()
                | e.Synchronized()
                | e.Started()
                | e.AwaitedWork()
            ):
                for used in _used_by(event):
                    moment, site = users.get(used, (handoffs.now, event.site))
                    if not moment.leads_to(handoffs.now):
                        return position, (
                            f"two threads of rank {rank} use {used[0]}, and no hand-off "
                            f"orders them: at {spelled_site(sites[site])}, and at "
                            f"{spelled_site(sites[event.site])}"
                        )
                    users[used] = handoffs.now, event.site
        if allocations := frees.take(event, handoffs.now):
            freed, other = (spelled_site(sites[each.site]) for each in allocations)
            return position, (
                f"a thread of rank {rank} frees the tensor from {freed}, which a second stream "
                f"has used, and no hand-off orders that with the allocation at {other}"
            )
    return None


def _used_by(
    event: e.Ran | e.Marked | e.AwaitedMark | e.Synchronized | e.Started | e.AwaitedWork,
) -> list[tuple[str, int]]:
    """Each by its noun and its number. A wait for a work bears only on the stream that it holds."""
    if isinstance(event, e.Synchronized):
        return [_DEVICE]
    used = [] if event.stream == e.HOST_STREAM else [_DEVICE, ("one stream", event.stream)]
    if isinstance(event, e.AwaitedWork):
        return used[1:]
    return [*used, ("one group", event.group)] if isinstance(event, e.Started) else used
