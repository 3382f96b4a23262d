"""Walks over symbolic terms: what is in them, and what they come to at given values."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod

from schedproof.proofs.smt.symbolic import Atom, Bool, Int


def polynomials(terms: Iterable[Int | Bool]) -> Iterator[Int]:
    """The polynomials in `terms`, without looking inside atoms."""
    for term in terms:
        if isinstance(term, Int):
            yield term
        else:
            yield from polynomials(term.parts)


def atoms(terms: Iterable[Int | Bool]) -> list[Atom]:
    """Every atom in `terms`, each after those that define it."""
    found: dict[Atom, None] = {}

    def visit(terms: Iterable[Int | Bool]) -> None:
        for polynomial in polynomials(terms):
            for monomial in polynomial.terms:
                for atom in monomial:
                    if atom not in found:
                        visit(atom.parts)
                        found[atom] = None

    visit(terms)
    return list(found)


def evaluate(term: Int | Bool, values: Mapping[str, int]) -> int:
    """The value of `term` when its variables have `values`. True is 1."""
    known = dict(values)
    for atom in atoms([term]):
        parts = [_value(part, known) for part in atom.parts]
        if atom.kind == "choice":
            known[atom] = parts[1] if parts[0] else parts[2]
        elif atom.kind != "variable":
            quotient, remainder = divmod(parts[0], parts[1]) if parts[1] else (0, parts[0])
            known[atom] = quotient if atom.kind == "quotient" else remainder
    return _value(term, known)


def _value(term: Int | Bool, known: Mapping[str, int]) -> int:
    if isinstance(term, Int):
        return sum(k * prod(known[atom] for atom in monomial) for monomial, k in term.terms.items())
    parts = [_value(part, known) for part in term.parts]
    match term.kind:
        case ">=":
            return parts[0] >= 0
        case "=" | "not":
            return parts[0] == 0
        case "and":
            return all(parts)
        case "or":
            return any(parts)
