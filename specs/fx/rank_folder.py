"""A folder of `rank<N>.pt2` files, which are the ranks of one schedule.

No file says how many ranks there are. So the last one is missed only if a launch needs it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, naming

if TYPE_CHECKING:  # Finding the files needs no torch.
    from schedproof.specs.fx.exported import ExportedGraph
    from schedproof.specs.fx.records import NodeRecord

_NAME = re.compile(r"rank([0-9]+)\.pt2", re.IGNORECASE)


def rank_of(file: Path) -> int | None:
    found = _NAME.fullmatch(file.name)
    return int(found[1]) if found else None


class RankFolder(list["ExportedGraph"]):
    """The graphs, in the order of their ranks."""

    #: Why these are not all the ranks, or else empty.
    missing = ""


def read_folder(folder: Path, read: "Callable[[Path], ExportedGraph]") -> RankFolder:
    files: dict[int, Path] = {}
    with examining(folder):
        for file in sorted(folder.iterdir()):
            if (rank := rank_of(file)) is not None and files.setdefault(rank, file) != file:
                raise InputError(f"rank {rank} has two files, {files[rank].name} and {file.name}")
    graphs = RankFolder()
    for rank in sorted(files):
        with examining(files[rank]), naming(files[rank].name):
            if files[rank].exists() and not files[rank].is_file():  # a pipe would block for ever
                raise InputError("this is not a regular file")
            graphs.append(read(files[rank]))
    absent = next(rank for rank in range(len(files) + 1) if rank not in files)
    reasons = (
        f"{launch} in {files[rank].name} needs at least {needed:,} ranks"
        for rank, graph in zip(sorted(files), graphs, strict=True)
        for launch, needed in _ranks_needed(graph.records)
        if needed > len(files)
    )
    reason = f"there is a {files[max(files)].name}" if absent < len(files) else next(reasons, "")
    graphs.missing = reason and f"rank{absent}.pt2 is missing, though {reason}"
    return graphs


def _ranks_needed(nodes: "Sequence[NodeRecord]") -> Iterator[tuple[str, int]]:
    """Launches, each with a number of members that its group has at least."""
    from schedproof.specs.fx.batches import unbatched
    from schedproof.specs.fx.node_effects import effects_of
    from schedproof.specs.ranks.program import PEERS

    for node in unbatched(nodes):
        yield from _ranks_needed(node.body)
        effects = effects_of(node)
        if effects.collective in PEERS:
            yield node.name, 2
        for parameter in effects.launch or ():
            name, value = parameter.name, parameter.of(node)
            if name.endswith("_split_sizes") and isinstance(value, tuple | list):
                yield node.name, len(value)
            elif name in ("group_size", "src", "dst") and type(value) is int:
                yield node.name, value if name == "group_size" else value + 1
