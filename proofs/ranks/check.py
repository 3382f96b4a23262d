"""Checks rank programs: lowers them to a `Plan`, checks that, and withdraws what is in doubt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.ranks.widening import may_rest_on_widening, without_widening
from schedproof.proofs.ranks.wording import ALL_RANKS, RankWording
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.errors import InputError
from schedproof.specs.ranks.groups import Groups, check_groups
from schedproof.specs.ranks.lowering import Lowered, lower
from schedproof.specs.ranks.program import Launch, Program, Wait
from schedproof.specs.report import Report
from schedproof.specs.text.prose import counted, listed

_ORDER_CLAIMS = ("deadlock-free", "race-free", "dependencies", "messages")
_RANK_CLAIMS = ("deadlock-free", "messages")
NO_BASELINE = (
    "with no baseline, a swap of two writes, random draws or look-alike collectives "
    "cannot be seen: pass against="
)


class _Doubt(NamedTuple):
    claims: Sequence[str]
    reason: str
    #: Whether a refutation of those claims is void too.
    refutations: bool


def check_programs(
    programs: Sequence[Program],
    against: Sequence[Program] | None,
    settings: Settings,
    *,
    groups: Groups | None = None,
) -> Report:
    """The index in each list is the rank. A list of one is a rank whose peers are unseen."""
    _check_arguments(programs, against, groups)

    def check(*, widened: bool) -> tuple[Report, Lowered, Lowered | None]:
        new, old = lower(programs, against, groups=groups, widened=widened)
        baseline, wording = old.plan if old else None, RankWording(new, old)
        return check_plan(new.plan, against=baseline, settings=settings, wording=wording), new, old

    report, new, old = check(widened=True)
    if may_rest_on_widening(report, new):
        report = without_widening(report, check(widened=False)[0], new, old)
    for doubt in _doubts(new, programs, against):
        report = withdraw(report, doubt.claims, doubt.reason, refutations=doubt.refutations)
    return replace(
        report,
        assumptions=[*report.assumptions, *_assumptions(new, programs, against, groups)],
        notes=[*report.notes, *_notes(new, old)],
    )


def _check_arguments(
    programs: Sequence[Program], against: Sequence[Program] | None, groups: Groups | None
) -> None:
    if not programs:
        raise InputError("there is no graph to check")
    if against is not None and len(against) != len(programs):
        raise InputError(
            f"the subject has {counted(len(programs), 'rank')}, but the baseline has {len(against)}"
        )
    if groups is not None:
        check_groups(groups, len(programs))


def _doubts(
    new: Lowered, programs: Sequence[Program], against: Sequence[Program] | None
) -> Iterator[_Doubt]:
    if new.meetings.doubts:
        yield _Doubt(_RANK_CLAIMS, new.meetings.doubts[0], refutations=True)
    if unmodelled := _once(program.unmodelled for program in programs):
        reason = f"{listed(unmodelled)} cannot be modelled yet"
        yield _Doubt(_ORDER_CLAIMS, reason, refutations=False)
    if opaque := _once(program.opaque for program in programs):
        reason = (
            f"the effects of {listed(opaque)} are not known, and may include communication; "
            "state them with schedproof.declare_effects"
        )
        # An opaque node may be the missing partner, or close a cycle. Against a baseline that did
        # work, it is enough that no rank now waits for its peers any sooner.
        if new.meetings.incomplete or against is None or not _same_communication(programs, against):
            yield _Doubt(_RANK_CLAIMS, reason, refutations=new.meetings.incomplete)


def _same_communication(programs: Sequence[Program], against: Sequence[Program]) -> bool:
    """Every rank keeps the order of its launches, and no wait has risen above one."""
    if len(programs) == 1:
        return True  # `dependencies` demands this of a lone rank.
    for now, then in set(zip(programs, against, strict=True)):
        (launches, waits), (old_launches, old_waits) = _communication(now), _communication(then)
        if launches != old_launches or any(n < old_waits.get(w, 0) for w, n in waits.items()):
            return False
    return True


def _communication(program: Program) -> tuple[list[str], dict[str, int]]:
    """The launches in order, and how many of them stand above each wait."""
    launches: list[str] = []
    waits = {}
    for operator in program.operators():
        if isinstance(operator, Launch):
            launches.append(operator.name)
        elif isinstance(operator, Wait):
            waits[operator.name] = len(launches)
    return launches, waits


def _assumptions(
    new: Lowered,
    programs: Sequence[Program],
    against: Sequence[Program] | None,
    groups: Groups | None,
) -> Iterator[str]:
    yield from _once(program.assumptions for program in (*programs, *(against or ())))
    if not new.meetings.seats:
        return
    yield "the caller waits for any result that is returned in flight"
    yield "process groups progress independently, and .item() waits for no transfer"
    if new.meetings.point_to_point:
        yield "a send or receive in flight holds up no other; on NCCL, batch those that cross"
    if len(programs) == 1:
        yield f"the other ranks launch what matches this one; {ALL_RANKS} checks that"
    elif groups is None:
        yield "a group's members are the ranks that name it"
    if unsized := _once([new.meetings.unsized]):
        yield f"the ranks agree on the sizes of {listed(unsized)}, which the graphs leave open"


def _notes(new: Lowered, old: Lowered | None) -> Iterator[str]:
    if stranger := next(iter(new.meetings.strangers.values()), None):
        yield f"{stranger}: every rank must create every group, in the same order"
    if old is None:
        yield NO_BASELINE
        return
    shared = len(set(new.plan.ids).intersection(old.plan.ids))
    if 2 * shared < len(old.plan):
        yield (
            f"only {shared:,} of the baseline's {len(old.plan):,} tasks are found by name. "
            "Tracing again renames nodes: compare with a snapshot taken before the pass"
        )


def _once(lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))
