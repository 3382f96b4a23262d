"""A trace as JSON lines: one event on each."""

import io
from collections.abc import Iterator, Sequence

import msgspec

from schedproof.specs.io.collector import without_gc
from schedproof.specs.io.errors import error_at
from schedproof.specs.recording.events import TraceEvent
from schedproof.specs.text.prose import clipped

_BATCH = 2**14
_DECODER: msgspec.json.Decoder[TraceEvent] = msgspec.json.Decoder(TraceEvent)


def lines_of(events: Sequence[TraceEvent]) -> Iterator[bytes]:
    """Many lines at a time."""
    encoder = msgspec.json.Encoder()
    for start in range(0, len(events), _BATCH):
        yield encoder.encode_lines(events[start : start + _BATCH])


def events_in(content: bytes) -> list[TraceEvent]:
    """The event at index i is that of line i + 1."""
    events: list[TraceEvent] = []
    try:
        with without_gc():
            events.extend(map(_DECODER.decode, io.BytesIO(content)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise error_at(len(events) + 1, f"this is no event ({clipped(str(error))})") from None
    return events
