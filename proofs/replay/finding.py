"""What the findings of all claims have in common."""

from collections.abc import Sequence

from schedproof.specs.errors import CheckerError
from schedproof.specs.plan import Plan

#: The most tasks that one finding lists. Its `count` covers them all.
MOST_TASKS = 100


def confirm(replayed: object, what: str) -> None:
    if not replayed:
        raise CheckerError(f"an engine reported {what}, but it does not replay")


def places(plan: Plan, tasks: Sequence[int]) -> dict[str, str]:
    wheres = plan.wheres
    return {plan.ids[task]: place for task in tasks if wheres and (place := wheres[task])}


def and_more(count: int, noun: str) -> str:
    """The tail of a message that stands for `count` faults."""
    return f"; at least {count:,} {noun} fail in this way" if count > 1 else ""
