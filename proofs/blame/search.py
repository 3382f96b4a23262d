"""Finds the part of a change to blame, by delta debugging over copies.

Undoing more of a change can bring a fault back, or make another. So nothing is inferred: each part
that is kept has been undone in a copy, and that copy was checked.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, islice

from schedproof.proofs.blame import queues_each_once
from schedproof.proofs.blame.delta import Alterations, Delta
from schedproof.proofs.blame.wording import blamed, inherited, names_in
from schedproof.proofs.copies import CheckedCopies, NoCopiesLeft, identity, is_removed
from schedproof.specs.blame import Blame, Reordered
from schedproof.specs.evidence import WaitCycle
from schedproof.specs.report import Finding, Report

#: The baseline, the subject as it is, and two tries.
_FEWEST_COPIES = 4
_MOST_COPIES = 200
#: How many of a finding's tasks are looked at for a first guess, and how many guesses are tried.
_MOST_SUSPECTS, _MOST_GUESSES = 24, 16
#: A part of up to so many differences is compared with each of its subsets.
_FEW = 4


def with_blame(report: Report, make: Callable[[], Delta], tasks: int) -> Report:
    """`tasks` is what one check costs, in the tasks of a plain plan."""

    def check(undone: Alterations | None) -> Report:
        return change.check_baseline() if undone is None else change.check(undone)

    copies = CheckedCopies(check, tasks, most=_MOST_COPIES)
    if copies.left < _FEWEST_COPIES:
        return report
    change = make()
    differences = cache(lambda: tuple(change.differences()))
    findings = []
    for finding in report.findings:
        blame = None
        if change.covers(finding):
            with suppress(NoCopiesLeft):
                blame = _Search(finding, report, change, copies).blame(differences)
        witness = [*finding.witness, blame.text] if blame else finding.witness
        findings.append(replace(finding, witness=witness, blame=blame))
    return replace(report, findings=findings)


class _Search:
    def __init__(
        self,
        finding: Finding,
        report: Report,
        change: Delta,
        copies: CheckedCopies[Alterations | None],
    ) -> None:
        self._finding, self._report, self._change, self._copies = finding, report, change, copies

    def blame(self, differences: Callable[[], Alterations]) -> Blame | None:
        baseline, finding = self._copies.report(None), self._finding
        if baseline is None or not queues_each_once(baseline):
            return None
        theirs = baseline.findings
        if identity(finding) in map(identity, theirs):
            return inherited(None)
        # The copies have one engine and one lowering, and may not show what the report does.
        if self._removes(()):
            return None
        if part := next(filter(self._removes, self._guesses(differences)), None):
            return blamed(self._smallest(part), self._change)
        if any(each.claim == finding.claim for each in theirs):
            return inherited(finding.claim)
        return None

    def _removes(self, part: Alterations) -> bool:
        after = self._copies.report(part)
        return after is not None and is_removed(self._finding, self._report, after)

    def _guesses(self, differences: Callable[[], Alterations]) -> Iterator[Alterations]:
        """The likeliest first. In a large change, most other parts cannot be undone alone."""
        tasks, seen = self._finding.tasks, self._finding.evidence
        if isinstance(seen, WaitCycle):
            tasks = [task for link in seen.links for task in (link.owed_by, link.behind)]
        suspects = list(dict.fromkeys(map(self._change.name_of, tasks)))[:_MOST_SUSPECTS]
        yield from zip(islice(self._change.order.swaps_among(suspects), _MOST_GUESSES))
        everything, named = differences(), set(suspects)
        near = tuple(each for each in everything if not named.isdisjoint(names_in(each)))
        yield from zip(everything if len(everything) <= _MOST_GUESSES else near[:_MOST_GUESSES])
        yield near
        yield everything

    def _smallest(self, part: Alterations) -> Alterations:
        part = self._fewest(part)
        # A move that is longer than it need be is still the one to blame.
        with suppress(NoCopiesLeft):
            while (shorter := self._shortened(part)) != part:
                part = self._fewest(shorter)
        return part

    def _fewest(self, part: Alterations) -> Alterations:
        """Leaves out ever smaller runs of differences, until not one can be left out."""
        size = len(part)
        while len(part) > 1:
            size, before, start = max(1, min(size, len(part) + 1) // 2), part, 0
            while start < len(part):
                rest = part[:start] + part[start + size :]
                if rest and self._removes(rest):
                    part = rest
                else:
                    start += size
            if size == 1 and part == before:
                break
        sizes = range(1, len(part)) if len(part) <= _FEW else ()
        subsets = chain.from_iterable(combinations(part, size) for size in sizes)
        return next(filter(self._removes, subsets), part)

    def _shortened(self, part: Alterations) -> Alterations:
        """With the first move that need not go all the way taken back only as far as it must."""
        for at, move in enumerate(part):
            if isinstance(move, Reordered):
                moves = self._change.order.shorter(move, part)
                parts = [(*part[:at], each, *part[at + 1 :]) for each in moves]
                if parts and self._removes(parts[-1]):
                    return parts[bisect_left(parts, True, hi=len(parts) - 1, key=self._removes)]
        return part
