"""Copies between the device, pinned memory and pageable memory."""

from functools import partial

from schedproof.recorder.blocks import extent_in
from schedproof.recorder.cuda.streams import has_passed, sync_stream
from schedproof.recorder.host import note_in_flight, note_reader
from schedproof.recorder.operators.accesses import promoted, ran_on_device, ran_on_host
from schedproof.recorder.operators.operands import Touched
from schedproof.recorder.trace import fresh_number, thread, trace
from schedproof.specs.recording.events import Ran, UsedOn


def copied(name: str, place: int, source: Touched, target: Touched, *, blocking: bool) -> None:
    """A blocking copy across the bus ends with a sync of the current stream, in either direction.

    Otherwise pinned memory is touched on the stream, and its allocator is told so. A pageable
    source is staged before the call returns. A pageable target usually holds up the host too, but
    CUDA does not promise it, so that is written on the stream and nothing waits.
    """
    (given, origin), (filled, home) = source, target
    if origin.memory == "device" and home.presumed:
        home = promoted(filled)
        target = filled, home
    if origin.memory != "device" and home.memory != "device":
        # What the host has filled is the host's.
        home.presumed &= origin.presumed
        ran_on_host(name, place, [source], [target])
        return
    if origin.memory == home.memory:
        ran_on_device(name, place, [source], [target])
        return
    if not filled.numel():
        return
    stream, written = thread.stream, (extent_in(home, filled),)
    if origin.memory is None:
        ran_on_host(name, place, [source], [])
        trace.add(Ran(name, stream, place, (), written))
        # On CUDA a presumed source may be on the device, and `x[0] = 1` may be a `fill_`.
        if origin.presumed or (name == "copy_" and not given.dim()):
            return
    else:
        trace.add(Ran(name, stream, place, (extent_in(origin, given),), written))
    if blocking:
        sync_stream(stream)
        return
    for block in (origin, home):
        if block.memory == "pinned":
            trace.add(UsedOn(block.number, stream))
    if home.memory != "device":
        note_in_flight(filled)
    elif origin.memory == "pinned":
        note_in_flight(given)
        note_reader(given, partial(has_passed, stream, fresh_number()))
