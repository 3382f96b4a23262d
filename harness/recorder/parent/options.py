"""What a caller asks of a recording."""

from collections.abc import Iterable
from dataclasses import dataclass

from schedproof.specs.errors import InputError

TIMEOUT = 600.0
MAX_EVENTS = 2_000_000
#: Each costs an interpreter with torch in it.
MOST_PROCESSES = 64
MOST_RANKS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    steps: int | None
    hollow: bool
    ranks: tuple[int, ...] | None
    timeout: float
    max_events: int
    allow_writes: bool

    def __post_init__(self) -> None:
        if self.steps is not None:
            _require_count("steps", self.steps)
        _require_count("max_events", self.max_events)
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {self.timeout!r}")

    def recorded(self, world_size: int) -> tuple[int, ...]:
        _require_count("the world size", world_size)
        if world_size > MOST_RANKS:
            raise InputError(f"the world size must be at most {MOST_RANKS:,}, not {world_size:,}")
        ranks: Iterable[int] = range(world_size) if self.ranks is None else self.ranks
        for rank in ranks:
            if type(rank) is not int or not 0 <= rank < world_size:
                raise InputError(f"there is no rank {rank!r} in a world of size {world_size}")
        recorded = tuple(sorted(set(ranks)))
        if not recorded:
            raise InputError("the list of ranks is empty")
        if len(recorded) > MOST_PROCESSES:
            raise InputError(
                f"each recorded rank needs a process, and the limit is {MOST_PROCESSES}; "
                f"choose some with --ranks, such as 0,{world_size - 1}"
            )
        return recorded


def _require_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
