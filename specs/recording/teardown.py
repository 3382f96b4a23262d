"""The order in which ranks destroy their NCCL groups.

torch warns that a job may hang if ranks differ in it. Whether a rank waits for the others there
depends on NCCL's version and transport, so a difference is no finding, and only prevents a proof.
"""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.communicators import Communicator, communicator_of
from schedproof.specs.recording.recording import RankTrace
from schedproof.specs.text.prose import ranks_named


def crossed_teardown(ranks: Mapping[int, RankTrace]) -> str:
    """Names ranks whose orders fit no single one. In a ring of three, no two need differ."""
    orders = {rank: _destroyed(rank, trace) for rank, trace in ranks.items()}
    sorter: TopologicalSorter[Communicator] = TopologicalSorter()
    destroyers: dict[tuple[Communicator, Communicator], int] = {}
    for rank, order in orders.items():
        for first, then in pairwise(order):
            sorter.add(then, first)
            destroyers.setdefault((first, then), rank)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        crossed = sorted({destroyers[step] for step in pairwise(cycle)})
        sites = (next(at for group, at in orders[r].items() if group in cycle) for r in crossed)
        return (
            f"{ranks_named(crossed)} destroy their groups in different orders, which may hang "
            f"NCCL: at {', and at '.join(map(spelled_site, sites))}"
        )
    return ""


def _destroyed(rank: int, trace: RankTrace) -> dict[Communicator, e.CallSite]:
    kinds = (e.CallSite, e.NewGroup, e.Destroyed)
    events = [event for event in trace.events if type(event) in kinds]
    sites = {x.site: x for x in events if isinstance(x, e.CallSite)}
    groups = {x.group: communicator_of(x, rank) for x in events if isinstance(x, e.NewGroup)}
    return {groups[x.group]: sites[x.site] for x in events if isinstance(x, e.Destroyed)}
