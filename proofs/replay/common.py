"""What the replays of all claims have in common."""

from collections.abc import Sequence

from schedproof.specs.errors import CheckerError
from schedproof.specs.plan import Plan


def unconfirmed(what: str) -> CheckerError:
    return CheckerError(f"an engine reported {what}, but it does not replay")


def confirm(replayed: object, what: str) -> None:
    if not replayed:
        raise unconfirmed(what)


def ids(plan: Plan, tasks: Sequence[int]) -> tuple[str, ...]:
    return tuple(plan.ids[task] for task in tasks)


def places(plan: Plan, tasks: Sequence[int]) -> dict[str, str]:
    wheres = plan.wheres
    return {plan.ids[task]: place for task in tasks if wheres and (place := wheres[task])}
