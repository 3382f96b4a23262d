"""A saved recording: a folder with a header, and a gzipped trace for each recorded rank.

This is a stored format. The header says which ranks there are and how long each trace is, and has
its digest, so that a trace which lost or gained an event cannot pass for the run that was made.
"""

import gzip
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import naming, writing
from schedproof.specs.io.files import MAX_BYTES, as_text, read_bytes
from schedproof.specs.io.staging import Staging, staged
from schedproof.specs.io.versioned import Preamble, decoded_version
from schedproof.specs.recording.consistency import check_trace
from schedproof.specs.recording.events import TraceEvent
from schedproof.specs.recording.lines import events_in, lines_of
from schedproof.specs.recording.recording import Ending, RankTrace, Recording
from schedproof.specs.text.prose import counted, encodable

HEADER = "schedproof-recording.json"
FORMAT, VERSION = "schedproof-recording", 1
MAX_WORLD_SIZE = 2**20
_TRACE = re.compile(r"rank\d+\.schedproof\.jsonl\.gz")


class _SavedRank(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    rank: Annotated[int, Meta(ge=0)]
    ending: Ending
    detail: str
    events: Annotated[int, Meta(ge=0, le=2**62)]
    #: Of the trace once it is inflated.
    sha256: str


class _Header(Preamble, kw_only=True, forbid_unknown_fields=True):
    source: str
    world_size: Annotated[int, Meta(ge=1, le=MAX_WORLD_SIZE)]
    hollow: bool
    torch_version: str
    ranks: Annotated[list[_SavedRank], Meta(min_length=1)]


def is_part(file: Path) -> bool:
    return file.name == HEADER or _TRACE.fullmatch(file.name) is not None


def trace_name(rank: int) -> str:
    return f"rank{rank}.schedproof.jsonl.gz"


def read_events(file: Path) -> list[TraceEvent]:
    """What a rank has streamed to a file. One that was killed may have left half a line."""
    with naming(file):
        content = read_bytes(file, max_bytes=2**63)
        return events_in(content[: content.rfind(b"\n") + 1])


def replaced_by_saving(folder: Path) -> list[Path]:
    """The files of an earlier recording. Raises unless one can be saved in this folder."""
    with writing(folder, "a recording"):
        if not folder.exists() and not folder.is_symlink():
            return []
        # Hidden files, such as .gitignore, neither stand in the way nor are touched.
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
        if other := next((each for each in entries if not is_part(each) or each.is_dir()), None):
            raise InputError(
                f"{folder}: it holds {other.name}, which is no part of a recording; "
                "save to a new or empty folder"
            )
        return entries


def write_recording(recording: Recording, folder: Path | str) -> None:
    """Saves all of it or nothing, in a folder that is new, empty, or holds an earlier one."""
    folder = Path(folder)
    earlier = replaced_by_saving(folder)
    with (
        writing(folder, "a recording"),
        staged(folder, leaving=earlier, make_folder=True) as staging,
    ):
        ranks = [
            _SavedRank(
                rank=rank,
                ending=trace.ending,
                detail=encodable(trace.detail),
                events=len(trace.events),
                sha256=_write_trace(staging, rank, trace.events),
            )
            for rank, trace in sorted(recording.ranks.items())
        ]
        header = _Header(
            FORMAT,
            VERSION,
            source=encodable(recording.source),
            world_size=recording.world_size,
            hollow=recording.hollow,
            torch_version=str(recording.torch_version),
            ranks=ranks,
        )
        with staging.file(HEADER) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(header)) + b"\n")


def read_recording(folder: Path, max_bytes: int = MAX_BYTES) -> Recording:
    """`max_bytes` limits each file, once inflated. The caller names the folder in errors."""
    header = _read_header(folder, max_bytes)
    listed = {HEADER, *(trace_name(saved.rank) for saved in header.ranks)}
    present = {file.name for file in folder.iterdir() if is_part(file)}
    if missing := listed - present:
        raise InputError(f"{min(missing)} is missing, though {HEADER} lists that rank")
    if extra := present - listed:
        raise InputError(f"{HEADER} does not list {min(extra)}; is it from another run?")
    return Recording(
        source=header.source,
        world_size=header.world_size,
        ranks={
            saved.rank: _read_trace(folder, saved, header.world_size, max_bytes)
            for saved in sorted(header.ranks, key=lambda saved: saved.rank)
        },
        hollow=header.hollow,
        torch_version=header.torch_version,
        made_at=(folder / HEADER).stat().st_mtime,
    )


def _write_trace(staging: Staging, rank: int, events: Sequence[TraceEvent]) -> str:
    digest = hashlib.sha256()
    with (
        staging.file(trace_name(rank)) as stream,
        # With no name and no time in it, the same run gives the same bytes.
        gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as zipped,
    ):
        for lines in lines_of(events):
            digest.update(lines)
            zipped.write(lines)
    return digest.hexdigest()


def _read_header(folder: Path, max_bytes: int) -> _Header:
    if not (folder / HEADER).exists():
        raise InputError(f"it has traces of a recording, but {HEADER} is missing")
    with naming(HEADER):
        text = as_text(read_bytes(folder / HEADER, max_bytes=max_bytes))
        header = decoded_version(text, _Header, format=FORMAT, version=VERSION)
        ranks = [saved.rank for saved in header.ranks]
        if max(ranks) >= header.world_size:
            raise InputError(f"it lists a rank outside its world of {header.world_size:,}")
        if len(set(ranks)) < len(ranks):
            raise InputError("it lists a rank twice")
        return header


def _read_trace(folder: Path, saved: _SavedRank, world_size: int, max_bytes: int) -> RankTrace:
    name = trace_name(saved.rank)
    with naming(name):
        content = read_bytes(folder / name, max_bytes=max_bytes)
        events = events_in(content)
        if len(events) != saved.events:
            raise InputError(
                f"it has {counted(len(events), 'event')}, but {saved.events:,} were saved; "
                "it is cut short, edited, or from another run"
            )
        check_trace(events, saved.rank, world_size)
        if hashlib.sha256(content).hexdigest() != saved.sha256:
            raise InputError(
                f"its digest is not the one in {HEADER}; it is edited, or from another run"
            )
    return RankTrace(events=events, ending=saved.ending, detail=saved.detail)
