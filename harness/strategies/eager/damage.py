"""One mistake of the kind that people make, put into a sound program."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from schedproof.strategies.eager.ordering import Orderer
from schedproof.strategies.eager.program import EagerLine

_Damaged = tuple[list[EagerLine], str]


def damaged(orderer: Orderer, streams: list[str]) -> _Damaged:
    """The lines after the mistake, and its description. Some line must launch something."""
    lines, rank = orderer.lines, orderer.pick(orderer.everyone)
    kinds: list[Callable[[], Iterator[_Damaged]]] = [
        lambda: _without_order(lines, (rank,)),
        lambda: _without_order(lines, orderer.everyone),
        lambda: _without_keeping(lines),
        lambda: _on_another_stream(lines, streams),
        lambda: _with_a_slip(lines, rank),
        lambda: _with_a_late_launch(lines, rank),
        lambda: _without_a_launch(lines),
    ]
    return orderer.pick(orderer.pick([found for kind in kinds if (found := list(kind()))]))


def _without_order(lines: list[EagerLine], ranks: tuple[int, ...]) -> Iterator[_Damaged]:
    for index, line in enumerate(lines):
        if line.role == "orders" and set(ranks) & set(line.ranks):
            who = f"rank {ranks[0]}" if len(ranks) == 1 else "every rank"
            changed = [*lines[:index], *_without(line, ranks), *lines[index + 1 :]]
            yield changed, f"{who} lacks {_quoted(line)}"


def _without_keeping(lines: list[EagerLine]) -> Iterator[_Damaged]:
    for index, line in enumerate(lines[:-1]):
        if line.role == "orders" and lines[index + 1].role == "frees":
            yield [*lines[:index], *lines[index + 1 :]], f"a free lacks {_quoted(line)}"


def _on_another_stream(lines: list[EagerLine], streams: list[str]) -> Iterator[_Damaged]:
    for index, line in enumerate(lines):
        if line.work or ".tolist()" in line.text or ".copy_(" in line.text:
            for stream in streams:
                if stream != line.stream:
                    changed = [*lines[:index], replace(line, stream=stream), *lines[index + 1 :]]
                    yield changed, f"{_quoted(line)} runs on {stream}"


def _with_a_slip(lines: list[EagerLine], rank: int) -> Iterator[_Damaged]:
    for index, line in enumerate(lines):
        for text in line.slips if rank in line.ranks else ():
            wrong = replace(line, text=text, ranks=(rank,))
            changed = [*lines[:index], *_without(line, (rank,)), wrong, *lines[index + 1 :]]
            yield changed, f"rank {rank} has {_quoted(wrong)}"


def _with_a_late_launch(lines: list[EagerLine], rank: int) -> Iterator[_Damaged]:
    """One launch goes behind the rank's next, and takes its waits along."""
    launches = [i for i, line in enumerate(lines) if line.role == "launches" and rank in line.ranks]
    for first, second in pairwise(launches):
        launch, between = lines[first], lines[first : second + 1]
        # Past a free it would have no tensor, and a reduce must precede the line that tidies up.
        if any(line.role == "frees" for line in between) or "dist.reduce(" in launch.text:
            continue
        stay, moved = [], []
        for line in between:
            if line.work == launch.work and rank in line.ranks:
                stay += _without(line, (rank,))
                moved.append(replace(line, ranks=(rank,)))
            else:
                stay.append(line)
        changed = [*lines[:first], *stay, *moved, *lines[second + 1 :]]
        yield changed, f"rank {rank} is late with {_quoted(launch)}"


def _without_a_launch(lines: list[EagerLine]) -> Iterator[_Damaged]:
    for launch in lines:
        if launch.role == "launches":
            changed = [
                kept
                for line in lines
                for kept in (
                    _without(line, launch.ranks[:1]) if line.work == launch.work else [line]
                )
            ]
            yield changed, f"rank {launch.ranks[0]} lacks {_quoted(launch)}"


def _without(line: EagerLine, ranks: tuple[int, ...]) -> list[EagerLine]:
    rest = tuple(rank for rank in line.ranks if rank not in ranks)
    return [replace(line, ranks=rest)] if rest else []


def _quoted(line: EagerLine) -> str:
    return f"`{' '.join(line.text.split())}`"
