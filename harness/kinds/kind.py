"""What a kind of schedule has to say about itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from schedproof.specs.advice import BEYOND_THE_MODEL

if TYPE_CHECKING:
    from collections.abc import Set

    from schedproof.kinds.options import Given, Option
    from schedproof.proofs.settings import Settings
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report
    from schedproof.specs.text.places import Excerpt

ScheduleT = TypeVar("ScheduleT")
_Rank = TypeVar("_Rank")


class Kind(ABC, Generic[ScheduleT]):
    #: Follows "a" in messages.
    name: str
    #: What a caller may pass, for the error that lists it. Empty if only a format makes one.
    objects: str = ""
    #: The options that `check` and `lower` read.
    options: tuple[Option[Any], ...] = ()
    #: What to do about an unknown claim whose cause has no remedy of its own.
    if_unknown: str = BEYOND_THE_MODEL
    #: Whether its files are text that a finding can point into, by the last two methods.
    is_text = False

    @abstractmethod
    def recognise(self, value: object) -> ScheduleT | None:
        """The schedule that `value` is, or None if it is not of this kind.

        Every kind is asked about every value. An object exists only once the module of its class
        is loaded, so look in `sys.modules` first, and import nothing heavy to say no.
        """

    @abstractmethod
    def check(
        self, subject: ScheduleT, against: ScheduleT | None, settings: Settings, given: Given
    ) -> Report: ...

    def copy(self, schedule: ScheduleT) -> ScheduleT:
        """A baseline that stays as it is while a pass edits `schedule`, if a pass can."""
        return schedule

    def source_lines(self, schedule: ScheduleT) -> dict[str, str]:
        """The text of the lines that its tasks come from, by `file:line`, where it is at hand."""
        return {}

    def excerpts_at(
        self, text: str, places: Set[tuple[int, int]]
    ) -> dict[tuple[int, int], Excerpt]:
        """What stands at these lines and columns of its file. Column 0 is the whole line."""
        return {}

    def declarations(self, text: str, tasks: Set[str]) -> dict[str, Excerpt]:
        """Where its file declares these tasks, if their places do not say so."""
        return {}


class LoweredKind(Kind[ScheduleT]):
    """A kind of concrete tasks, which has a timeline to draw."""

    @abstractmethod
    def lower(self, schedule: ScheduleT, given: Given) -> Plan: ...


def parts_of(value: object) -> list[object]:
    """A list or a tuple has an entry for each rank. Anything else is one object."""
    return list(value) if isinstance(value, list | tuple) else [value]


def ranks_of(value: object, of_type: type[_Rank]) -> list[_Rank] | None:
    """The ranks that `value` gives, if there is at least one and each is of this type."""
    parts = parts_of(value)
    ranks = [part for part in parts if isinstance(part, of_type)]
    return ranks if ranks and len(ranks) == len(parts) else None
