"""The words for what dumps show."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from schedproof.proofs.flight.agreement import essence, tensors_of
from schedproof.proofs.flight.meetings import Rendezvous
from schedproof.specs.flight.dump import Logged
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import counted, listed, ranks_named

_MOST_SHOWN = 4


def call_text(entry: Logged) -> str:
    tensors = [f"{each.dtype}{list(each.shape)}" for each in tensors_of(entry)]
    contents = f" of {listed(tensors)}" if tensors else ""
    place = f" at {entry.place}" if entry.place else ""
    return f"{entry.profiling_name.partition(':')[2]}{contents}{place}"


def meeting_text(meeting: Rendezvous) -> str:
    name, purpose = meeting.first.process_group
    group = f"group {name}" if purpose in ("", "undefined") else f"group {name} ({purpose})"
    if meeting.ends is None:
        return f"collective {meeting.number} of {group}"
    return f"message {meeting.number} from member {meeting.ends[0]} to {meeting.ends[1]} of {group}"


def mismatch(
    meeting: Rendezvous, entries: Mapping[int, Logged], earlier: Sequence[Rendezvous]
) -> Finding:
    """The fewest ranks come first, since they are the likeliest to have strayed."""
    by_essence = defaultdict(list)
    for rank, entry in entries.items():
        by_essence[essence(entry)].append(rank)
    camps = sorted(by_essence.values(), key=len)
    shown = camps[:_MOST_SHOWN]
    said = [f"{ranks_named(ranks)} called {call_text(entries[ranks[0]])}" for ranks in shown]
    if rest := len(camps) - len(shown):
        said.append(f"the others made {counted(rest, 'further kind')} of call")
    outvoted = len(camps) == 2 and len(camps[0]) < len(camps[1])
    who = ranks_named(camps[0]) if outvoted else "the ranks"
    agreed = [each for each in earlier if each.calls.keys() >= entries.keys()][-3:]
    places = {f"rank {ranks[0]}'s call": entries[ranks[0]].place for ranks in shown}
    return Finding(
        code="mismatched-message",
        claim="messages",
        tasks=list(places),
        message=f"{who} diverged at {meeting_text(meeting)}: {'; '.join(said)}",
        witness=[f"alike at {each.number}: {call_text(each.first)}" for each in agreed],
        where={task: place for task, place in places.items() if place},
        hint="look for a branch, a loop count or a size that depends on the rank or its data; "
        "calls that look alike may hide an earlier slip",
    )


def crossing(steps: Sequence[tuple[int, Rendezvous, Rendezvous]]) -> Finding:
    """Each step is a rank, with what it launched first and what next. They form a cycle."""
    places, witness = {}, []
    for rank, first, then in steps:
        one, other = first.calls[rank][0], then.calls[rank][0]
        places[f"rank {rank}'s call"] = one.place
        witness.append(
            f"rank {rank} launched {call_text(one)} ({meeting_text(first)}) "
            f"before {call_text(other)} ({meeting_text(then)})"
        )
    return Finding(
        code="deadlock",
        claim="deadlock-free",
        tasks=list(places),
        message=f"{ranks_named({rank for rank, _, _ in steps})} launched calls in crossing orders, "
        "and none of those has completed",
        witness=witness[:12],
        where={task: place for task, place in places.items() if place},
        hint="NCCL may run a rank's launches one at a time, over all its groups: launch them in "
        "one order on every rank, and put sends and receives that cross in one batch",
    )
