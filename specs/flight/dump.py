"""One rank's dump: the last calls that it launched, oldest first. The names are torch's."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta

from schedproof.specs.errors import InputError
from schedproof.specs.flight.names import PICKLE
from schedproof.specs.flight.pickles import unpickled
from schedproof.specs.io.files import as_text
from schedproof.specs.io.json_text import decoded
from schedproof.specs.text.prose import clipped

MAX_RANK = 2**20

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Name = Annotated[str, Meta(max_length=4096)]
_Shape = Annotated[tuple[_Count, ...], Meta(max_length=64)]
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib/python3[.\d]*/")
_TORCH = re.compile(r"(^|/)torch/")


class StackFrame(msgspec.Struct, frozen=True, gc=False):
    filename: _Name
    line: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    #: The function's.
    name: str = ""


class Logged(msgspec.Struct, kw_only=True, gc=False):
    """One entry of the ring."""

    #: Counts all of a rank's entries, from 0.
    record_id: _Count
    #: Its name, and what it is for, such as "default_pg".
    process_group: tuple[_Name, _Name]
    #: Counts the groups that this rank has made with that back end.
    pg_id: _Count = 0
    #: Counts the group's collectives. Those that are coalesced share one.
    collective_seq_id: _Count
    p2p_seq_id: _Count
    is_p2p: bool
    #: Such as "gloo:all_reduce" or "nccl:send 0->1", whose ranks count within the group.
    profiling_name: Annotated[str, Meta(max_length=200, pattern=r"\A\w+:\w")]
    input_sizes: tuple[_Shape, ...]
    output_sizes: tuple[_Shape, ...]
    input_dtypes: tuple[_Name, ...] = ()
    output_dtypes: tuple[_Name, ...] = ()
    #: "scheduled", "started" or "completed". gloo leaves it at the first.
    state: _Name
    #: The back end is done with it. On gloo that is also so after a timeout.
    retired: bool = False
    time_created_ns: _Count = 0
    #: Innermost first. Only a pickle has them, and only the one to show is kept.
    frames: tuple[StackFrame, ...] = ()

    @property
    def backend(self) -> str:
        return self.profiling_name.partition(":")[0]

    @property
    def operation(self) -> str:
        return self.profiling_name.partition(":")[2].partition(" ")[0]

    @property
    def batch(self) -> tuple[str, int, int]:
        """Equal for the parts of a coalesced call and the entry that closes it, and no others."""
        return self.process_group[0], self.collective_seq_id, self.p2p_seq_id

    @property
    def place(self) -> str:
        """As `file:line`, or empty."""
        return f"{self.frames[0].filename}:{self.frames[0].line}" if self.frames else ""


class Dump(msgspec.Struct, frozen=True, kw_only=True):
    entries: Sequence[Logged]
    #: The global ranks of each group for which the dump gives them. gloo's does not.
    members: Mapping[str, tuple[int, ...]]

    @property
    def unbroken(self) -> bool:
        """The ring has overwritten no entry, and none was left out for being complete."""
        return all(entry.record_id == index for index, entry in enumerate(self.entries))


class _Versioned(msgspec.Struct):
    version: _Name


class _GroupConfig(msgspec.Struct):
    #: A list, as text.
    ranks: str = "[]"


class _Document(msgspec.Struct):
    pg_config: dict[str, _GroupConfig] = {}
    entries: list[Logged] = []


def decode_dump(content: bytes) -> Dump:
    value = unpickled(content) if content.startswith(PICKLE) else decoded(as_text(content), object)
    try:
        version = msgspec.convert(value, _Versioned).version
        if not version.startswith("2."):
            raise InputError(f"it has version {clipped(version, 20)!r}, and only 2.x is read")
        document = msgspec.convert(value, _Document)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"this is no flight-recorder dump ({clipped(str(error))})") from None
    for index, (before, entry) in enumerate(pairwise(document.entries), 1):
        if entry.record_id <= before.record_id:
            raise InputError(f"entries[{index}] is out of order, by its record_id")
        if entry.operation == "coalesced" and before.is_p2p and entry.batch == before.batch:
            entry.is_p2p = True  # not every version of torch says so of a batch's closing entry
    for entry in document.entries:
        entry.frames = _to_show(entry.frames)
    members = {name: _ranks(each.ranks) for name, each in document.pg_config.items() if name}
    return Dump(entries=document.entries, members=members)


@lru_cache(maxsize=64)  # each dump of a large run lists all its ranks
def _ranks(text: str) -> tuple[int, ...]:
    try:
        return msgspec.json.decode(text, type=tuple[Annotated[int, Meta(ge=0, lt=MAX_RANK)], ...])
    except (msgspec.DecodeError, UnicodeError):
        raise InputError(f"pg_config has {clipped(text, 40)!r} for a list of ranks") from None


def _to_show(frames: Sequence[StackFrame]) -> tuple[StackFrame, ...]:
    """The user's own line, or else the innermost that is not torch's."""
    library: tuple[StackFrame, ...] = ()
    for frame in frames:
        if frame.filename.endswith(".py") and not _TORCH.search(frame.filename):
            if not _INSTALLED.search(frame.filename):
                return (frame,)
            library = library or (frame,)
    return library
