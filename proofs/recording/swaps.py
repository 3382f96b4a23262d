"""The warning `swapped-messages`: look-alikes meet by position, and may be meant for each other.

No rule of NCCL or gloo is broken by that, and a sound program may look the same. So it takes
evidence in both directions, and changes no verdict.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from schedproof.proofs.recording.wording import by_name, call_of, lines_of_site, noun_of, where_of
from schedproof.specs.ranks.program import PEERS, Launch
from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import Act, act_of
from schedproof.specs.recording.hang_plan import HangPlan
from schedproof.specs.report import ReportWarning

#: These move a tensor's values, and do not compute with them.
_COPIES = frozenset({"clone", "_to_copy", "copy_", "copy"})


class _Swap(NamedTuple):
    ranks: tuple[int, int]
    acts: tuple[Act, Act]
    evidence: str
    #: The calls of the message that has changed places with this one, if they are known.
    counterpart: tuple[Act, ...] = ()


def swap_warnings(hangs: HangPlan) -> list[ReportWarning]:
    if len({hangs.channels.programs[rank] for rank in hangs.parts}) == 1:
        return []
    phases: dict[int, Mapping[tuple[int, int], bool]] = {}
    swaps: dict[Hashable, _Swap] = {}
    for posts in hangs.channels.posts.values():
        (first, ours), *others = posts.items()
        for rank, theirs in others:
            pairs = _look_alikes(hangs, first, ours, rank, theirs)
            if ours and ours[0].call.collective in PEERS:
                for each in {first, rank} - phases.keys():
                    phases[each] = _phases(hangs.parts[each].events)
                found = _crossed_phases((first, rank), pairs, phases)
            else:
                found = _crossed_labels((first, rank), pairs)
            for swap in found:
                lines = frozenset(lines_of_site(act.site) for act in swap.acts + swap.counterpart)
                swaps.setdefault(lines, swap)
    return list(map(_warning, swaps.values()))


def _look_alikes(
    hangs: HangPlan, first: int, ours: Sequence[Launch], rank: int, theirs: Sequence[Launch]
) -> Iterator[tuple[str, Act, Act]]:
    """The launches of two ranks that meet and match, each with what it looks like."""
    seats = hangs.channels.met.seats
    for one, other in zip(ours, theirs, strict=False):
        if (tag := seats[first, one.name].tag) == seats[rank, other.name].tag:
            yield tag, act_of(one), act_of(other)


def _crossed_labels(
    ranks: tuple[int, int], pairs: Iterator[tuple[str, Act, Act]]
) -> Iterator[_Swap]:
    """Labels often differ among ranks. Only a value that has been on the other side is a sign."""
    seen: dict[tuple[str, str], tuple[set[str], set[str]]] = {}
    for tag, one, other in pairs:
        # Barriers carry nothing, so any may meet any.
        if one.operator == "barrier" or not (one.started and other.started):
            continue
        theirs = dict(other.started.labels)
        for name, ours in one.started.labels:
            if theirs.get(name, ours) == ours:
                continue
            left, right = seen.setdefault((tag, name), (set(), set()))
            if ours in right and theirs[name] in left:
                evidence = (
                    f"{name} is {ours!r} on rank {ranks[0]} and {theirs[name]!r} on rank "
                    f"{ranks[1]}, and at an earlier look-alike call each had the other's value"
                )
                yield _Swap(ranks, (one, other), evidence)
            left.add(ours)
            right.add(theirs[name])


def _crossed_phases(
    ranks: tuple[int, int],
    pairs: Iterator[tuple[str, Act, Act]],
    phases: Mapping[int, Mapping[tuple[int, int], bool]],
) -> Iterator[_Swap]:
    """A channel of sends lists the sender first."""
    seen: dict[tuple[str, bool], tuple[Act, Act]] = {}
    for tag, send, receive in pairs:
        made, used = (
            phases[rank].get((act.started.work, id(act.operation))) if act.started else None
            for rank, act in zip(ranks, (send, receive), strict=True)
        )
        if made is None or used is None or made == used:
            continue
        seen[tag, made] = send, receive
        if (tag, used) in seen:
            passes = ("backward", "forward") if made else ("forward", "backward")
            evidence = (
                f"what rank {ranks[0]} computes in a {passes[0]} pass is first used in a "
                f"{passes[1]} pass of rank {ranks[1]}, and a look-alike message has it the other "
                "way round"
            )
            yield _Swap(ranks, (send, receive), evidence, seen[tag, used])


def _phases(events: Sequence[e.TraceEvent]) -> dict[tuple[int, int], bool]:
    """Whether a backward pass wrote what each send sends, or first uses what a receive gets."""
    backward: dict[int, bool] = {}
    written: dict[int, bool | None] = {}
    unused: dict[int, tuple[int, int]] = {}
    phases: dict[tuple[int, int], bool] = {}
    for event in events:
        if isinstance(event, e.CallSite):
            backward[event.site] = event.backward
        elif isinstance(event, e.Ran):
            phase: bool | None = backward[event.site]
            sources = [extent.buffer for extent in event.reads]
            received = [unused[buffer] for buffer in sources if buffer in unused]
            copies = not phase and not _COPIES.isdisjoint(
                event.operator.replace("::", ".").split(".")
            )
            if copies:
                phase = written.get(sources[-1]) if sources else None
            else:
                for message in received:
                    phases.setdefault(message, backward[event.site])
            for extent in event.writes:
                written[extent.buffer] = phase
                unused.pop(extent.buffer, None)
                if copies and received:
                    unused[extent.buffer] = received[0]
        elif isinstance(event, e.Started):
            for operation in event.operations:
                message = (event.work, id(operation))
                if operation.collective == "irecv":
                    for extent in operation.writes:
                        unused[extent.buffer], written[extent.buffer] = message, None
                elif operation.collective == "isend":
                    for extent in operation.reads:
                        if (made := written.get(extent.buffer)) is not None:
                            phases[message] = made
    return phases


def _warning(swap: _Swap) -> ReportWarning:
    sides = list(zip(swap.ranks, swap.acts, strict=True))
    calls = " meets ".join(f"rank {rank}'s {call_of(act)}" for rank, act in sides)
    return ReportWarning(
        code="swapped-messages",
        message=f"{calls}, but they seem not to be meant for each other: {swap.evidence}",
        where=where_of(by_name([(f"rank {r}'s {noun_of(act)}", act.site) for r, act in sides])),
    )
