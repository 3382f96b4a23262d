"""Where a run stood when it was dumped. A late rank and a stuck one leave the same dump."""

from collections.abc import Iterator, Sequence

from schedproof.proofs.flight.meetings import Alignment, LoggedGroup, Rendezvous
from schedproof.proofs.flight.wording import call_text, meeting_text
from schedproof.specs.flight.folder import Flight
from schedproof.specs.text.prose import ranks_named


def stalls(flight: Flight, alignment: Alignment) -> list[str]:
    """First the calls that some rank has not joined, oldest first. Then any that have not ended."""
    late: list[tuple[int, str]] = []
    unended = []
    for group, meetings in alignment.collectives.items():
        if found := _first_unjoined(flight, group, meetings):
            meeting, absent = found
            late.append((meeting.first.time_created_ns, _lateness(flight, meeting, absent)))
        elif pending := next((each for each in meetings if each.pending), None):
            unended.append(f"{_launched(pending)}, and it had not ended")
    return [*(text for _, text in sorted(late)), *unended, *_unended_messages(flight)]


def _first_unjoined(
    flight: Flight, group: LoggedGroup, meetings: Sequence[Rendezvous]
) -> tuple[Rendezvous, list[int]] | None:
    reached = {rank: meeting.number for meeting in meetings for rank in meeting.calls}
    is_world = any(meeting.first.process_group[1] == "default_pg" for meeting in meetings)
    members = group.members or (flight.dumps if is_world else reached)
    # The ring of a member with no entry at all may have overwritten them.
    silent = [rank for rank in members if rank in flight.dumps and rank not in reached]
    unstarted = [rank for rank in silent if flight.dumps[rank].unbroken]
    for meeting in meetings:
        absent = [rank for rank, number in reached.items() if number < meeting.number]
        absent += silent if meeting.pending else unstarted
        if absent and not meeting.completed:
            return meeting, sorted(absent)
    return None


def _lateness(flight: Flight, meeting: Rendezvous, absent: Sequence[int]) -> str:
    entries = flight.dumps[absent[0]].entries
    if entries:
        last = f"last launched {call_text(entries[-1])} on group {entries[-1].process_group[0]}"
    else:
        last = "has logged no call"
    return f"{_launched(meeting)}, and {ranks_named(absent)} had not; rank {absent[0]} {last}"


def _launched(meeting: Rendezvous) -> str:
    call = call_text(meeting.first)
    return f"{ranks_named(meeting.calls)} had launched {meeting_text(meeting)}, {call}"


def _unended_messages(flight: Flight) -> Iterator[str]:
    """Each rank's oldest. The state of a batch is on its closing entry, and not on its parts."""
    for rank, dump in flight.dumps.items():
        posts = [entry for entry in dump.entries if entry.is_p2p]
        ended = {entry.batch for entry in posts if entry.state == "completed" or entry.retired}
        if oldest := next((entry for entry in posts if entry.batch not in ended), None):
            group = oldest.process_group[0]
            yield f"rank {rank}'s {call_text(oldest)} on group {group} had not ended"
