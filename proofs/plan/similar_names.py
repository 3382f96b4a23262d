"""The warning `similar-names`: a slip in a name makes two buffers of one, and hides their race."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Names
from schedproof.specs.report import Report, ReportWarning
from schedproof.specs.text.prose import clipped, counted, listed

_NAMES_SHOWN = 4


def with_similar_names(report: Report, plan: Plan) -> Report:
    """For a plan whose names people wrote. There is at most one warning on each sort of name."""
    sorts = {
        "buffers": (plan.buffers, [(plan.accesses.task, plan.accesses.buffer)]),
        "events": (plan.events, [plan.signals[:2], plan.waits[:2]]),
    }
    warnings = list(report.warnings)
    for sort, (names, uses) in sorts.items():
        if not (groups := _look_alikes(names)):
            continue
        first, *others = groups
        shown = sorted(first, key=names.__getitem__)[:_NAMES_SHOWN]
        message = (
            f"{listed(_quoted([names[index] for index in shown]), total=len(first))} differ only "
            f"in case, spaces or Unicode form, and are checked as different {sort}"
        )
        if others:
            message += f"; the same goes for {counted(len(others), 'more set')} of names"
        users = _first_users(uses, shown)
        where = {plan.ids[t]: at for t in users if plan.wheres and (at := plan.wheres[t])}
        tasks = tuple(plan.ids[task] for task in users)
        warnings.append(
            ReportWarning(code="similar-names", message=message, where=where, shown_at=tasks)
        )
    return replace(report, warnings=warnings)


def _look_alikes(names: Sequence[str]) -> list[list[int]]:
    if isinstance(names, Names):  # made from numbers
        return []
    everything = "".join(names)
    if _folded(everything) == everything:  # the usual case, at no cost for each name
        return []
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[_folded(name)].append(index)
    return [group for group in groups.values() if len(group) > 1]


def _folded(name: str) -> str:
    if not name.isascii():
        name = unicodedata.normalize("NFKD", name)
        # Format characters, such as a joiner or a soft hyphen, have no width.
        name = name.translate({ord(c): None for c in set(name) if unicodedata.category(c) == "Cf"})
    return "".join(name.casefold().split())


def _quoted(names: list[str]) -> list[str]:
    """With escapes, if two of the names would otherwise look the same."""
    alike = len({unicodedata.normalize("NFKD", name) for name in names}) < len(names)
    return [clipped(ascii(name) if alike else repr(name)) for name in names]


def _first_users(uses: Sequence[Sequence[Ints]], names: list[int]) -> list[int]:
    """A task for each name that has one. Each of `uses` has a column of tasks, and one of names."""
    first = []
    for name in names:
        users = (int(task) for tasks, used in uses for task in tasks[used == name])
        if (task := next(users, None)) is not None:
            first.append(task)
    return first
