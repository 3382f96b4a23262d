"""Runs a value program on terms, and all ranks' programs side by side."""

from collections import defaultdict
from collections.abc import Generator, Hashable, Mapping, Sequence
from typing import NamedTuple

from schedproof.proofs.checker.precedence import check_time
from schedproof.proofs.values.boxes import Box
from schedproof.proofs.values.contents import Content
from schedproof.proofs.values.exchanges import own_result, shared_result
from schedproof.proofs.values.heap import Heap
from schedproof.proofs.values.terms import ResultTerm, TermTable
from schedproof.specs.values.program import (
    Apply,
    Exchange,
    Fill,
    Move,
    NotFollowedError,
    Observe,
    ValueProgram,
    View,
)
from schedproof.specs.values.tape import may_overlap

#: In the units of `check_time`, which lets a small check end whatever the clock says.
_WORK_OF_A_TERM = 1000
#: By rank, and by the name of a group: its members.
Members = Sequence[Mapping[str, tuple[int, ...]]]


class Offer(NamedTuple):
    """What one member brings to a collective."""

    step: Exchange | Apply
    #: All of the call but its payload, if it is an exchange; otherwise all of it.
    call: Hashable
    payload: Content | None = None


class _Meeting:
    def __init__(self, offers: Sequence[Offer]) -> None:
        self.offers = offers
        self.alike = len({offer.call for offer in offers}) == 1
        self.shared: Content | None = None
        self.call: int | None = None


class Evaluation:
    """One rank's program, once `steps` has been run to its end."""

    def __init__(self, program: ValueProgram, table: TermTable) -> None:
        self.program, self._table = program, table
        self.observed: dict[str, tuple[Observe, Content]] = {}
        #: By number: the first step that made each call, and what its operands held.
        self.calls: dict[int, tuple[Apply, list[Content]]] = {}
        #: Each exchange, with its result.
        self.exchanged: list[tuple[Exchange, Sequence[Box]]] = []

    def steps(self, deadline: float) -> Generator[Offer, tuple[_Meeting, int | None], None]:
        """Stops at each collective, and is then told what the members offer, and its own place."""
        table, heap = self._table, Heap(self.program.storages, self._table)
        read, write = heap.read, heap.write
        for step in self.program.steps:
            check_time(len(table.terms) * _WORK_OF_A_TERM, deadline)
            if isinstance(step, Apply):
                operands = [table.normal(read(view)) for view in step.operands]
                types = [(view.dtype, view.shape, view.device) for view in step.operands]
                call = table.call((step.function, *types, *operands))
                if step.group is not None:
                    meeting, _ = yield Offer(step, call)
                    call = table.call((call, step.group, self._joint(meeting)))
                self.calls.setdefault(call, (step, operands))
                for at, view in enumerate(step.results):
                    write(view, self._result(call, at, view))
            elif isinstance(step, Move):
                source, target = step.source, step.target
                content = read(source)
                if source.dtype != target.dtype:
                    content = table.cast(content, source[1:3], target[1:3])
                write(target, content)
            elif isinstance(step, Exchange):
                own = (step.kind, step.size, step.reduction, step.root, step.source.dtype)
                meeting, member = yield Offer(step, (*own, step.source.nbytes), read(step.source))
                content = self._exchange(step, meeting, member)
                self.exchanged.append((step, content.boxes))
                write(step.target, content)
            elif isinstance(step, Fill):
                if size := step.target.nbytes:
                    write(step.target, table.filled(*step.target[1:3], step.value, size))
            else:
                self.observed[step.label] = (step, table.normal(read(step.view)))

    def _result(self, call: int, index: int, view: View) -> Content:
        return self._table.whole(ResultTerm(call, index, view.dtype, view.shape), view.nbytes)

    def _joint(self, meeting: _Meeting) -> int:
        """A number for what all the members put in."""
        if meeting.call is None:
            normal = self._table.normal
            offers = [(o.call, o.payload and normal(o.payload)) for o in meeting.offers]
            meeting.call = self._table.call(tuple(offers))
        return meeting.call

    def _exchange(self, step: Exchange, meeting: _Meeting, member: int | None) -> Content:
        table, count = self._table, len(meeting.offers)
        if member is not None:
            if step.size not in (None, count) or not 0 <= step.root < count:
                raise NotFollowedError(f"{step.node} does not suit a group of {count}")
            source, target = step.source, step.target
            own = target.offset * target.itemsize + member * source.nbytes
            in_place = step.kind == "all_gather" and may_overlap(source, target)
            if in_place and source.offset * source.itemsize != own:
                raise NotFollowedError(
                    f"{step.node} gathers in place, but its input is not member {member}'s part"
                )
        if not meeting.alike:  # Such as an all-to-all whose splits are even on some ranks only.
            return self._result(table.call((step.group, self._joint(meeting))), 0, step.target)
        if not step.target.nbytes:
            return table.of([], 0)
        if meeting.shared is None:
            payloads = [offer.payload for offer in meeting.offers if offer.payload]
            meeting.shared = shared_result(table, step, payloads)
        return own_result(table, step, meeting.shared, member)


def evaluated(
    programs: Sequence[ValueProgram],
    members: Members | None,
    table: TermTable,
    deadline: float,
) -> list[Evaluation]:
    """Without `members` there is one rank, whose peers do as it does.

    The n-th collective of a group on one member meets the n-th on each other.
    """
    ranks = [Evaluation(program, table) for program in programs]
    running = [rank.steps(deadline) for rank in ranks]
    waiting: dict[Hashable, dict[int, Offer]] = defaultdict(dict)
    ready: list[tuple[int, tuple[_Meeting, int | None] | None]] = [
        (rank, None) for rank in range(len(ranks))
    ]
    while ready:
        rank, answer = ready.pop()
        try:
            offer = running[rank].send(answer) if answer else next(running[rank])
        except StopIteration:
            continue
        if members is None:
            ready.append((rank, (_Meeting([offer]), None)))
            continue
        assert offer.step.group is not None
        group = members[rank][offer.step.group]
        arrived = waiting[offer.step.group, group]
        arrived[rank] = offer
        if len(arrived) == len(group):
            meeting = _Meeting([arrived.pop(each) for each in group])
            ready += [(each, (meeting, place)) for place, each in enumerate(group)]
    for arrived in waiting.values():
        for rank, offer in arrived.items():
            raise NotFollowedError(
                f"the members of group {offer.step.group} do not all reach {offer.step.node} of "
                f"rank {rank} in step"
            )
    return ranks
