"""From a program to its recording, leaving nothing behind."""

import sys
import tempfile
import time
from pathlib import Path

import msgspec

from schedproof.recorder.files.caches import cache_folders
from schedproof.recorder.orders import Escape, RankCode
from schedproof.recorder.parent.options import RecordOptions
from schedproof.recorder.parent.servers import servers
from schedproof.recorder.parent.supervisor import Supervisor
from schedproof.recorder.workspace import Workspace
from schedproof.specs.io.stopping import uninterrupted
from schedproof.specs.recording.events import CallSite, Frame, Unmodelled
from schedproof.specs.recording.recording import Ending, RankTrace, Recording
from schedproof.specs.text.prose import printable

#: A number that no rank gives out.
_ESCAPE_SITE = 2**31 - 1


def record_program(
    program: RankCode, source: str, world_size: int, options: RecordOptions
) -> Recording:
    # The supervisor looks for held signals ten times a second. They act once all is tidy.
    with uninterrupted() as signals:
        workspace = Workspace(Path(tempfile.mkdtemp(prefix="schedproof-")).resolve())
        try:
            supervisor = Supervisor(workspace, options)
            supervisor.run(program, world_size, lambda: bool(signals))
            if not signals:
                return _recording(supervisor, source, options)
            servers.close_idle()
            _say_where(supervisor)
        finally:
            _say_what_is_left(workspace.clear())
    raise KeyboardInterrupt  # the program's own handler has let the signal pass


def _recording(supervisor: Supervisor, source: str, options: RecordOptions) -> Recording:
    ranks = {rank: process.trace() for rank, process in supervisor.ranks.items()}
    first = min(ranks)
    if supervisor.escape:
        ranks = {rank: _escaped(trace, supervisor.escape) for rank, trace in ranks.items()}
    elif supervisor.launcher and ranks[first].ending in (Ending.FINISHED, Ending.STOPPED):
        ended = supervisor.launcher.end()
        if ended.ending in (Ending.FAILED, Ending.LIMIT):
            detail = f"in the process that spawned it: {ended.detail}"
            ranks[first] = msgspec.structs.replace(ranks[first], ending=ended.ending, detail=detail)
    began = supervisor.ranks[first].began
    return Recording(
        source=source,
        world_size=supervisor.world_size,
        ranks=ranks,
        hollow=options.hollow,
        torch_version=began.torch_version if began else "",
        made_at=time.time(),
    )


def _escaped(trace: RankTrace, escape: Escape) -> RankTrace:
    """The child that escaped was ended, so a failure of its rank is the recorder's doing."""
    frames = (Frame(escape.file, escape.line, escape.function),) if escape.file else ()
    last = (CallSite(_ESCAPE_SITE, frames), Unmodelled(escape.what, _ESCAPE_SITE))
    ending = Ending.STOPPED if trace.ending is Ending.FAILED else trace.ending
    return RankTrace(events=[*trace.events, *last], ending=ending, detail=trace.detail)


def _say_where(supervisor: Supervisor) -> None:
    lines = ["schedproof: interrupted, and every rank has been ended"]
    for rank, process in supervisor.ranks.items():
        ended = process.end()
        lines.append(f"rank {rank}: {', '.join(ended.detail.splitlines()) or ended.ending}")
    _say(*lines)


def _say_what_is_left(paths: list[Path]) -> None:
    for path in paths:
        if not any(cache.is_relative_to(path) for cache in cache_folders()):
            _say(
                f"schedproof: the new folder {path} stays, since another program or a compiled "
                "library wrote into it; see that no real run resumes from what is there"
            )


def _say(*lines: str) -> None:
    if sys.stderr is not None:
        print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)
