"""A drawn program, and the lines that it is printed from."""

import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

HOST, MAIN = "host", "main"
_FILE = "eager_program.py"


@dataclass(frozen=True, kw_only=True, repr=False)
class EagerProgram:
    """Give it to `record(program, program.world_size)`. It prints as its source."""

    #: A module with the function `run(rank)`.
    source: str
    world_size: int
    #: It has device tensors and NCCL groups. If not, it runs on real gloo as it is.
    cuda: bool
    #: What was done to a sound program, if anything. That need not have made it faulty.
    damage: str | None = None

    def __call__(self, rank: int) -> list[list[int]]:
        """Runs one rank, and returns the numbers that its host has read."""
        linecache.cache[_FILE] = (len(self.source), None, self.source.splitlines(True), _FILE)
        scope: dict[str, Any] = {}
        exec(compile(self.source, _FILE, "exec"), scope)
        seen: list[list[int]] = scope["run"](rank)
        return seen

    def __repr__(self) -> str:
        return f"# {self.world_size} ranks, {self.damage or 'sound'}\n{self.source}"


@dataclass(frozen=True, kw_only=True)
class EagerLine:
    text: str
    ranks: tuple[int, ...]
    #: The current stream.
    stream: str = MAIN
    #: It runs only where this expression is true.
    condition: str = ""
    #: A line that "orders" can be left out, and the rest still runs.
    role: Literal["computes", "orders", "launches", "frees"] = "computes"
    #: The name of the communication that it launches or waits for.
    work: str = ""
    #: Texts that differ from its own by one slip.
    slips: tuple[str, ...] = ()


def source_of(lines: Sequence[EagerLine], world_size: int) -> str:
    body = []
    for stream, on_stream in groupby(lines, lambda line: line.stream):
        block = []
        for ranks, on_ranks in groupby(on_stream, lambda line: line.ranks):
            texts = [
                text
                for line in on_ranks
                for text in _under(line.condition and f"if {line.condition}", [line.text])
            ]
            guard = f"if rank == {ranks[0]}" if len(ranks) == 1 else f"if rank in {ranks}"
            block += _under(guard if len(ranks) < world_size else "", texts)
        body += _under(f"with torch.cuda.stream({stream})" if stream != MAIN else "", block)
    head = ["import torch", "import torch.distributed as dist"]
    if any("funcol." in line.text for line in lines):
        head.append("import torch.distributed._functional_collectives as funcol")
    return "\n".join([*head, "", "", *_under("def run(rank)", body), ""])


def _under(header: str, texts: list[str]) -> list[str]:
    if not header:
        return texts
    return [f"{header}:", *(f"    {row}" for text in texts for row in text.splitlines())]
