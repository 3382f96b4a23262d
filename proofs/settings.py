"""How a check is run. Every kind of schedule takes these."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from schedproof.specs.errors import InputError
from schedproof.specs.numbers.amounts import is_amount

Engine = Literal["auto", "graph", "z3"]


def _quietly(step: str) -> None:
    """A named function, so that settings can be sent to another process."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    engine: Engine = "auto"
    #: Seconds for each engine. None sets no limit on `graph`, and a default one on `z3`.
    timeout: float | None = None
    #: Told what the check is about to do, for a progress display.
    progress: Callable[[str], None] = _quietly
    #: Nobody reads the report, so no copy is checked to explain a finding.
    verdicts_only: bool = False

    def for_copies(self) -> "Settings":
        """No verdict rests on a copy, so one engine is enough."""
        return replace(self, engine="graph", progress=_quietly, verdicts_only=True)

    def __post_init__(self) -> None:
        if self.engine not in get_args(Engine):
            raise InputError(f"engine must be 'auto', 'graph' or 'z3', not {self.engine!r}")
        seconds = self.timeout
        if seconds is not None and not (
            isinstance(seconds, int | float) and is_amount(seconds) and seconds
        ):
            raise InputError(f"timeout must be a positive number of seconds, not {seconds!r}")
