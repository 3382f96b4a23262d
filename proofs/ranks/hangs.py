"""Hangs that the plan of some programs leaves out, because they rest on order that is not sure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.plan.wording import Wording
from schedproof.proofs.ranks.wording import LaunchOrderWording, half_batched
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, withdraw
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.hangs import one_at_a_time, with_doubtful_waits
from schedproof.specs.ranks.lowering import Lowered, lower
from schedproof.specs.ranks.program import Program, Wait
from schedproof.specs.ranks.transports import GLOO, NCCL, Transport
from schedproof.specs.report import Finding, Report, ReportWarning, Verdict

_CLAIM = "deadlock-free"


class _Answer(NamedTuple):
    findings: list[Finding]
    #: Why it is not decided whether there is a hang, if it is not.
    undecided: str
    engines: list[str]


class Hangs:
    """`new` is the plan that a report is about."""

    def __init__(self, new: Lowered, groups: Groups | None, settings: Settings) -> None:
        self._new, self._groups, self._settings = new, groups, settings

    def added_to(self, report: Report, transport: Transport) -> Report:
        if not self._is_open(report):
            return report
        if not transport.one_launch_order:
            return self._without_doubtful_waits(report)
        if self._new.meetings.incomplete:
            reason = "a launch has no partner, and on NCCL it may hold up the later ones"
            return withdraw(report, [_CLAIM], reason)
        findings, undecided, engines = self._on_nccl()
        if findings := [finding for finding in findings if finding.claim == _CLAIM]:
            refuted = replace(report.claim(_CLAIM), verdict=Verdict.REFUTED, reason="", unmet=None)
            return amend(report, [replace(refuted, engines=engines)], findings)
        return withdraw(report, [_CLAIM], undecided) if undecided else report

    def warned(self, report: Report) -> Report:
        """`report` is by gloo's rules."""
        if not self._is_open(report) or self._new.meetings.incomplete:
            return report
        if report.claim("messages").verdict is Verdict.REFUTED:
            return report
        findings, undecided, _ = self._on_nccl()
        if undecided and not findings:
            note = f"whether it hangs under NCCL's rules is not known: {undecided}"
            return replace(report, notes=[*report.notes, note])
        warnings = [
            ReportWarning(
                code="hangs-on-nccl",
                message=f"{finding.message}. To mend it, {finding.hint}; or pass "
                "transport='gloo' if it runs only on gloo. In full: " + "; ".join(finding.witness),
                where=finding.where,
            )
            for finding in findings[:1]
        ]
        return replace(report, warnings=[*report.warnings, *warnings])

    def _is_open(self, report: Report) -> bool:
        """Whether there are peers, it is known which launches meet, and no hang is shown yet."""
        return (
            len(self._new.ranks) > 1
            and not self._new.meetings.doubts
            and report.claim("permutation").verdict is Verdict.PROVED
            and report.claim(_CLAIM).verdict is not Verdict.REFUTED
        )

    def _on_nccl(self) -> _Answer:
        met = self._new.meetings
        if met.half_batched:
            return _Answer([half_batched(self._new)], "", ["graph"])
        # If each rank's k-th launch meets only k-th launches, they end in that order.
        if met.in_step and not met.tagged:
            return _Answer([], "", [])
        report = self._check(one_at_a_time, NCCL, LaunchOrderWording)
        return _Answer(report.findings, report.claim(_CLAIM).reason, report.claim(_CLAIM).engines)

    def _without_doubtful_waits(self, report: Report) -> Report:
        doubts = [
            listed.doubt
            for program in dict.fromkeys(rank.program for rank in self._new.ranks)
            for each in program.instructions
            if isinstance(each, Wait)
            for listed in each.finds
        ]
        if not doubts:
            return report
        widest = self._check(with_doubtful_waits, GLOO, lambda _: Wording())
        if widest.claim(_CLAIM).verdict is Verdict.PROVED:
            return report
        return withdraw(report, [_CLAIM], f"it depends on {doubts[0]}")

    def _check(
        self,
        stricter: Callable[[Program], Program],
        transport: Transport,
        wording: Callable[[Lowered], Wording],
    ) -> Report:
        programs: Sequence[Program] = [rank.program for rank in self._new.ranks]
        distinct = {program: stricter(program) for program in dict.fromkeys(programs)}
        programs = [distinct[program] for program in programs]
        lowered, _ = lower(programs, groups=self._groups, transport=transport)
        return check_plan(lowered.plan, settings=self._settings, wording=wording(lowered))
