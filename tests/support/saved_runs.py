"""Small model-made recordings, for the tests of their files."""

import gzip
import hashlib
import json

from schedproof.specs.recording import events as e
from schedproof.specs.recording.folder import HEADER, trace_name
from schedproof.specs.recording.recording import Ending, RankTrace, Recording
from tests.support.shared import ROOT

#: `every_event()` as version 1 wrote it. Never write it again with later code.
VERSION_1 = ROOT / "tests" / "data" / "recording_v1"
#: `compiling()` as version 1 wrote it, once it had gained that event. The same holds for it.
VERSION_1_COMPILED = ROOT / "tests" / "data" / "recording_v1_compiled"
_BYTES = (e.Extent(4, 0, 16),)
_FLOATS = (e.Contents("float32", (4,)),)


def summing(*, waits=True):
    """Two ranks sum a tensor and read it. Without the wait, that races."""
    events = [
        e.CallSite(2, (e.Frame("/env/lib/ddp.py", 7, "sync", "lib"), e.Frame("train.py", 3, "f"))),
        e.NewGroup(3, "0", (0, 1), "nccl", False, 2),
        e.Allocated(4, "device", 16, e.DEFAULT_STREAM, 2),
        e.Started(5, 3, 1, 2, (e.Operation("all_reduce", _FLOATS, _BYTES, _BYTES, "sum"),)),
        e.CallSite(6, (e.Frame("train.py", 4, "f"),), backward=True),
        *([e.AwaitedWork(5, e.DEFAULT_STREAM, 6)] if waits else []),
        e.Ran("aten.sum", e.DEFAULT_STREAM, 6, reads=_BYTES),
    ]
    trace = RankTrace(events=events, ending=Ending.FINISHED)
    return Recording(source="train.py", world_size=2, ranks={0: trace, 1: trace})


def every_event():
    """Two of three ranks, with each event and each field that version 1 had at first."""

    def trace(rank):
        rows = (e.Extent(4, 0, 4, ((2, 8),)), e.Extent(20, 8, 8, exact=False))
        message = e.Operation(("isend", "irecv")[rank], _FLOATS, peer=1 - rank, tag=7, site=6)
        exchange = e.Operation("all_to_all", _FLOATS, gives=(1, 3), takes=(1 + 2 * rank,) * 2)
        events = [
            *summing().ranks[rank].events,
            e.NewStream(7, 2),
            e.Marked(8, e.DEFAULT_STREAM, 2),
            e.AwaitedMark(8, 7, 2),
            e.Ran("aten.copy_", 7, 6, writes=rows),
            e.UsedOn(4, 7),
            e.Freed(4, detached=True),
            e.Started(9, 3, 1, 2, (message,), batched=True, labels=(("f.name", "é"),)),
            e.Started(10, 3, 1, 2, (exchange,), asynchronous=False),
            e.AwaitedWork(10, e.DEFAULT_STREAM, 2),
            e.Synchronized(2),
            e.Destroyed(3, 2),
            e.Signalled(13, "set", 2),
            e.HandedOff(11),
            e.OnThread(12),
            e.TookOver(11),
            e.Guessed("the result of item", 6),
            e.Unmodelled("a CUDA graph", 6, possible=True),
            e.Stepped(),
        ]
        ending, detail = [(Ending.STEPS, ""), (Ending.LIMIT, "it ran past 5 seconds")][rank]
        return RankTrace(events=events, ending=ending, detail=detail)

    ranks = {rank: trace(rank) for rank in (0, 1)}
    return Recording(
        source="train.py -x", world_size=3, ranks=ranks, hollow=True, torch_version="2.13"
    )


def compiling():
    """`summing()`, with a function that `torch.compile` treated in each way."""
    ways = ("traced", "split", "generated", "generated-on-cpu")
    events = [
        *summing().ranks[0].events,
        *(e.Compiled(way, 2) for way in ways),
        e.Compiled("uncompiled", 2, "step: it uses streams or events"),
    ]
    trace = RankTrace(events=events, ending=Ending.FINISHED)
    return Recording(source="train.py", world_size=2, ranks={0: trace, 1: trace})


def trace_of(folder, rank=0):
    return gzip.decompress((folder / trace_name(rank)).read_bytes())


def forge(folder, content):
    """Gives rank 0 this trace, and a header that vouches for it."""
    (folder / trace_name(0)).write_bytes(content)
    header = json.loads((folder / HEADER).read_text())
    lines = len(content.removesuffix(b"\n").split(b"\n"))
    header["ranks"][0] |= {"events": lines, "sha256": hashlib.sha256(content).hexdigest()}
    (folder / HEADER).write_text(json.dumps(header))
