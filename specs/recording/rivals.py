"""Hand-offs through a `threading.Event` or a queue that another run could pair otherwise.

A trace ties each wait to the `set` that ended it, and each `get` to its `put`. Every run has the
same ties if a queue's puts come in one order and so do its gets, and if an event's sets and clears
come in one order and each wait begins after the clear before it. The order that shows this may
rest on earlier ties: the first tie to differ in another run would have all of those before it.
"""

from collections.abc import Sequence

from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.handoffs import Handoffs, Moment

#: For each action, the earlier ones on its channel whose latest must surely come before it.
_FOLLOWS = {
    "put": ("put",),
    "get": ("get",),
    "set": ("set", "clear"),
    "clear": ("set", "clear"),
    "wait": ("clear",),
}


def rival_threads(rank: int, events: Sequence[e.TraceEvent]) -> str:
    """Why the rank's threads could have met in another way, if the run depends on how they did."""
    if e.Signalled not in map(type, events):
        return ""
    handoffs = Handoffs()
    sites: dict[int, e.CallSite] = {}
    latest: dict[tuple[int, str], Moment] = {}
    contested: dict[int, e.Signalled] = {}
    #: With their positions: each thread's first take from each channel, and its last act.
    takes: dict[tuple[int, int], tuple[int, Moment]] = {}
    acts: dict[int, tuple[int, Moment]] = {}
    for position, event in enumerate(events):
        now = handoffs.now
        match event:
            case e.CallSite():
                sites[event.site] = event
            case e.OnThread() | e.HandedOff() | e.TookOver():
                handoffs.take(event)
            case e.Ran() | e.Started() | e.Marked() | e.Synchronized() | e.Freed():
                acts[now.thread] = position, now
            case e.Signalled(channel, action):
                if not all(latest.get((channel, x), now).leads_to(now) for x in _FOLLOWS[action]):
                    contested.setdefault(channel, event)
                latest[channel, action] = now
                if action in ("get", "wait"):
                    takes.setdefault((channel, now.thread), (position, now))
    # It does not matter who feeds a thread that only writes a log.
    for (channel, _), (taken_at, taker) in takes.items():
        if channel in contested and any(
            at > taken_at and taker.leads_to(act) for at, act in acts.values()
        ):
            rival = contested[channel]
            what = "queue" if rival.action in ("put", "get") else "threading.Event"
            return (
                f"threads of rank {rank} share one {what}, and timing decides which comes first: "
                f"at {spelled_site(sites[rival.site])}"
            )
    return ""
