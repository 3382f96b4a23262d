"""Checks the wrappers of some ranks: each path through them, in the order of their calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from schedproof.proofs.ranks.check import CALLER_WAITS, NO_BASELINE, check_programs
from schedproof.proofs.ranks.transports import chosen
from schedproof.proofs.ranks.wording import ALL_RANKS
from schedproof.proofs.settings import Settings
from schedproof.proofs.wrapper.parts import with_own_parts
from schedproof.proofs.wrapper.wording import with_sources
from schedproof.specs.claims import PLAN, amend, unknown, withdraw
from schedproof.specs.errors import InputError
from schedproof.specs.evidence import Starvation, UnlikePosts
from schedproof.specs.plan import Plan
from schedproof.specs.ranks.groups import Groups, check_groups
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.transports import GLOO
from schedproof.specs.remedies import UNREAD_CODE, UNSAVED_CALLS, Remedy
from schedproof.specs.report import Finding, Report, Verdict, conjunction
from schedproof.specs.text.prose import counted, ranks_named
from schedproof.specs.wrapper.paths import WrapperPath, paths_through
from schedproof.specs.wrapper.wrapper import Wrapper, WrapperRanks

#: The claims that no rank decides alone.
_ACROSS_RANKS = ("deadlock-free", "messages")
_LOOK_ALIKES = "a swap of two launches of one kind and size cannot be seen in wrappers"
_OUTSIDE = "communication outside the wrappers is matched, and holds none of theirs up"
_COMPILE_ORDER = (
    "each rank calls its wrappers once each, in the order of the log, which is that of compiling"
)
_SAME_WAYS = "all ranks take the same way at each branch, and go round each loop equally often"


def check_wrappers(
    ranks: WrapperRanks, settings: Settings, *, groups: Groups | None, transport: str
) -> Report:
    if groups is not None and not ranks.missing:
        check_groups(groups, len(ranks.calls))
    check = _WrapperCheck(ranks, settings, ranks.groups if groups is None else groups, transport)
    report = check.alone(ranks.missing, UNSAVED_CALLS) if ranks.missing else check.together()
    report = with_own_parts(report, ranks, None if ranks.missing else check.groups)
    notes = [each for each in report.notes if not each.endswith(NO_BASELINE)]
    # What is returned in flight is never proved here.
    assumptions = [_for_wrappers(each) for each in report.assumptions if each != CALLER_WAITS]
    scope = list(map(_for_wrappers, report.scope))
    if any(_communicates(own) for own in ranks.calls.values()):
        assumptions.append(_OUTSIDE)
        if not ranks.lone:
            notes.append(_LOOK_ALIKES)
        if not ranks.lone and ranks.compile_order:
            assumptions.append(_COMPILE_ORDER)
        if not ranks.lone and ranks.world_size is None:
            assumptions.append(f"the world has only {counted(len(ranks.calls), 'rank')}")
            scope.append(assumptions[-1])
    if ranks.unfinished:
        notes.append(f"{ranks_named(ranks.unfinished)} may have made calls beyond those saved")
    return replace(report, assumptions=assumptions, scope=tuple(scope), notes=notes)


def _for_wrappers(assumption: str) -> str:
    return assumption.replace(ALL_RANKS, "a folder with every rank's wrapper")


def wrappers_plan(ranks: WrapperRanks, *, groups: Groups | None, transport: str) -> Plan:
    """That of the first path."""
    if ranks.missing:
        raise InputError(ranks.missing)
    if groups is not None:
        check_groups(groups, len(ranks.calls))
    programs = [paths[0].program for paths in _paths(list(ranks.calls.values()))]
    rules = next(iter(chosen(transport, programs, None)), GLOO)
    return lower(programs, groups=groups or ranks.groups, transport=rules)[0].plan


@dataclass(frozen=True)
class _WrapperCheck:
    ranks: WrapperRanks
    settings: Settings
    groups: Groups | None
    transport: str

    def together(self) -> Report:
        """A run repeats a few wrappers many times, so it is first tried call by call.

        If the ranks' k-th calls are proved together for each k, then each set of them ends, meets
        only itself, and leaves nothing in use that another could touch. So the whole is proved.
        A fault shows nothing, since a launch may meet one in another rank's later call.
        """
        calls = list(self.ranks.calls.values())
        if len({len(own) for own in calls}) == 1 and len(calls[0]) > 1:
            reports = []
            for turn in dict.fromkeys(zip(*calls, strict=True)):
                report = self._in_order([[each] for each in turn])
                if not report:
                    break
                reports.append(replace(report, source=turn[0].module.file))
            else:
                return _as_one(reports)
        report = self._in_order(calls)
        cut = next((each.cut for own in calls for each in own if each.cut), "")
        if cut and not report.findings and any(len(own) > 1 for own in calls):
            return self.alone(cut, UNREAD_CODE)  # a rank's later wrappers may still race
        return report

    def alone(self, reason: str, remedy: Remedy) -> Report:
        """Each wrapper by itself. A race within a rank is one whatever the others do."""
        lone = replace(self, groups=None)
        owners = {
            each: rank for rank, own in reversed(list(self.ranks.calls.items())) for each in own
        }
        reports = [
            replace(lone._along([each.paths]), source=f"rank {rank or 0}")
            for each, rank in sorted(owners.items(), key=lambda item: item[1] or 0)
        ]
        report = withdraw(_undrawn(_as_one(reports)), _ACROSS_RANKS, reason, remedy=remedy)
        return replace(report, assumptions=[])

    def _in_order(self, calls: Sequence[Sequence[Wrapper]]) -> Report:
        paths = _paths(calls)
        ways = {tuple(path.ways for path in own) for own in paths}
        steady = all(p.communication() == own[0].communication() for own in paths for p in own[1:])
        if len(ways) > 1 and not steady:
            cut = next((own[-1].cut for own in paths if own[-1].cut), "")
            reason = cut or "the ranks branch differently, and communicate in branches"
            return self.alone(reason, UNREAD_CODE)
        report = self._along(paths)
        if len(calls) > 1:
            report = self._sure_part(report, calls, paths)
        if any(len(own) > 1 for own in paths):
            report = _undrawn(report)
        if not steady and len(calls) > 1:
            report = replace(report, assumptions=[*report.assumptions, _SAME_WAYS])
        return report

    def _along(self, paths: Sequence[Sequence[WrapperPath]]) -> Report:
        """The ranks' k-th paths together, for each k. A rank with fewer repeats its own."""
        reports = []
        for index in range(max(map(len, paths))):
            taken = [own[index % len(own)] for own in paths]
            report = check_programs(
                [path.program for path in taken],
                None,
                self.settings,
                groups=self.groups,
                transport=self.transport,
            )
            report = with_sources(report, taken)
            if cut := next((path.cut for path in taken if path.cut), ""):
                report = withdraw(report, PLAN, cut, remedy=UNREAD_CODE)
            if max(map(len, paths)) == 1:
                return report
            words = next(path.words for path in taken if path.words)
            reports.append(replace(report, source=f"if {words}"))
            if report.verdict is Verdict.REFUTED:
                unseen = index + 1 < max(map(len, paths))
                stop = "the paths after the first with a fault are not checked"
                return withdraw(_as_one(reports), PLAN if unseen else (), stop)
        return _as_one(reports)

    def _sure_part(
        self,
        report: Report,
        calls: Sequence[Sequence[Wrapper]],
        paths: Sequence[Sequence[WrapperPath]],
    ) -> Report:
        """Takes back each fault between ranks that may come only from what is not seen of them."""
        across = [each for each in report.findings if each.claim in _ACROSS_RANKS]
        if not across:
            return report
        cuts = {rank: own[-1].cut for rank, own in enumerate(paths) if own[-1].cut}
        open_ranks = {*cuts, *self.ranks.unfinished}
        if self.ranks.compile_order and any(sum(map(_launches, own)) > 1 for own in calls):
            return self.alone(
                f"in the log's order, {across[0].message}; but that is the order of compiling. "
                "inductor_options(save=DIR) saves the order of the calls",
                UNSAVED_CALLS,
            )
        doubtful = [each for each in across if _may_be_cut_short(each, open_ranks)]
        if not doubtful:
            return report
        reason = next(iter(cuts.values()), "") or (
            f"{doubtful[0].message}, but {ranks_named(open_ranks)} may have made further calls"
        )
        remedy = UNREAD_CODE if cuts else UNSAVED_CALLS
        if len(doubtful) == len(across):
            return self.alone(reason, remedy)
        findings = [each for each in report.findings if each not in doubtful]
        void = {each.claim for each in doubtful} - {each.claim for each in findings}
        return amend(
            replace(report, findings=findings), [unknown(name, reason, remedy) for name in void]
        )


