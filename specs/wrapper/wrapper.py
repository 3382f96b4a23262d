"""One wrapper, and the wrappers of several ranks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES, as_text, read_bytes
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.program import PEERS, Launch
from schedproof.specs.wrapper.module import WrapperModule, is_wrapper
from schedproof.specs.wrapper.paths import WrapperPath, paths_through
from schedproof.specs.wrapper.step import WrapperStep


@dataclass(frozen=True, eq=False)
class Wrapper:
    module: WrapperModule
    #: The rank that runs it, if that is known.
    rank: int | None = None

    @cached_property
    def paths(self) -> list[WrapperPath]:
        return paths_through([self.module])

    @cached_property
    def steps(self) -> list[WrapperStep]:
        """Its calls in the order in which they run, each once. An `else` comes after the rest."""
        origins = (each.origin for path in self.paths for each in path.program.operators())
        return [each for each in dict.fromkeys(origins) if isinstance(each, WrapperStep)]

    @property
    def cut(self) -> str:
        """Why `steps` stops short of the end, with the file and line. Or else empty."""
        return self.paths[-1].cut

    def launches(self) -> Iterator[Launch]:
        for path in self.paths:
            yield from (each for each in path.program.operators() if isinstance(each, Launch))


def read_wrapper(
    text: str, *, name: str, rank: int | None = None, lines: Sequence[int] | None = None
) -> Wrapper:
    """`name` is the file for findings, and `lines` each line's number in that file."""
    if not is_wrapper(text):
        raise InputError(
            "this is no wrapper that Inductor has generated, and no file is ever run as a program"
        )
    return Wrapper(WrapperModule(text, name, lines), rank)


def read_wrapper_file(file: Path, max_bytes: int = MAX_BYTES, rank: int | None = None) -> Wrapper:
    return read_wrapper(as_text(read_bytes(file, max_bytes=max_bytes)), name=str(file), rank=rank)


@dataclass(frozen=True, kw_only=True, eq=False)
class WrapperRanks:
    #: Each rank's wrappers, in order. The key is None for a lone rank whose number is not known.
    calls: Mapping[int | None, Sequence[Wrapper]]
    #: The other ranks are unseen, and are taken to match this one.
    lone: bool = False
    #: If it is known. Otherwise the last rank is missed only if a launch needs it.
    world_size: int | None = None
    groups: Groups | None = None
    #: The order is that of compiling, which need not be that of the calls.
    compile_order: bool = False
    #: The ranks that may have made further calls.
    unfinished: frozenset[int] = frozenset()
    #: Why some code that a rank ran is not here, if that is known.
    lost: str = ""

    @cached_property
    def missing(self) -> str:
        """Why these are not all the ranks, or not all their code. Or else empty."""
        if self.lost or self.lone:
            return self.lost
        count = len(self.calls)
        absent = next(rank for rank in range(count + 1) if rank not in self.calls)
        if self.world_size is not None:
            reason = f"the world has {self.world_size:,} ranks" * (count < self.world_size)
        elif absent < count:
            reason = f"there is a rank {max(rank or 0 for rank in self.calls)}"
        else:
            launches = (each for own in self.calls.values() for w in own for each in w.launches())
            reasons = (
                f"the launch at {each.origin.source_line()} needs at least {needed:,} ranks"
                for each in launches
                if (needed := _ranks_needed(each)) > count
            )
            reason = next(reasons, "")
        return reason and f"rank {absent} is missing, though {reason}"


def as_ranks(parts: Sequence[object]) -> WrapperRanks | None:
    """Several parts are ranks by their places. Each is a wrapper, or the log of one rank."""
    ranks = [
        WrapperRanks(calls={part.rank: [part]}, lone=True) if isinstance(part, Wrapper) else part
        for part in parts
        if isinstance(part, Wrapper | WrapperRanks)
    ]
    if not ranks or len(ranks) < len(parts):
        return None
    if len(ranks) == 1:
        return ranks[0]
    calls: dict[int | None, Sequence[Wrapper]] = {}
    for place, part in enumerate(ranks):
        if not part.lone:
            raise InputError(f"entry {place} of the list holds several ranks, and must be one")
        [(rank, calls[place])] = part.calls.items()
        if rank not in (None, place):
            raise InputError(f"entry {place} of the list is rank {rank}; list the ranks in order")
    return WrapperRanks(
        calls=calls,
        compile_order=any(part.compile_order for part in ranks),
        lost=next((part.lost for part in ranks if part.lost), ""),
    )


def _ranks_needed(launch: Launch) -> int:
    needed = [2 if launch.call.collective in PEERS else 1]
    for name, value in launch.call.arguments.items():
        if name.endswith("_split_sizes") and isinstance(value, list):
            needed.append(len(value))
        elif name in ("group_size", "src", "dst") and type(value) is int:
            needed.append(value if name == "group_size" else value + 1)
    return max(needed)
