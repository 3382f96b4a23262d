"""A folder of dumps, which are the ranks of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.flight.dump import MAX_RANK, Dump, decode_dump
from schedproof.specs.flight.names import is_dump, name_of
from schedproof.specs.io.errors import naming
from schedproof.specs.io.files import read_bytes


@dataclass(frozen=True)
class Flight:
    #: By global rank, in order.
    dumps: Mapping[int, Dump]

    @property
    def world_size(self) -> int:
        """At least. Only NCCL's dumps say who else there was."""
        groups = {ranks for dump in self.dumps.values() for ranks in dump.members.values() if ranks}
        return 1 + max(*self.dumps, *map(max, groups), 0)


def read_flight(folder: Path, max_bytes: int) -> Flight:
    """The caller names the folder in errors."""
    dumps = {}
    for rank, file in sorted(_files(folder).items()):
        with naming(file.name):
            if rank >= MAX_RANK:
                raise InputError(f"its name must end in its rank, which is below {MAX_RANK:,}")
            dumps[rank] = decode_dump(read_bytes(file, max_bytes=max_bytes))
    return Flight(dumps)


def _files(folder: Path) -> dict[int, Path]:
    named = {
        file: name
        for file in sorted(folder.iterdir())
        if (name := name_of(file)) and not file.name.startswith("._")
    }
    series = {(name.prefix, name.suffix) for file, name in named.items() if is_dump(file)}
    if len(prefixes := sorted({prefix for prefix, _ in series})) > 1:
        # Each machine may write under its own name, so only a rank that comes twice is refused.
        advice = f"are {prefixes[0]}* and {prefixes[1]}* of two runs? Give each its own folder"
    else:
        advice = "keep one"
    files: dict[int, Path] = {}
    # A file that is named like a dump is read too, so that a broken one is not passed over.
    for file, name in sorted(named.items(), key=lambda pair: _is_json(pair[0])):
        if (name.prefix, name.suffix) not in series or not (file.is_file() or is_dump(file)):
            continue
        first = files.setdefault(name.rank, file)
        # Of one dump in both forms the pickle is read, since it has the stacks.
        both_forms = named[first].prefix == name.prefix and _is_json(file) and not _is_json(first)
        if first != file and not both_forms:
            raise InputError(f"{first.name} and {file.name} are both rank {name.rank}; {advice}")
    return files


def _is_json(file: Path) -> bool:
    return ".json" in file.name.lower()