def _paths(calls: Sequence[Sequence[Wrapper]]) -> list[list[WrapperPath]]:
    """Ranks that call the same wrappers share their programs."""
    distinct = {
        own: own[0].paths if len(own) == 1 else paths_through([each.module for each in own])
        for own in set(map(tuple, calls))
    }
    return [distinct[tuple(own)] for own in calls]


def _launches(wrapper: Wrapper) -> bool:
    return bool(wrapper.cut) or next(wrapper.launches(), None) is not None


def _communicates(wrappers: Sequence[Wrapper]) -> bool:
    return any(map(_launches, set(wrappers)))


def _may_be_cut_short(finding: Finding, open_ranks: set[int]) -> bool:
    """Whether more launches of those ranks might mend it. They cannot mend a cycle or a clash."""
    match finding.evidence:
        case UnlikePosts(sides=sides):
            lacking = {side.queue for side in sides if not side.task}
            return any(f"rank {rank}" in lacking for rank in open_ranks)
        case Starvation():
            return bool(open_ranks)
    return False


def _as_one(reports: Sequence[Report]) -> Report:
    whole = conjunction(reports)
    return replace(whole, notes=list(dict.fromkeys(n for each in reports for n in each.notes)))


def _undrawn(report: Report) -> Report:
    """For findings that may be about another plan than the one that `show` draws."""
    return replace(report, findings=[replace(each, evidence=None) for each in report.findings])
