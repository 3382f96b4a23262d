"""The order in which ranks destroy their NCCL groups.

torch warns that a job may hang if ranks differ in it. Whether a rank waits for the others there
depends on NCCL's version and transport, so a difference is no finding, and only prevents a proof.
"""

from collections.abc import Mapping
from itertools import combinations

from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.communicators import Communicator, communicator_of
from schedproof.specs.recording.recording import RankTrace


def crossed_teardown(ranks: Mapping[int, RankTrace]) -> str:
    """Names two ranks that destroy the groups which they share in different orders."""
    orders = {rank: _destroyed(rank, trace) for rank, trace in ranks.items()}
    distinct = {tuple(order): rank for rank, order in reversed(orders.items())}
    for one, other in combinations(sorted(distinct.values()), 2):
        ours = [group for group in orders[one] if group in orders[other]]
        theirs = [group for group in orders[other] if group in orders[one]]
        for first, second in zip(ours, theirs, strict=True):
            if first != second:
                return (
                    f"ranks {one} and {other} destroy their groups in different orders, which may "
                    f"hang NCCL: at {spelled_site(orders[one][first])}, and at "
                    f"{spelled_site(orders[other][second])}"
                )
    return ""


def _destroyed(rank: int, trace: RankTrace) -> dict[Communicator, e.CallSite]:
    kinds = (e.CallSite, e.NewGroup, e.Destroyed)
    events = [event for event in trace.events if type(event) in kinds]
    sites = {x.site: x for x in events if isinstance(x, e.CallSite)}
    groups = {x.group: communicator_of(x, rank) for x in events if isinstance(x, e.NewGroup)}
    return {groups[x.group]: sites[x.site] for x in events if isinstance(x, e.Destroyed)}
