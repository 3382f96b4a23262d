"""Checks rank programs: lowers them to a `Plan`, checks that, and withdraws what is in doubt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.ranks.backward import crossed_backward, crossed_launches
from schedproof.proofs.ranks.hangs import Hangs
from schedproof.proofs.ranks.transports import chosen, report_under
from schedproof.proofs.ranks.widening import may_rest_on_widening, without_widening
from schedproof.proofs.ranks.wording import ALL_RANKS, RankWording
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.errors import InputError
from schedproof.specs.ranks.groups import Groups, check_groups
from schedproof.specs.ranks.lowering import Lowered, lower
from schedproof.specs.ranks.program import Launch, Program, Wait
from schedproof.specs.ranks.transports import GLOO, Transport
from schedproof.specs.ranks.works import depends_on_transport, sooner_wait
from schedproof.specs.report import Report
from schedproof.specs.text.prose import counted, listed

_ORDER_CLAIMS = ("deadlock-free", "race-free", "dependencies", "messages")
_RANK_CLAIMS = ("deadlock-free", "messages")
_LONE_RANK = f"the other ranks launch what matches this one; {ALL_RANKS} checks that"
CALLER_WAITS = "the caller waits for any result that is returned in flight"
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
    transport: str = "auto",
) -> Report:
    """The index in each list is the rank. A list of one is a rank whose peers are unseen."""
    _check_arguments(programs, against, groups)
    transports = chosen(transport, programs, against)
    alike = not any(map(depends_on_transport, {*programs, *(against or ())}))
    checked: dict[Transport, tuple[Report, Lowered]] = {}

    def check(rules: Transport) -> Report:
        key = GLOO if alike else rules
        if key not in checked:
            checked[key] = check_under(rules, programs, against, settings, groups=groups)
        report, new = checked[key]
        return Hangs(new, groups, settings).added_to(report, rules)

    report = report_under(transports, check)
    if transport == "auto" and transports == [GLOO]:
        return Hangs(checked[GLOO][1], groups, settings).warned(report)
    return report


def check_under(
    transport: Transport,
    programs: Sequence[Program],
    against: Sequence[Program] | None,
    settings: Settings,
    *,
    groups: Groups | None = None,
) -> tuple[Report, Lowered]:
    """All but what `Hangs` adds, which for a lone rank is nothing."""

    def check(*, widened: bool) -> tuple[Report, Lowered, Lowered | None]:
        new, old = lower(programs, against, groups=groups, transport=transport, widened=widened)
        baseline, wording = old.plan if old else None, RankWording(new, old)
        return check_plan(new.plan, against=baseline, settings=settings, wording=wording), new, old

    report, new, old = check(widened=True)
    if may_rest_on_widening(report, new):
        report = without_widening(report, check(widened=False)[0], new, old)
    for doubt in _doubts(new, old):
        report = withdraw(report, doubt.claims, doubt.reason, refutations=doubt.refutations)
    assumptions = [*report.assumptions, *_assumptions(new, programs, against, groups)]
    if _LONE_RANK in assumptions:
        report = replace(report, scope=(*report.scope, _LONE_RANK))
    return replace(report, assumptions=assumptions, notes=[*report.notes, *_notes(new, old)]), new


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


def _doubts(new: Lowered, old: Lowered | None) -> Iterator[_Doubt]:
    programs = [rank.program for rank in new.ranks]
    against = [rank.program for rank in old.ranks] if old else None
    if new.meetings.doubts:
        yield _Doubt(_RANK_CLAIMS, new.meetings.doubts[0], refutations=True)
    if cause := next((program.may_hang for program in programs if program.may_hang), None):
        yield _Doubt(["deadlock-free"], cause, refutations=False)
    if against and len(programs) == 1 and (sooner := sooner_wait(programs[0], against[0])):
        reason = (
            f"{sooner.wait} may now wait for {sooner.launch} too, which is sooner than the "
            f"baseline did, and the other ranks may not be ready; check them all: {ALL_RANKS}"
        )
        yield _Doubt(["deadlock-free"], reason, refutations=False)
    if old and (reason := crossed_backward(new, old)):
        yield _Doubt(["deadlock-free"], reason, refutations=False)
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
    """Every rank keeps the order of its launches, and waits for none of them any sooner."""
    if len(programs) == 1:
        return True  # `dependencies` demands this of a lone rank.
    for now, then in set(zip(programs, against, strict=True)):
        (launches, waits), (old_launches, old_waits) = _communication(now), _communication(then)
        if launches != old_launches or any(n < old_waits.get(w, 0) for w, n in waits.items()):
            return False
        if sooner_wait(now, then):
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
    yield CALLER_WAITS
    if any(each.launch.batch for rank in set(new.ranks) for each in rank.plan.launched.values()):
        yield (
            "on NCCL without device_id, all members of a group have used it before its first "
            "batch, or take part in that batch"
        )
    if len(programs) == 1:
        yield _LONE_RANK
    elif groups is None:
        yield "a group's members are the ranks that name it"
    if crossed := crossed_launches(new):
        yield f"no backward pass runs through {crossed}: the ranks' orders differ, so it would hang"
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
