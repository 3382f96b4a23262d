"""Asks Z3 for an index at which something that can be seen differs. `unsat` proves that none does.

A model shows only that the programs differ for some meaning of their functions, as `x + x` and
`2 * x` do. It refutes nothing.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.engine import model_of
from schedproof.proofs.smt.states import smt_and, smt_or
from schedproof.proofs.smt.values.addresses import Addresses
from schedproof.proofs.smt.values.contents import TOO_LARGE, SymbolicMemory, written
from schedproof.proofs.smt.values.peers import Instant
from schedproof.proofs.smt.values.script import ValueScript, bits
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.values.program import (
    Apply,
    Exchange,
    Fill,
    Observe,
    ValueProgram,
    ValueStep,
    View,
)

#: Steps, of all ranks and both sides, past which a query is not even built.
_MOST_STEPS = 5_000


class Unequal(NamedTuple):
    """What the programs are not shown to agree on."""

    rank: int
    #: An observation's label, or for a call that needs a twin, its node.
    what: str


class _Read(NamedTuple):
    side: SymbolicMemory
    instant: Instant
    view: View


def unequal(
    after: Sequence[ValueProgram],
    before: Sequence[ValueProgram],
    groups: Groups | None,
    budget: Budget,
) -> Unequal | None:
    """None proves that these ranks observe no difference. The index in each list is the rank."""
    if sum(len(program.steps) for program in (*after, *before)) > _MOST_STEPS:
        raise Undecided(TOO_LARGE)
    try:
        query = _Query(after, before, groups)
    except RecursionError:
        raise Undecided(TOO_LARGE) from None
    model = model_of("\n".join(query.script.lines), budget, list(query.cases))
    if model is not None:
        return next(case for name, case in query.cases.items() if model[name])
    return None


class _Query:
    def __init__(
        self, after: Sequence[ValueProgram], before: Sequence[ValueProgram], groups: Groups | None
    ) -> None:
        self.script, largest = ValueScript(), 1
        grains: dict[str, int] = defaultdict(int)
        for program in (*after, *before):
            for view in (view for step in program.steps for view in _views(step)):
                storage = program.storages[view.storage]
                grains[storage.name] = max(grains[storage.name], bits(view))
                largest = max(largest, storage.nbytes, view.numel)
            # A member's number is an address too, and must not wrap around to another's.
            roots = [step.root for step in program.steps if isinstance(step, Exchange)]
            largest = max([largest, *roots])
        self._at = Addresses(max(largest, len(after)))
        self._new, self._old = (
            SymbolicMemory(side, groups, self.script, self._at, grains) for side in (after, before)
        )
        #: A constant for each way to differ, which is true only if they differ so.
        self.cases: dict[str, Unequal] = {}
        for rank in range(len(after)):
            ours = _without_twin(self._new, self._old, rank)
            theirs = _without_twin(self._old, self._new, rank)
            for what, formula in (*self._observed(rank), *ours, *theirs):
                self.cases[name := self.script.fresh("Bool")] = Unequal(rank, what)
                self.script.require(f"(=> {name} {formula})")
        self.script.require(smt_or(self.cases))
        self._require_functions()

    def _observed(self, rank: int) -> Iterator[tuple[str, str]]:
        new, old = (
            {
                step.label: _Read(side, Instant(rank, at), step.view)
                for at, step in enumerate(side.programs[rank].steps)
                if isinstance(step, Observe)
            }
            for side in (self._new, self._old)
        )
        if self._new.programs[rank].packing != self._old.programs[rank].packing:
            yield "the packing of the outputs", "true"
        for label in old | new:
            if label in new and label in old and _type(new[label].view) == _type(old[label].view):
                yield label, self._differ(new[label], old[label])
            else:
                yield label, "true"

    def _require_functions(self) -> None:
        """Two applications of one function are one call, unless an operand differs somewhere.

        That is extensionality, with a new constant for the index in place of a quantifier. Reading
        the operands reaches earlier applications, which join the list.
        """
        alike: dict[Hashable, list[tuple[str, list[_Read]]]] = defaultdict(list)
        done: set[str] = set()
        while calls := [
            (side, instant, call)
            for side in (self._new, self._old)
            for instant, call in side.calls.items()
            if call not in done
        ]:
            for side, instant, call in calls:
                done.add(call)
                function, operands = _application(side, instant)
                for other, theirs in alike[function]:
                    differences = list(map(self._differ, operands, theirs))
                    self.script.require(smt_or([f"(= {call} {other})", *differences]))
                alike[function].append((call, operands))

    def _differ(self, first: _Read, second: _Read) -> str:
        if not first.view.numel:
            return "false"
        who, index = self.script.fresh("Who"), self.script.fresh(self._at.sort)
        a, b = (side.element(instant, view, who, index) for side, instant, view in (first, second))
        return f"(and {self._at.below(index, first.view.numel)} (distinct {a} {b}))"


def _without_twin(
    side: SymbolicMemory, other: SymbolicMemory, rank: int
) -> Iterator[tuple[str, str]]:
    """For each assertion and each call on trust, that the other side makes no such call."""
    twins = defaultdict(list)
    for at, step in enumerate(other.programs[rank].steps):
        if isinstance(step, Apply):
            twins[step.function].append(Instant(rank, at))
    for at, step in enumerate(side.programs[rank].steps):
        if isinstance(step, Apply) and (step.on_trust or step.asserts):
            call = side.call(Instant(rank, at))
            theirs = map(other.call, twins[step.function])
            yield step.node, smt_and(f"(distinct {call} {each})" for each in theirs)


def _application(side: SymbolicMemory, instant: Instant) -> tuple[Hashable, list[_Read]]:
    """Which function it is, and its operands. A collective's are those of all who call it."""
    party = side.parties.get(instant, [instant])
    function: list[Hashable] = [party.index(instant)]
    operands = []
    for caller in party:
        step = side.step(caller)
        assert isinstance(step, Apply)
        types = tuple(map(_type, step.operands)), tuple(map(_type, step.results))
        function.append((step.function, step.group, types))
        operands += [_Read(side, caller, view) for view in step.operands]
    return tuple(function), operands


def _type(view: View) -> Hashable:
    return view.dtype, view.shape, view.device


def _views(step: ValueStep) -> Sequence[View]:
    if isinstance(step, Observe):
        return [step.view]
    if isinstance(step, Apply):
        return [*step.operands, *step.results]
    return written(step) if isinstance(step, Fill) else [step.source, step.target]
