"""Checks the dumps of one run. They can refute, and they never prove.

A dump has no roots, reductions, splits or waits, gloo logs no send or receive, and the run might
have gone wrong just after it. So calls that look alike show nothing, and no `Plan` is made: it
would have to invent the waits. A rank that lacks a call may only be late, which is no refutation.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise

from schedproof.proofs.flight.agreement import sides
from schedproof.proofs.flight.meetings import Alignment, Rendezvous
from schedproof.proofs.flight.stalls import stalls
from schedproof.proofs.flight.wording import crossing, mismatch
from schedproof.specs.claims import unknown
from schedproof.specs.flight.folder import Flight
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted, ranks_named

_MOST_SHOWN = 6
_ONE_RUN = "the dumps are of one run, and each file's name ends in its global rank"


def check_flight(flight: Flight) -> Report:
    alignment = Alignment(flight)
    lines = [*alignment.collectives.values(), *alignment.messages, *alignment.batched]
    compared = sum(len(meeting.calls) > 1 for meeting in chain(*lines))
    covered = f"{counted(compared, 'call')} on {counted(len(flight.dumps), 'rank')}"
    mismatches, crossed = _mismatches(lines), _crossed(alignment)
    stood = stalls(flight, alignment)
    if mismatches:
        messages = _refuted("messages", covered)
    else:
        unseen = "a dump has no roots, reductions or splits, and none of gloo's sends"
        messages = unknown("messages", f"no difference in {covered}, but {unseen}")
    if crossed:
        deadlock = _refuted("deadlock-free", covered)
    else:
        reason = stood.pop(0) if stood else "a dump does not show waits, or what came after it"
        deadlock = unknown("deadlock-free", reason)
    notes = [*_absences(flight), *_some(stood), *_some(alignment.gaps)]
    if hidden := len(mismatches[_MOST_SHOWN:]):
        notes.append(f"messages has {counted(hidden, 'later cause')} of failure, not shown")
    return Report(
        claims=[deadlock, messages],
        findings=[*mismatches[:_MOST_SHOWN], *crossed],
        notes=notes,
        assumptions=[_ONE_RUN],
    )


def _refuted(claim: str, covered: str) -> Claim:
    return Claim(claim=claim, verdict=Verdict.REFUTED, engines=["comparison"], covered=covered)


def _mismatches(lines: Sequence[Sequence[Rendezvous]]) -> list[Finding]:
    """The first of each line, since all after it is out of step. The oldest comes first."""
    found = []
    for line in lines:
        for index, meeting in enumerate(line):
            if entries := sides(meeting.calls):
                time = min(entry.time_created_ns for entry in entries.values())
                found.append((time, mismatch(meeting, entries, line[:index])))
                break
    return [finding for _, finding in sorted(found, key=lambda pair: pair[0])]


def _crossed(alignment: Alignment) -> list[Finding]:
    """A cycle in the order in which the ranks launched NCCL calls that have not ended."""
    meetings = [
        meeting
        for meeting in chain(*alignment.collectives.values(), *alignment.messages)
        if meeting.group.backend == "nccl" and meeting.pending
    ]
    launches = defaultdict(list)
    for index, meeting in enumerate(meetings):
        for rank, call in meeting.calls.items():
            launches[rank].append((call[0].record_id, index))
    order: TopologicalSorter[int] = TopologicalSorter()
    launcher = {}
    for rank, own in launches.items():
        for (_, first), (_, then) in pairwise(sorted(own)):
            order.add(then, first)
            launcher[first, then] = rank
    try:
        order.prepare()
    except CycleError as error:
        cycle = pairwise(error.args[1])
        return [crossing([(launcher[a, b], meetings[a], meetings[b]) for a, b in cycle])]
    return []


def _absences(flight: Flight) -> Iterator[str]:
    if missing := set(range(flight.world_size)).difference(flight.dumps):
        yield f"there is no dump of {ranks_named(missing)}; a rank that died or froze leaves none"
    if broken := [rank for rank, dump in flight.dumps.items() if not dump.unbroken]:
        yield (
            f"earlier calls of {ranks_named(broken)} are gone from the ring, and the ranks may "
            "have parted there; TORCH_FR_BUFFER_SIZE sets its length"
        )
    if not any(entry.frames for dump in flight.dumps.values() for entry in dump.entries):
        yield "these dumps have no source lines; only pickles with stack traces do"


def _some(notes: Sequence[str]) -> Iterator[str]:
    yield from notes[:_MOST_SHOWN]
    if hidden := len(notes[_MOST_SHOWN:]):
        yield f"and {hidden:,} more like that"
