"""Records a function on one rank, and spells out what its trace says."""

from schedproof import record, verify
from schedproof.specs.recording import events as e
from schedproof.specs.recording.recording import Ending


def events_of(function, world_size=1, ending=Ending.FINISHED, **options):
    ranks = record(function, world_size, timeout=60, **options).ranks
    assert all(trace.ending is ending for trace in ranks.values()), [
        trace.detail for trace in ranks.values()
    ]
    return list(ranks[0].events)


def only(events, kind):
    return [event for event in events if isinstance(event, kind)]


def by_function(events):
    """The events that have a site, by the name of the test's function that caused them."""
    names = {s.site: s.frames[-1].function for s in only(events, e.CallSite) if s.frames}
    found = {}
    for event in events:
        if not isinstance(event, e.CallSite) and hasattr(event, "site"):
            found.setdefault(names.get(event.site), []).append(event)
    return found


def stories(events):
    """For each function, lines such as "copy_ on device: pinned -> device", and "sync"."""
    memory = {event.buffer: event.memory for event in only(events, e.Allocated)}

    def where(extents):
        return " ".join(memory.get(extent.buffer, "host") for extent in extents)

    def line(event):
        if isinstance(event, e.Ran):
            stream = {e.HOST_STREAM: "host", e.DEFAULT_STREAM: "device"}.get(event.stream, "side")
            return f"{event.operator} on {stream}: {where(event.reads)} -> {where(event.writes)}"
        if isinstance(event, e.AwaitedMark) and event.stream == e.HOST_STREAM:
            return "sync"
        return event.what if isinstance(event, e.Guessed | e.Unmodelled) else ""

    return {
        name: [" ".join(text.split()) for text in map(line, found) if text]
        for name, found in by_function(events).items()
    }


def outcome(function, **options):
    """The verdict on two ranks, and the codes of the findings."""
    report = verify(record(function, 2, timeout=60, **options))
    return report.verdict, {finding.code for finding in report.findings}
