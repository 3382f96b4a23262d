"""What the parent and a rank's process tell each other, apart from the relay's values."""

import signal
from collections.abc import Mapping
from pathlib import Path

import msgspec

from schedproof.recorder.job import Job
from schedproof.specs.recording.recording import Ending

#: Makes a rank write its stack, even if it holds the GIL. Training scripts leave this one alone.
DUMP_SIGNAL = signal.SIGVTALRM


class ScriptCode(msgspec.Struct, frozen=True):
    """A file and its arguments, or with `module` a module's name and its arguments."""

    argv: tuple[str, ...]
    module: bool = False
    #: It forks its own ranks. Each repeats the launcher up to the fork, and goes on as its child.
    forks: bool = False


class FunctionCode(msgspec.Struct, frozen=True):
    pickled: bytes
    path: tuple[str, ...]
    #: That of the default group. With None, the function makes its own.
    backend: str | None


class SpawnedCode(msgspec.Struct, frozen=True):
    """The children of `mp.spawn`. Each has two pickles: its main module's name, then its call."""

    pickled: tuple[bytes, ...]


RankCode = ScriptCode | FunctionCode | SpawnedCode


class RankOrder(msgspec.Struct, frozen=True, kw_only=True):
    job: Job
    program: RankCode
    environment: Mapping[str, str]
    directory: str
    max_events: int
    #: Where the script's changes to files are kept track of. None lets it write as it likes.
    overlay: Path | None
    #: Where a child process says that it tried to communicate.
    escapes: Path


class Began(msgspec.Struct, frozen=True):
    pid: int
    torch_version: str


class Ended(msgspec.Struct, frozen=True):
    ending: Ending
    detail: str = ""


class Escape(msgspec.Struct, frozen=True):
    """Something that communicates outside any rank's trace."""

    what: str
    file: str = ""
    line: int = 0
    function: str = ""


class Spawning(msgspec.Struct, frozen=True):
    """The script starts its own ranks."""

    world_size: int
    #: None if it forks them.
    children: SpawnedCode | None
    environment: Mapping[str, str]
    directory: str
    #: The call, in case it cannot be followed.
    call: Escape


class RanksFinished(msgspec.Struct, frozen=True):
    """Tells a launcher that all its children have finished."""


class Halt(msgspec.Struct, frozen=True):
    """Asks a rank to end at once, and to say where it stood."""

    ending: Ending
    reason: str


class RankFiles:
    """A rank's own folder, inside that of the run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.order = folder / "order.pickle"
        self.trace = folder / "trace.jsonl"
        #: What `faulthandler` wrote.
        self.stack = folder / "stack.txt"
