"""The wrappers in a log of `TORCH_LOGS=output_code`, or in those of `TORCH_TRACE`.

Both list wrappers as they are compiled or loaded from the cache, and never as they are called.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at, examining
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.io.json_text import decoded
from schedproof.specs.wrapper.folder import naming_part
from schedproof.specs.wrapper.wrapper import Wrapper, WrapperRanks, read_wrapper

_MARK = " [__output_code]"
_GLOG = r"[VI]\d{4} \d\d:\d\d:\d\d\.\d+ +(?P<process>\d+) \S{1,500}:\d+\]"
#: Whatever torchrun, Slurm or a CI runner puts in front is passed over.
_PREFIX = re.compile(rf"(?:\[rank(?P<rank>\d{{1,9}})\]: ?)?{_GLOG}(?: \[[^\]]{{1,50}}\])?\Z")
_RECORD = re.compile(rf"{_GLOG} (?=\{{\")")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LONGEST_PREFIX = 700
_TORN = (
    "the lines of several processes run into each other here; "
    "give each rank a log of its own, or use TORCH_TRACE"
)


class _TraceRecord(msgspec.Struct):
    rank: int | None = None


@dataclass
class _Logged:
    file: Path
    rank: int | None
    process: str
    #: The line that announces it.
    start: int
    lines: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    #: The log goes on past its last line.
    closed: bool = False

    def add(self, number: int, line: str) -> None:
        self.lines.append(line)
        self.numbers.append(number)

    def cut(self) -> str:
        """A wrapper may parse and yet lack its examples, which say which inputs share memory."""
        if self.closed or any(line.startswith("    compiled_module_main(") for line in self.lines):
            return ""
        return f"{self.file}:{self.start}: the log is cut short in the wrapper that begins here"

    def wrapper(self) -> Wrapper:
        try:
            return read_wrapper("\n".join(self.lines), name=str(self.file), lines=self.numbers)
        except InputError as error:
            raise (error if error.line else error_at(self.start, str(error))) from None


def is_log(head: str) -> bool:
    if _RECORD.match(head):
        return True
    marked = (
        line for line in _COLOUR.sub("", head).splitlines() if f"{_MARK} Output code:" in line
    )
    return any(_prefix_of(line.partition(_MARK)[0]) for line in marked)


def is_trace_file(file: Path) -> bool:
    return file.name.startswith("dedicated_log_torch_trace_")


def read_log(file: Path, max_bytes: int) -> WrapperRanks:
    """A log of one rank says nothing of the others, as one wrapper does."""
    found = _logged_in(file, max_bytes)
    calls = {rank: [each.wrapper() for each in own] for rank, own in _with_ranks(found).items()}
    return WrapperRanks(calls=calls, lone=len(calls) == 1, compile_order=True, lost=_cut(found))


def read_trace_folder(folder: Path, max_bytes: int) -> WrapperRanks:
    with examining(folder):
        files = sorted(filter(is_trace_file, folder.iterdir()))
    found = []
    for file in files:
        with naming_part(file):
            found += _logged_in(file, max_bytes)
    calls: dict[int | None, list[Wrapper]] = {}
    for rank, own in _with_ranks(found).items():
        for each in own:
            with naming_part(each.file):
                calls.setdefault(rank, []).append(each.wrapper())
    return WrapperRanks(calls=calls, lone=None in calls, compile_order=True, lost=_cut(found))


def _cut(logged: Sequence[_Logged]) -> str:
    return next(filter(None, map(_Logged.cut, logged)), "")


def _logged_in(file: Path, max_bytes: int) -> list[_Logged]:
    # Other output in the log may be in any encoding, or none.
    text = as_text(read_bytes(file, max_bytes=max_bytes), errors="replace")
    text = _COLOUR.sub("", text)
    lines = [
        line.rstrip("\r").replace("\r", " ") for line in text.split("\n" if "\n" in text else "\r")
    ]
    return [*_in_output_code(file, lines), *_in_trace(file, lines)]


def _prefix_of(text: str) -> re.Match[str] | None:
    return _PREFIX.search(text[-_LONGEST_PREFIX:])


def _in_output_code(file: Path, lines: Sequence[str]) -> Iterator[_Logged]:
    open_: dict[tuple[str | None, str], _Logged] = {}
    for number, line in enumerate(lines, start=1):
        before, mark, rest = line.partition(_MARK)
        if not mark or line.startswith("\t"):
            continue
        if not (prefix := _prefix_of(before)) or _MARK in rest:
            raise error_at(number, _TORN)
        key, rest = (prefix["rank"], prefix["process"]), rest.removeprefix(" ")
        if rest.rstrip() == "Output code:":
            rank = None if key[0] is None else int(key[0])
            open_[key] = _Logged(file, rank, prefix["process"], number)
            yield open_[key]
        elif re.match(r"\w+ code written to: ", rest):
            if key in open_:
                open_.pop(key).closed = True
        elif key in open_:
            open_[key].add(number, rest)
        else:
            raise error_at(number, "this belongs to a wrapper whose start the log lacks")


def _in_trace(file: Path, lines: Sequence[str]) -> Iterator[_Logged]:
    current: _Logged | None = None
    for number, line in enumerate(lines, start=1):
        # An editor may have trimmed the tab of an empty line.
        if line.startswith("\t") or not line:
            if current:
                current.add(number, line[1:])
            continue
        if current:
            current.closed = True
        current, record = None, _RECORD.match(line)
        if record and line.startswith('{"inductor_output_code":', record.end()):
            try:
                rank = decoded(line[record.end() :], _TraceRecord).rank
            except InputError:
                raise error_at(number, "this record is cut short or damaged") from None
            if rank is not None and not 0 <= rank < 2**31:
                raise error_at(number, "this record's rank is out of range")
            yield (current := _Logged(file, rank, record["process"], number))


def _with_ranks(logged: Sequence[_Logged]) -> dict[int | None, list[_Logged]]:
    """What a process compiles before it has a process group shows no rank."""
    if not logged:
        raise InputError(
            "it holds no wrapper; run with TORCH_LOGS=output_code or TORCH_TRACE=DIR, "
            "and keep standard error"
        )
    ranks = {each.process: each.rank for each in logged if each.rank is not None}
    found: dict[int | None, list[_Logged]] = {}
    for each in logged:
        rank = ranks.get(each.process) if each.rank is None else each.rank
        own = found.setdefault(rank, [])
        where = f"line {each.start} of {each.file.name}"
        if rank is None and (ranks or (own and own[0].process != each.process)):
            raise InputError(f"it has several processes, and that at {where} shows no rank")
        if own and own[0].process != each.process:
            raise InputError(f"a second run of rank {rank} begins at {where}; keep one run")
        own.append(each)
    return dict(sorted(found.items(), key=lambda item: item[0] or 0))
