"""The claim `memory`: on every rank, peak live bytes grow by no more than a given share.

If a program's allocations are not all known, the claim is unknown.
"""

from collections.abc import Sequence
from typing import NamedTuple

from schedproof.specs.claims import amend, unchecked, unknown
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.memory import Peak, budget, peak_of
from schedproof.specs.ranks.program import Program
from schedproof.specs.report import Claim, Finding, Report, Verdict

_SHOWN = 3


class _Peaks(NamedTuple):
    #: What stands before the names of the rank's tasks.
    prefix: str
    new: Peak
    old: Peak


def with_memory_claim(
    report: Report, programs: Sequence[Program], against: Sequence[Program], growth: float
) -> Report:
    """`report`, which is about these programs, with one more claim. The index is the rank."""
    if skipped := unchecked("memory", report.claims):
        return amend(report, [skipped])
    peaks = {each: peak_of(each) for each in {*programs, *against} if not each.unsized}
    sized, doubts = [], []
    for rank, (new, old) in enumerate(zip(programs, against, strict=True)):
        if doubt := new.unsized or old.unsized:
            doubts.append(f"on rank {rank}, {doubt}" if len(programs) > 1 else doubt)
        else:
            sized.append(_Peaks(prefix(rank, len(programs)), peaks[new], peaks[old]))
    grown = [each for each in sized if each.new.size > budget(each.old.size, growth)]
    if doubts and not grown:
        return amend(report, [unknown("memory", doubts[0])])
    worst = max(sized, key=lambda each: each.new.size / max(each.old.size, 1))
    claim = Claim(
        claim="memory",
        verdict=Verdict.REFUTED if grown else Verdict.PROVED,
        engines=["graph"],
        covered=f"a peak of {worst.new.size:,} live bytes against {worst.old.size:,}, "
        f"with {100 * growth:g}% growth allowed",
    )
    return amend(report, [claim], [_finding(each, growth) for each in grown])


def _finding(peaks: _Peaks, growth: float) -> Finding:
    prefix, new, old = peaks
    before = {buffer: live.size for buffer, live in old.buffers.items()}
    added = {name: live for name, live in new.buffers.items() if live.size > before.get(name, 0)}
    largest = sorted(added, key=lambda name: -added[name].size)[:_SHOWN]
    task, line = prefix + new.operator.name, new.operator.origin.source_line()
    return Finding(
        code="memory-growth",
        claim="memory",
        tasks=[task],
        message=f"{new.size:,} bytes are live at {task}. The baseline's peak is {old.size:,}, "
        f"so at most {budget(old.size, growth):,} are allowed",
        witness=[
            f"{added[name].size:,} bytes of {name} are live until {added[name].until}, "
            "and were not at the baseline's peak"
            for name in largest
        ],
        where={task: line} if line else {},
        hint="make these results later or use them sooner, or raise max_memory_growth",
    )
