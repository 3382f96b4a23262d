"""`deadlock-free` and `messages`, from the plan of all ranks."""

from collections.abc import Iterator
from dataclasses import replace

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.recording.deadlocks import deadlock_finding
from schedproof.proofs.recording.mismatches import mismatch_findings
from schedproof.proofs.recording.wording import noun_of
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import unknown
from schedproof.specs.evidence import Starvation, WaitCycle
from schedproof.specs.ranks.program import Launch
from schedproof.specs.recording.acts import act_of, spelled_site
from schedproof.specs.recording.events import AwaitedWork
from schedproof.specs.recording.hang_plan import HangPlan
from schedproof.specs.recording.hang_program import NCCL_ORDER
from schedproof.specs.report import Claim, Finding, Verdict
from schedproof.specs.text.prose import counted

_CLAIMS = ("deadlock-free", "messages")


def check_hangs(hangs: HangPlan, settings: Settings) -> tuple[list[Claim], list[Finding]]:
    programs = dict.fromkeys(hangs.channels.programs)
    doubts = [line for program in programs for line in program.unmodelled]
    if doubts := doubts or hangs.lowered.meetings.doubts:
        return [unknown(name, doubts[0]) for name in _CLAIMS], []
    report = check_plan(hangs.lowered.plan, settings=settings)
    deadlock, messages = map(report.claim, _CLAIMS)
    findings = mismatch_findings(hangs) if messages.verdict is Verdict.REFUTED else []
    if findings:
        deadlock = _doubted(deadlock, "calls that do not match may hang")
    elif messages.verdict is Verdict.REFUTED:
        messages = unknown("messages", "a communicator is never created")
    findings += [
        deadlock_finding(hangs, finding.evidence)
        for finding in report.findings
        if isinstance(finding.evidence, Starvation | WaitCycle)
    ]
    if reason := next(_unanswered(hangs), ""):
        deadlock, messages = _doubted(deadlock, reason), _doubted(messages, reason)
    covered = _coverage(hangs)
    return [replace(claim, covered=covered) for claim in (deadlock, messages)], findings


def _doubted(claim: Claim, reason: str) -> Claim:
    return unknown(claim.claim, reason) if claim.verdict is Verdict.PROVED else claim


def _unanswered(hangs: HangPlan) -> Iterator[str]:
    """A promise proves nothing, unless the launch that it answers is of a step yet to come.

    That is so if its rank neither waits for it, nor has anything else stand behind it.
    """
    if not hangs.promises:
        return
    open_ended: dict[int, dict[str, int]] = {}
    for posts in hangs.channels.posts.values():
        behind, fewest = min(posts.items(), key=lambda item: len(item[1]))
        for rank, launches in posts.items():
            open_ended.setdefault(rank, {}).update(
                (x.name, behind) for x in launches[len(fewest) :]
            )
    for rank, names in open_ended.items():
        awaited = {each.work for each in hangs.parts[rank].events if isinstance(each, AwaitedWork)}
        holds_up = False
        #: What a host sync or a gloo call stands behind, with or without a wait for the work.
        needed: set[str] = set()
        for launch in reversed(list(hangs.channels.programs[rank].operators())):
            needed.update(launch.after)
            act, on_nccl = act_of(launch), launch.stream == NCCL_ORDER
            if not isinstance(launch, Launch):
                holds_up |= on_nccl and launch.name in needed
                continue
            if launch.name not in names:
                holds_up |= on_nccl
            elif act.started is None or act.started.work in awaited or (on_nccl and holds_up):
                yield (
                    f"the trace of rank {names[launch.name]} ends before it joins rank {rank}'s "
                    f"{noun_of(act)} at {spelled_site(act.site)}"
                )


def _coverage(hangs: HangPlan) -> str:
    distinct = {
        program: sum(
            isinstance(each, Launch) and act_of(each).started is not None
            for each in program.instructions
        )
        for program in set(hangs.channels.programs)
    }
    calls = sum(distinct[program] for program in hangs.channels.programs)
    what = counted(calls, "collective, send or receive", "collectives, sends and receives")
    return f"{what} of {counted(len(hangs.parts), 'rank')}"
