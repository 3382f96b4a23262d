"""Compares what two evaluations let be seen, and says where they part."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from schedproof.proofs.values.boxes import TooIntricateError, run
from schedproof.proofs.values.contents import Content
from schedproof.proofs.values.evaluation import Evaluation, Members
from schedproof.proofs.values.origins import Origins, index_of
from schedproof.proofs.values.terms import (
    CastTerm,
    GatherTerm,
    ReduceTerm,
    ResultTerm,
    ShardTerm,
    Term,
    TermTable,
)
from schedproof.specs.values.program import Observe, View

#: How many positions of one tensor are tried for a witness.
_TRIED = 16


class Difference(NamedTuple):
    """The two programs give different terms, which may yet be equal values."""

    label: str
    #: Names the element, and says where it came from before and after.
    text: str
    #: The nodes of the rewritten graph to look at.
    nodes: Sequence[str] = ()
    #: Some data makes the values differ.
    certain: bool = False


class Differences:
    """Of one rank. A witness must hold whichever of `places` that rank is."""

    def __init__(
        self,
        table: TermTable,
        new: Evaluation,
        old: Evaluation,
        places: Sequence[int],
        members: Members,
    ) -> None:
        self._table, self._new, self._old = table, new, old
        #: Those that have no witness yet.
        self._places = list(places)
        self._members = members
        self._followed: set[tuple[Content, Content]] = set()
        self._now, self._then = Origins(table, new), Origins(table, old)

    def __iter__(self) -> Iterator[Difference]:
        new, old = self._new, self._old
        doubted = [s for call, (s, _) in new.calls.items() if s.on_trust and call not in old.calls]
        if new.program.packing != old.program.packing:
            text = f"the graph returns {new.program.packing}, and returned {old.program.packing}"
            outputs = (
                [s for s, _ in e.observed.values() if s.kind == "output"] for e in (new, old)
            )
            yield Difference("the outputs", text, (), len(set(map(len, outputs))) > 1)
            return
        for label in {**old.observed, **new.observed}:
            if label not in new.observed or label not in old.observed:
                side = "rewritten graph" if label in new.observed else "baseline"
                yield Difference(label, f"only the {side} changes {label}")
            elif found := self._compared(*new.observed[label], *old.observed[label]):
                # What is built on a stale layout is no witness.
                yield found._replace(certain=False) if doubted else found
                if found.certain:
                    return
        for step in doubted:
            text = f"only meta['val'] gives the layout of {step.node}, which the baseline lacks"
            yield Difference(step.node, text, [step.node])
        for side, one, other in (("baseline", old, new), ("rewritten graph", new, old)):
            for call, (step, _) in one.calls.items():
                if step.asserts and call not in other.calls:
                    text = f"only the {side} asserts what {step.node} does, of the same values"
                    yield Difference(step.node, text, [step.node] if one is new else [])

    def _compared(
        self, step: Observe, now: Content, was: Observe, then: Content
    ) -> Difference | None:
        label, view, nodes = step.label, step.view, [step.node] if step.node else []
        if _type(view) != _type(was.view):
            text = f"{label} is {_type(view)}, and was {_type(was.view)}"
            known = view.dtype and was.view.dtype and view[1:4] != was.view[1:4]
            return Difference(label, text, nodes, bool(known) and step.kind == "output")
        if now is then:
            return None
        if step.kind == "sharing":
            name = label.removesuffix(", shared")
            text = f"{name} may share memory with other outputs or inputs than it did"
            return Difference(label, text, nodes)
        positions = _positions(now, then, view)
        if (position := self._witness(view, now, then, positions)) is not None:
            return Difference(label, self._element(label, view, now, then, position), nodes, True)
        text = self._element(label, view, now, then, positions[0])
        if deeper := self._first_cause(now, then, positions[0]):
            node, cause = deeper
            return Difference(label, f"{label} depends on {node}, and {cause}", [node, *nodes])
        return Difference(label, text, nodes)

    def _witness(
        self, view: View, now: Content, then: Content, positions: Sequence[int]
    ) -> int | None:
        """The position that leaves no place without a witness. Each may have its own."""

        def differs(position: int, rank: int) -> bool | None:
            ours = self._now.ancestry(now, position, view, rank, self._members)
            theirs = ours and self._then.ancestry(then, position, view, rank, self._members)
            return None if ours is None or theirs is None else ours.differs_from(theirs)

        if not (view.dtype and self._places):
            return None
        traced = [at for at in positions if differs(at, self._places[0]) is not None]
        for rank in self._places[::-1]:
            found = next((at for at in traced if differs(at, rank)), None)
            if found is not None:
                self._places.remove(rank)
        return None if self._places else found

    def _element(self, name: str, view: View, now: Content, then: Content, position: int) -> str:
        ours, theirs = self._now.text(now, position), self._then.text(then, position)
        name = f"element {index_of(view, position)} of {name}" if view.shape else name
        if ours == theirs:
            return f"{name} is {ours}, with other arguments or layouts than it had"
        return f"{name} is {ours}, and was {theirs}"

    def _first_cause(self, now: Content, then: Content, position: int) -> tuple[str, str] | None:
        """Follows calls of one function back to the earliest operand that differs."""
        found = None
        while (now, then) not in self._followed:  # Its cause is in an earlier difference.
            self._followed.add((now, then))
            one, other = (self._innermost(each, position) for each in (now, then))
            if not (isinstance(one, ResultTerm) and isinstance(other, ResultTerm)):
                break
            if one.call not in self._new.calls or other.call not in self._old.calls:
                break
            (step, ours), (was, theirs) = self._new.calls[one.call], self._old.calls[other.call]
            if step.function != was.function or len(ours) != len(theirs):
                break
            at = next((at for at, each in enumerate(ours) if each is not theirs[at]), None)
            if at is None or _type(step.operands[at]) != _type(was.operands[at]):
                break
            now, then, view = ours[at], theirs[at], step.operands[at]
            position = _positions(now, then, view)[0]
            found = (step.node, f"its operand {at}", view, now, then, position)
        return found and (found[0], self._element(*found[1:]))

    def _innermost(self, content: Content, position: int) -> Term:
        """What was converted, gathered or reduced to give this byte."""
        term = self._table.terms[content.through(run(1, 0, position))[0].source]
        while isinstance(term, CastTerm | GatherTerm | ShardTerm | ReduceTerm):
            inner = term.parts[0][0] if isinstance(term, ReduceTerm) else term.source
            term = self._table.terms[inner]
        return term


def _positions(now: Content, then: Content, view: View) -> list[int]:
    try:
        found = list(islice(now.differences(then), _TRIED))
    except TooIntricateError:
        found = []
    return sorted({position - position % view.itemsize for position in found}) or [0]


def _type(view: View) -> str:
    if not view.dtype:
        return "a value of no known layout"
    return f"{view.dtype}{list(view.shape)}" + (f" on {view.device}" if view.device else "")
