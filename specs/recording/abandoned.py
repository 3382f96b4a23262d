"""gloo's sends and receives that nothing waits for.

gloo cancels one when its handle is dropped or its process ends, and the other end then waits for
ever. Whether the data has left by that time is a matter of timing, which no trace shows.
"""

from schedproof.specs.ranks.program import PEERS
from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.recording import Ending, RankTrace


def abandoned_message(rank: int, trace: RankTrace) -> str:
    """Why the rank's first such message stands in the way of a proof. Empty if it has none."""
    events = trace.events
    on_gloo = {x.group for x in events if type(x) is e.NewGroup and x.backend == "gloo"}
    if not on_gloo:
        return ""
    awaited = {x.work for x in events if type(x) is e.AwaitedWork}
    steps_left = sum(type(x) is e.Stepped for x in events)
    for event in events:
        steps_left -= type(event) is e.Stepped
        if type(event) is not e.Started or event.group not in on_gloo or event.work in awaited:
            continue
        # A receive in the last step of a run that was cut short may be meant for the next step.
        counted = ("isend",) if trace.ending is Ending.STEPS and steps_left <= 1 else PEERS
        for operation in event.operations:
            if operation.collective in counted:
                sites = {x.site: x for x in events if type(x) is e.CallSite}
                return (
                    f"rank {rank} never waits for its {operation.collective} at "
                    f"{spelled_site(sites[event.site])}: gloo cancels it once its handle is "
                    "dropped, and the other rank may then hang"
                )
    return ""
