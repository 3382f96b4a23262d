"""What one side's storages hold, as functions of a symbolic address.

A storage after a write is defined from the storage before it: at an address inside the written view
it holds what the step put there, and elsewhere what it held. A function that the program applies is
uninterpreted, and so are conversions, reductions and the first contents of a storage.

Each definition also takes `w`, the process that runs the program. It matters only when one rank is
given, and its peers are taken to run the same program on data of their own.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence

from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt.values.addresses import Addresses
from schedproof.proofs.smt.values.peers import Instant, parties
from schedproof.proofs.smt.values.script import ValueScript, bits, word
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.values.program import (
    Apply,
    Exchange,
    Fill,
    Move,
    ValueProgram,
    ValueStep,
    View,
)

TOO_LARGE = "the graphs are too large for z3; use --engine graph"
#: Z3 expands definitions as it reads them, and counts no steps for that. So we count the uses.
_MOST_USES = 20_000


def written(step: ValueStep) -> Sequence[View]:
    if isinstance(step, Apply):
        return step.results
    return [step.target] if isinstance(step, Move | Fill | Exchange) else []


class SymbolicMemory:
    def __init__(
        self,
        programs: Sequence[ValueProgram],
        groups: Groups | None,
        script: ValueScript,
        addresses: Addresses,
        grains: Mapping[str, int],
    ) -> None:
        """`grains` has the bits of the widest element that any program sees in each storage."""
        self.programs, self._script, self._at, self._grains = programs, script, addresses, grains
        self.parties = parties(programs, groups) if len(programs) > 1 else {}
        #: The constant that stands for each application whose results have been read.
        self.calls: dict[Instant, str] = {}
        #: For each rank and storage, the steps that write it, each with the place of the result.
        self._writes: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for rank, program in enumerate(programs):
            for at, step in enumerate(program.steps):
                for place, view in enumerate(written(step)):
                    if view.numel:
                        self._writes[rank, view.storage].append((at, place))
        #: Each definition's name, and how many uses of definitions it expands to.
        self._defined: dict[tuple[int, int, int, int], tuple[str, int]] = {}
        self._uses = 0

    def step(self, instant: Instant) -> ValueStep:
        return self.programs[instant.rank].steps[instant.step]

    def call(self, instant: Instant) -> str:
        if instant not in self.calls:
            self.calls[instant] = self._script.fresh("Call")
        return self.calls[instant]

    def element(self, instant: Instant, view: View, who: str, index: str) -> str:
        writes = bisect_left(self._writes[instant.rank, view.storage], (instant.step, 0))
        address = self._at.address(view, index)
        return self._word(instant.rank, view.storage, writes, bits(view), who, address)

    def _word(self, rank: int, storage: int, writes: int, width: int, who: str, at: str) -> str:
        """The word of `width` bits at an address, after the storage's first so many writes."""
        key = (rank, storage, writes, width)
        if key not in self._defined:
            outside = self._uses
            body = self._body(*key)
            name = self._script.define([("Who", "w"), (self._at.sort, "a")], word(width), body)
            self._defined[key], self._uses = (name, self._uses - outside + 1), outside
        name, uses = self._defined[key]
        self._uses += uses
        if self._uses > _MOST_USES:
            raise Undecided(TOO_LARGE)
        return f"({name} {who} {at})"

    def _body(self, rank: int, storage: int, writes: int, width: int) -> str:
        at, held = self._at, self.programs[rank].storages[storage]
        if not writes:
            grain = self._grains[held.name]
            given = ("Who", "w"), (at.sort, at.over("a", grain // width))
            first = self._script.free(("first", rank, held.name), word(grain), *given)
            return self._part(first, grain, width)
        step, place = self._writes[rank, storage][writes - 1]
        view = written(self.step(Instant(rank, step)))[place]
        grain = bits(view)
        if grain < width:  # Little-endian, so the last part leads.
            count = width // grain
            starts = [at.times("a", count, part) for part in reversed(range(count))]
            parts = [self._word(rank, storage, writes, grain, "w", start) for start in starts]
            return f"(concat {' '.join(parts)})"
        inside, index = at.index(view, at.over("a", grain // width))
        value = f"(let ((i {index})) {self._result(Instant(rank, step), place)})"
        value = self._part(value, grain, width)
        if view.nbytes == held.nbytes:
            return value
        return f"(ite {inside} {value} {self._word(rank, storage, writes - 1, width, 'w', 'a')})"

    def _part(self, whole: str, grain: int, width: int) -> str:
        """Of a wider word, the part that lies at the address `a`."""
        if grain == width:
            return whole
        parts = [f"((_ extract {low + width - 1} {low}) v)" for low in range(0, grain, width)]
        return f"(let ((v {whole})) {self._chosen(self._at.modulo('a', len(parts)), parts)})"

    def _chosen(self, place: str, options: Sequence[str]) -> str:
        term = options[-1]
        for number, option in enumerate(options[:-1]):
            term = f"(ite (= {place} {self._at.number(number)}) {option} {term})"
        return term

    def _result(self, instant: Instant, place: int) -> str:
        """Element `i` of what the step writes."""
        step, free = self.step(instant), self._script.free
        target = written(step)[place]
        sort = word(bits(target))
        if isinstance(step, Fill):
            exact = "float" in target.dtype and abs(step.value) < 2**53  # 1 is 1.0; 0 is not -0.0
            return free(
                ("fill", target.dtype, repr(float(step.value) if exact else step.value)), sort
            )
        if isinstance(step, Move):
            value = self.element(instant, step.source, "w", "i")
            if step.source.dtype == target.dtype:
                return value
            key = ("convert", step.source.dtype, target.dtype)
            return free(key, sort, (word(bits(step.source)), value))
        if isinstance(step, Exchange):
            return self._exchanged(instant, step)
        given = ("Call", self.call(instant)), ("Who", "w"), (self._at.sort, "i")
        return free(("result", place), sort, *given)

    def _exchanged(self, instant: Instant, step: Exchange) -> str:
        at, sent, received = self._at, step.source.numel, step.target.numel
        party = self.parties.get(instant)
        if step.kind == "broadcast":
            return self._sent(instant, step, at.number(step.root), "i")
        if step.kind == "all_reduce":
            return self._reduced(instant, step, "i")
        size = max(sent, received) // min(sent, received) if sent != received else step.size
        size = len(party) if party else size
        if size is None:
            raise Undecided("a collective does not say how many ranks its group has")
        chunk = sent if step.kind == "all_gather" else sent // size
        if math.lcm(sent, received) != chunk * size:
            raise Undecided("a collective's tensors do not fit the size of its group")
        if party:
            own = at.number(party.index(instant))
        else:
            own = at.modulo(self._script.free(("place", step.group), at.sort, ("Who", "w")), size)
        if step.kind == "reduce_scatter":
            return self._reduced(instant, step, at.times(own, chunk, "i"))
        within = at.modulo("i", chunk)
        index = within if step.kind == "all_gather" else at.times(own, chunk, within)
        return self._sent(instant, step, at.over("i", chunk), index)

    def _sent(self, instant: Instant, step: Exchange, member: str, index: str) -> str:
        if party := self.parties.get(instant):
            return self._chosen(member, [self._source(peer, "w", index) for peer in party])
        given = ("Who", "w"), (self._at.sort, member)
        return self._source(
            instant, self._script.free(("member", step.group), "Who", *given), index
        )

    def _reduced(self, instant: Instant, step: Exchange, index: str) -> str:
        """A lone rank does not know its peers, so one of which nothing is known stands for each.

        Two reductions are then equal in every model only if they take equal elements from that
        peer, whoever and wherever it is, and so from all of them.
        """
        if party := self.parties.get(instant):
            terms = [self._source(peer, "w", index) for peer in party]
        else:
            anyone = self._script.free(("anyone", step.group), "Who", ("Who", "w"))
            terms = [self._source(instant, anyone, index)]
        sort = word(bits(step.source))
        key = ("reduce", step.reduction, step.source.dtype, None if party else step.group)
        return self._script.free(key, sort, *((sort, term) for term in terms))

    def _source(self, instant: Instant, who: str, index: str) -> str:
        step = self.step(instant)
        assert isinstance(step, Exchange)
        return self.element(instant, step.source, who, index)
