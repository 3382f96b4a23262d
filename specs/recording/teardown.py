"""When, and in which order, ranks destroy their NCCL groups.

torch's `shutdown` calls `ncclCommFinalize` and `ncclCommDestroy`, which NCCL's manual makes
collective among the ranks of one machine. Whether a rank really waits for the others there depends
on NCCL's version and transport, so a hang that needs such a wait is no finding, and only prevents a
proof. A rank that never destroys a group holds it until it exits. gloo's teardown waits for nobody.
"""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from msgspec.structs import replace

from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.communicators import Communicator, communicator_of
from schedproof.specs.recording.recording import RankTrace, Recording
from schedproof.specs.text.prose import ranks_named

_KINDS = frozenset({e.CallSite, e.NewGroup, e.Started, e.Destroyed})


class _Holdings:
    """The groups of one rank."""

    def __init__(self, rank: int, trace: RankTrace) -> None:
        events = [event for event in trace.events if type(event) in _KINDS]
        sites = {x.site: x for x in events if isinstance(x, e.CallSite)}
        made = [x for x in events if isinstance(x, e.NewGroup)]
        used = {x.group for x in events if isinstance(x, e.Started)}
        self.groups = {x.group: communicator_of(x, rank) for x in made}
        #: In order.
        self.destroyed: dict[Communicator, e.CallSite] = {}
        #: Where it destroys a group, and then goes on to meet other ranks.
        self.early: list[e.CallSite] = []
        pending: list[e.CallSite] = []
        for event in events:
            if isinstance(event, e.Destroyed):
                self.destroyed[self.groups[event.group]] = sites[event.site]
                pending.append(sites[event.site])
            elif pending and isinstance(event, e.Started | e.NewGroup):
                self.early += pending
                pending = []
        #: The groups that have a communicator when it exits.
        self.kept = {
            self.groups[x.group]: x
            for x in made
            if (x.eager or x.group in used) and self.groups[x.group] not in self.destroyed
        }

    def steps(self) -> Iterator[tuple[Communicator, Communicator]]:
        """Pairs of which it lets go of the first before the second."""
        yield from pairwise(self.destroyed)
        yield from ((last, kept) for last in list(self.destroyed)[-1:] for kept in self.kept)


class Teardown:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._held = {rank: _Holdings(rank, trace) for rank, trace in recording.ranks.items()}

    def crossing(self) -> str:
        """Names ranks whose orders fit no single one. In a ring of three, no two need differ."""
        try:
            self._order()
        except CycleError as error:
            cycle, destroyers = error.args[1], self._destroyers()
            crossed = sorted({destroyers[step] for step in pairwise(cycle)})
            orders = (self._held[rank].destroyed.items() for rank in crossed)
            sites = (next(at for group, at in order if group in cycle) for order in orders)
            return (
                f"{ranks_named(crossed)} destroy their groups in different orders, which may hang "
                f"NCCL: at {', and at '.join(map(spelled_site, sites))}"
            )
        return ""

    def early_places(self) -> list[str]:
        """Where a rank destroys a group before its last call. Elsewhere, it holds up no call."""
        sites = (site for held in self._held.values() for site in held.early)
        return list(dict.fromkeys(map(spelled_site, sites)))

    def as_meetings(self) -> Recording:
        """The run, with all that NCCL may wait for in a teardown. There must be no `crossing`.

        To free its memory, a rank may wait for its device. Its thread then meets those of all who
        hold the group, just as it would to make a gloo group of them. An exit waits for nobody, but
        to meet there too, in the common order, hides no hang.
        """
        holders = defaultdict(list)
        for rank, held in self._held.items():
            for group in (*held.destroyed, *held.kept):
                holders[group].append(rank)
        ended = {group for held in self._held.values() for group in held.destroyed}
        order = [group for group in self._order() if group in ended]

        def meeting(group: Communicator, number: int, site: int) -> Iterator[e.TraceEvent]:
            yield e.Synchronized(site)
            members = tuple(holders[group])
            # The complement is the number of no other group.
            yield e.NewGroup(~number, f"the end of {group}", members, "gloo", True, site)

        def events(held: _Holdings, trace: RankTrace) -> Iterator[e.TraceEvent]:
            for event in trace.events:
                if isinstance(event, e.Destroyed):
                    yield from meeting(held.groups[event.group], event.group, event.site)
                else:
                    yield event
            yield e.OnThread(e.MAIN_THREAD)
            for group in filter(held.kept.__contains__, order):
                yield from meeting(group, held.kept[group].group, held.kept[group].site)

        ranks = {
            rank: replace(trace, events=list(events(self._held[rank], trace)))
            for rank, trace in self._recording.ranks.items()
        }
        return replace(self._recording, ranks=ranks)

    def _destroyers(self) -> dict[tuple[Communicator, Communicator], int]:
        destroyers: dict[tuple[Communicator, Communicator], int] = {}
        for rank, held in self._held.items():
            for step in held.steps():
                destroyers.setdefault(step, rank)
        return destroyers

    def _order(self) -> list[Communicator]:
        sorter: TopologicalSorter[Communicator] = TopologicalSorter()
        for held in self._held.values():
            for group in held.destroyed:
                sorter.add(group)
        for first, then in self._destroyers():
            sorter.add(then, first)
        return list(sorter.static_order())
