"""`record` and `record_script`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from schedproof.recorder.parent.options import MAX_EVENTS, TIMEOUT, RecordOptions
from schedproof.specs.errors import InputError
from schedproof.specs.recording.recording import Recording


def record(
    function: Callable[[int], object],
    world_size: int,
    *,
    backend: str | None = "nccl",
    steps: int | None = None,
    hollow: bool = False,
    ranks: Iterable[int] | None = None,
    timeout: float = TIMEOUT,
    max_events: int = MAX_EVENTS,
    allow_writes: bool = False,
) -> Recording:
    """Calls `function(rank)` in a process for each rank, and gives a subject for `verify`.

    The default group is set up with `backend`, unless that is None. The function and what it refers
    to are copied to the ranks. The other options are those of `schedproof run`.
    """
    if not callable(function):
        raise InputError(f"record needs a function that takes the rank, not {function!r}")
    options = RecordOptions(
        steps=steps,
        hollow=hollow,
        ranks=None if ranks is None else tuple(ranks),
        timeout=timeout,
        max_events=max_events,
        allow_writes=allow_writes,
    )
    _require_support("torch", "cloudpickle")
    from schedproof.recorder.orders import FunctionCode
    from schedproof.recorder.parent.pickling import pickled
    from schedproof.recorder.parent.session import record_program

    program = FunctionCode(pickled(function), tuple(sys.path), backend)
    named = getattr(function, "func", function)
    name = getattr(named, "__name__", type(named).__name__)
    return record_program(program, name, world_size, options)


def record_script(
    argv: Sequence[str | os.PathLike[str]],
    world_size: int,
    *,
    module: bool = False,
    steps: int | None = None,
    hollow: bool = False,
    ranks: Iterable[int] | None = None,
    timeout: float = TIMEOUT,
    max_events: int = MAX_EVENTS,
    allow_writes: bool = False,
) -> Recording:
    """Runs a script and its arguments as torchrun would. With `module`, `argv[0]` names a module.

    A script that spawns its own ranks sees `world_size` devices, and chooses the size itself.
    """
    if isinstance(argv, str | os.PathLike) or not argv:
        raise InputError(f"record_script needs a list of a script and its arguments, not {argv!r}")
    words = tuple(os.fspath(word) for word in argv)
    options = RecordOptions(
        steps=steps,
        hollow=hollow,
        ranks=None if ranks is None else tuple(ranks),
        timeout=timeout,
        max_events=max_events,
        allow_writes=allow_writes,
    )
    if not module and not Path(words[0]).is_file():
        cause = "it is a folder" if Path(words[0]).is_dir() else "there is no such file"
        raise InputError(f"{words[0]}: cannot run it: {cause}", file=words[0])
    _require_support("torch")
    from schedproof.recorder.orders import ScriptCode
    from schedproof.recorder.parent.session import record_program

    source = shlex.join(("-m", *words) if module else words)
    return record_program(ScriptCode(words, module), source, world_size, options)


def _require_support(*packages: str) -> None:
    """The rest of the recorder is imported only after this."""
    if not hasattr(os, "fork"):
        raise InputError("recording needs Linux or macOS; on Windows, use WSL")
    for package in packages:
        if find_spec(package) is None:
            raise InputError(f"recording needs {package}: pip install 'schedproof[torch]'")
