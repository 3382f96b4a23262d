"""What a recording takes for granted about the regions that `torch.compile` was given."""

from collections.abc import Iterator

from schedproof.specs.recording.events import Compiled
from schedproof.specs.recording.recording import Recording
from schedproof.specs.text.prose import counted

_ASSUMED = {
    "traced": "torch.compile traces the same graphs on a GPU as it did here, on the CPU",
    "split": (
        "Inductor's code for a graph with no communication touches only what the graph does; "
        "such graphs ran without that code"
    ),
    "generated-on-cpu": (
        "Inductor's code for a GPU orders launches and waits, and keeps their buffers, as its "
        "code for the CPU did, which ran here with no CUDA graphs; to prove the GPU's own, give "
        "its TORCH_LOGS=output_code log to `schedproof verify`"
    ),
}


def compilation_assumptions(recording: Recording) -> Iterator[str]:
    traces = recording.ranks.values()
    events = [event for trace in traces for event in trace.events if type(event) is Compiled]
    ways = {event.way for event in events}
    yield from (text for way, text in _ASSUMED.items() if way in ways)
    if causes := list(dict.fromkeys(each.why for each in events if each.way == "uncompiled")):
        yield (
            f"compiling changes no order in {counted(len(causes), 'function')} that could not be "
            f"compiled here, and ran as written ({causes[0]})"
        )
