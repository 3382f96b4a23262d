"""Carries values between the ranks, and knows when none of them can move.

It runs in the parent, imports no torch and does no I/O: requests go in, and answers come out.
It never judges a run. It only lets each rank get far enough for its trace to show the fault.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from schedproof.recorder.wire import (
    AtRest,
    Fetch,
    Look,
    Portion,
    Post,
    Question,
    RankRequest,
    RelayAnswer,
    Reply,
    Swap,
)

#: How often a stuck run goes on with made-up values, so that the traces hold the whole cycle.
GUESSES = 8

Outgoing = list[tuple[int, bytes]]
_decode = msgspec.msgpack.Decoder(RankRequest).decode


@dataclass
class _Meeting:
    members: tuple[int, ...]
    #: The recorded members that have yet to post, and those that have yet to fetch.
    missing: set[int]
    takers: set[int] = field(default_factory=set)
    signatures: set[str] = field(default_factory=set)
    #: By the giver's place among the members.
    shares: dict[int, list[Portion]] = field(default_factory=dict)

    def shares_for(self, rank: int) -> dict[int, Portion]:
        if rank not in self.takers or len(self.signatures) > 1:
            return {}
        self.takers.remove(rank)
        place = self.members.index(rank)
        return {giver: s[place if len(s) > 1 else 0] for giver, s in self.shares.items() if s}


class Relay:
    def __init__(self, world_size: int, recorded: Iterable[int]) -> None:
        self._recorded = frozenset(recorded)
        if not self._recorded <= set(range(world_size)):
            raise ValueError(f"the recorded ranks must lie between 0 and {world_size - 1}")
        self._live = set(self._recorded)
        self._at_rest: set[int] = set()
        #: By rank and ticket.
        self._open: dict[tuple[int, int], Fetch | Look] = {}
        self._answers = dict.fromkeys(self._recorded, 0)
        self._meetings: dict[str, _Meeting] = {}
        self._stores: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._guesses_left = GUESSES

    def handle(self, rank: int, data: bytes) -> Outgoing:
        """The answers that a rank's request makes due, each with the rank that it goes to."""
        request = _decode(data)
        if isinstance(request, AtRest):
            at_rest = request.answers == self._answers[rank]
        else:
            at_rest = not isinstance(request, Post) and request.alone
        (self._at_rest.add if at_rest else self._at_rest.discard)(rank)
        outgoing: Outgoing = []
        if isinstance(request, Post):
            self._post(rank, request)
        elif isinstance(request, Swap):
            outgoing.append(self._swap(rank, request))
        elif not isinstance(request, AtRest):
            self._open[rank, request.ticket] = request
        return outgoing + self._serve() + self._release()

    def left(self, rank: int) -> Outgoing:
        """The answers that are due now that a rank has ended. What it posted stays."""
        self._live.discard(rank)
        self._open = {key: question for key, question in self._open.items() if key[0] != rank}
        return self._release()

    def _post(self, rank: int, post: Post) -> None:
        if post.meeting not in self._meetings:
            recorded = set(self._recorded.intersection(post.members))
            self._meetings[post.meeting] = _Meeting(post.members, recorded)
        meeting = self._meetings[post.meeting]
        meeting.missing.discard(rank)
        meeting.signatures.add(post.signature)
        meeting.shares[meeting.members.index(rank)] = post.shares
        if post.takes:
            meeting.takers.add(rank)
        if len(meeting.signatures) > 1:
            # The traces show the fault already, and made-up values could only blur it.
            self._guesses_left = 0
        self._forget_if_over(post.meeting)

    def _forget_if_over(self, name: str) -> None:
        meeting = self._meetings[name]
        if not (meeting.missing or meeting.takers or len(meeting.signatures) > 1):
            del self._meetings[name]

    def _swap(self, rank: int, swap: Swap) -> tuple[int, bytes]:
        answer = self._answer(rank, swap, Reply.MET)
        table = self._stores[swap.store]
        if table.get(swap.key) == swap.old:
            table.pop(swap.key, None)
            if swap.new is not None:
                table[swap.key] = swap.new
        return answer

    def _serve(self) -> Outgoing:
        outgoing = []
        for (rank, _), question in list(self._open.items()):
            if isinstance(question, Look):
                if self._stores[question.store].keys() >= set(question.keys):
                    outgoing.append(self._answer(rank, question, Reply.MET))
            elif not self._missing(question):
                meeting = self._meetings.get(question.meeting)
                alike = meeting is None or len(meeting.signatures) == 1
                outgoing.append(self._answer(rank, question, Reply.MET if alike else Reply.STOP))
        return outgoing

    def _release(self) -> Outgoing:
        """If every live rank waits for an answer that only another could make due, none will."""
        if not self._open or not self._live <= self._at_rest:
            return []
        waiting: Sequence[tuple[int, Fetch | Look]]
        waiting = [(rank, question) for (rank, _), question in self._open.items()]
        if free := [(r, q) for r, q in waiting if isinstance(q, Fetch) and q.can_go_on]:
            waiting, reply = free, Reply.LATER
        elif forsaken := [(r, q) for r, q in waiting if self._missing(q) - self._live]:
            waiting, reply = forsaken, Reply.STOP
        elif self._guesses_left:
            self._guesses_left -= 1
            reply = Reply.GUESS
        else:
            reply = Reply.STOP
        return [self._answer(rank, question, reply) for rank, question in waiting]

    def _missing(self, question: Fetch | Look) -> set[int]:
        meeting = self._meetings.get(question.meeting) if isinstance(question, Fetch) else None
        return meeting.missing if meeting else set()

    def _answer(self, rank: int, question: Question, reply: Reply) -> tuple[int, bytes]:
        self._open.pop((rank, question.ticket), None)
        self._at_rest.discard(rank)
        self._answers[rank] += 1
        answer = RelayAnswer(question.ticket, reply)
        if not isinstance(question, Fetch):
            answer = RelayAnswer(question.ticket, reply, table=self._stores[question.store])
        elif reply is not Reply.LATER and question.meeting in self._meetings:
            shares = self._meetings[question.meeting].shares_for(rank)
            answer = RelayAnswer(question.ticket, reply, shares)
            self._forget_if_over(question.meeting)
        return rank, msgspec.msgpack.encode(answer)
