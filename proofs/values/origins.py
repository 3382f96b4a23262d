"""Where one element came from: in words, and as the elements of inputs that it depends on."""

from collections.abc import Mapping
from typing import NamedTuple

from schedproof.proofs.values.boxes import Box, run
from schedproof.proofs.values.contents import Content
from schedproof.proofs.values.evaluation import Evaluation, Members
from schedproof.proofs.values.terms import (
    CastTerm,
    FillTerm,
    GatherTerm,
    InitialTerm,
    ReduceTerm,
    ResultTerm,
    SealedTerm,
    ShardTerm,
    TermTable,
)
from schedproof.specs.text.prose import listed
from schedproof.specs.values.program import View

#: An element that has been through more steps than this is not traced.
_DEEPEST = 12


class Ancestry(NamedTuple):
    """For an element that was only moved, converted and reduced. It varies with each leaf."""

    #: Each is a rank, a storage and a byte. Uninitialised memory has the rank None.
    leaves: frozenset[tuple[int | None, str, int]]
    reductions: tuple[str, ...] = ()

    def differs_from(self, baseline: "Ancestry") -> bool:
        """Whether some data makes the two differ."""
        if any(rank is None for rank, _, _ in baseline.leaves):
            return False
        if self.leaves != baseline.leaves:
            return True
        kinds = {*self.reductions, *baseline.reductions}
        once = len(self.reductions) == len(baseline.reductions) == 1
        return once and len(self.leaves) > 1 and len(kinds & {"sum", "avg", "min", "max"}) == 2


class Origins:
    def __init__(self, table: TermTable, evaluation: Evaluation) -> None:
        self._table, self._evaluation = table, evaluation
        self._inputs: Mapping[str, View] = evaluation.program.inputs

    def text(self, content: Content, position: int) -> str:
        found = content.through(run(1, 0, position))[0]
        return self._text(found.source, found.offset, _DEEPEST)

    def _text(self, source: int, byte: int, depth: int) -> str:
        term = self._table.terms[source]
        if not depth:
            return "an earlier value"
        if isinstance(term, InitialTerm):
            name = term.storage.name
            if term.storage.kind == "new":
                return f"uninitialised memory of {name}"
            view = self._inputs.get(name)
            return _element(view, byte, name) if view else f"{name} at the start"
        if isinstance(term, FillTerm):
            return f"the constant {term.value}"
        if isinstance(term, ResultTerm):
            made = self._evaluation.calls.get(term.call)
            if made is None:
                return "a value whose elements are not followed"
            step = made[0]
            view = step.results[min(term.index, len(step.results) - 1)]
            name = f"{step.node} ({step.function.partition('(')[0]})"
            return f"element {index_of(view, byte)} of {name}" if view.shape else name
        if isinstance(term, SealedTerm):
            found = term.content.through(run(1, 0, byte))[0]
            return self._text(found.source, found.offset, depth - 1)
        if isinstance(term, CastTerm):
            inner = self._text(term.source, byte // term.new[1] * term.old[1], depth - 1)
            return f"{inner}, as {term.new[0]}"
        if isinstance(term, GatherTerm):
            member, byte = divmod(byte, term.pitch)
            inner = self._text(term.source, byte, depth - 1)
            return f"{inner}, from member {member} of group {term.group}"
        if isinstance(term, ShardTerm):
            inner = self._text(term.source, byte, depth - 1)
            return f"{inner} (on member 0, and {term.stride:,} bytes on for each later one)"
        parts = [self._text(each, byte + shift, depth - 1) for each, shift in term.parts[:3]]
        what = listed(parts, total=len(term.parts), most=3)
        return f"the {term.reduction} over group {term.group} of {what}"

    def ancestry(
        self, content: Content, position: int, view: View, rank: int, members: Members
    ) -> Ancestry | None:
        """Of the element at `position` of `view`, as `rank` holds it."""
        return self._whole(content, position, view[1:3], rank, members, _DEEPEST)

    def _whole(
        self,
        content: Content,
        byte: int,
        kind: tuple[str, int],
        rank: int,
        members: Members,
        depth: int,
    ) -> Ancestry | None:
        element = run(kind[1], 0, byte)
        found: list[Box] = content.through(element)
        if len(found) > 1 or found[0].axes != element.axes:
            return None
        return self._ancestry(found[0].source, found[0].offset, kind, rank, members, depth)

    def _ancestry(
        self, source: int, byte: int, kind: tuple[str, int], rank: int, members: Members, depth: int
    ) -> Ancestry | None:
        """`kind` is the type that the bytes are taken to have. No other type is seen through."""
        term = self._table.terms[source]
        if not depth or byte % kind[1] or isinstance(term, ResultTerm):
            return None
        if isinstance(term, InitialTerm):
            name, _, role = term.storage
            if role == "new":
                return Ancestry(frozenset({(None, name, byte)}))
            free = role == "input" and self._inputs[name].dtype == kind[0]
            return Ancestry(frozenset({(rank, name, byte)})) if free else None
        if isinstance(term, FillTerm):
            return Ancestry(frozenset())
        if isinstance(term, SealedTerm):
            return self._whole(term.content, byte, kind, rank, members, depth - 1)
        if isinstance(term, CastTerm):
            if term.new != kind or not _is_real(kind):
                return None
            at = byte // kind[1] * term.old[1]
            return self._ancestry(term.source, at, term.old, rank, members, depth - 1)
        group = members[rank][term.group]
        if isinstance(term, ReduceTerm):
            if term.dtype != kind[0] or not _is_real(kind):
                return None
            parts = term.parts * len(group) if len(term.parts) == 1 else term.parts
            places = [
                (part, byte + shift, m) for (part, shift), m in zip(parts, group, strict=True)
            ]
        elif isinstance(term, ShardTerm):
            places = [(term.source, byte + group.index(rank) * term.stride, rank)]
        else:
            member, byte = divmod(byte, term.pitch)
            if member >= len(group):
                return None
            places = [(term.source, byte, group[member])]
        found = []
        for part, at, holder in places:
            # A constant may decide a reduction, as a zero does a product.
            inner = self._ancestry(part, at, kind, holder, members, depth - 1)
            if inner is None or (places[1:] and not inner.leaves):
                return None
            found.append(inner)
        leaves = frozenset().union(*(each.leaves for each in found))
        if len(leaves) < sum(len(each.leaves) for each in found):
            return None
        own = (term.reduction,) if isinstance(term, ReduceTerm) else ()
        return Ancestry(leaves, (*own, *max(each.reductions for each in found)))


def _is_real(kind: tuple[str, int]) -> bool:
    """Narrower types can hide a difference, as a sum of bools is their maximum."""
    return "float" in kind[0] or kind[0] in ("int32", "int64")


def index_of(view: View, position: int) -> list[int]:
    """Of the element that holds this byte, in row-major order."""
    index, rest = [], position // view.itemsize
    for length in reversed(view.shape):
        rest, own = divmod(rest, max(length, 1))
        index.append(own)
    return index[::-1]


def _element(view: View, byte: int, name: str) -> str:
    start = view.offset * view.itemsize
    if not view.shape:
        return name
    if view.is_contiguous() and start <= byte < view.end:
        return f"element {index_of(view, byte - start)} of {name}"
    return f"byte {byte:,} of the storage of {name}"
