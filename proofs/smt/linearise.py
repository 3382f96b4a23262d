"""Trades nonlinear integer arithmetic, which is undecidable, for linear arithmetic, which is not.

Each atom is pinned by its definition, and the script then treats each product of atoms as an
unknown of its own. That forgets how multiplication behaves, so lemmas say some of it again.

Claim: every model of the formulas extends to a model of the result, so `unsat` carries back. `sat`
does not. The claim rests on `_definition` and `_product_lemma` alone, which are true of all
integers. The rest of this file only chooses which products to state the lemma for.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, islice

from schedproof.proofs.smt.symbolic import Atom, Bool, Int, all_of, as_int, implies, negation, of
from schedproof.proofs.smt.terms import atoms, polynomials

_MOST_PRODUCTS = 3000
_MOST_TERMS = 64

_Product = tuple[Int, Int]


def linearised(formulas: Sequence[Bool], *, wide: bool = False) -> list[Bool]:
    """`formulas` with definitions and lemmas. `wide` adds lemmas on products that do not occur."""
    defined = [atom for atom in atoms(formulas) if atom.kind != "variable"]
    facts = [*formulas, *{f.key(): f for f in map(_definition, defined)}.values()]
    divisions = [_division(atom) for atom in atoms(facts) if atom.kind == "quotient"]
    products = _distinct(_occurring(facts, divisions))
    if wide:
        shifted = [(a, b - 1) for a, b in products]
        more = chain(_bounding(facts, divisions), _scaled(facts), _nested(facts))
        products = _distinct(chain(products, shifted, more))
    products = _distinct([*products, *_chosen(products)])
    return facts + [_product_lemma(*product) for product in products]


def _definition(atom: Atom) -> Bool:
    if atom.kind == "choice":
        condition, chosen, otherwise = atom.parts
        if_so = implies(condition, of(atom) == chosen)
        return if_so & implies(negation(condition), of(atom) == otherwise)
    dividend, divisor = atom.parts
    quotient, remainder = divmod(dividend, divisor)
    return all_of(
        [
            dividend == quotient * divisor + remainder,
            implies(divisor > 0, (remainder >= 0) & (remainder < divisor)),
            implies(divisor < 0, (remainder <= 0) & (remainder > divisor)),
            implies(divisor == 0, quotient == 0),
        ]
    )


def _product_lemma(a: Int, b: Int) -> Bool:
    """A multiple of b is 0, or at least one whole b away from 0."""
    product = a * b
    more, less, up, down = a > 0, a < 0, b >= 0, b <= 0
    return all_of(
        [
            implies((a == 0) | (b == 0), product == 0),
            implies(more & up, product >= b),
            implies(less & up, product <= -b),
            implies(more & down, product <= b),
            implies(less & down, product >= -b),
        ]
    )


def _division(quotient: Atom) -> _Product:
    return of(quotient), quotient.parts[1]


def _occurring(facts: Sequence[Int | Bool], divisions: Sequence[_Product]) -> Iterator[_Product]:
    """Compares any two multiples of one thing: a*m - c*m is (a - c)*m."""
    for factor, cofactors in _cofactors(facts).items():
        for a, c in combinations([as_int(0), *cofactors], 2):
            yield a - c, of(factor)
        for a in cofactors:
            yield a - 1, of(factor)
    for quotient, divisor in divisions:
        yield quotient, divisor
        yield quotient - 1, divisor
        yield quotient + 1, divisor
    for (q, d), (p, e) in combinations(divisions, 2):
        if (d - e).constant() == 0:
            yield q - p, d
            yield q - p - 1, d
            yield q - p + 1, d


def _bounding(facts: Sequence[Bool], divisions: Sequence[_Product]) -> Iterator[_Product]:
    """Compares each quotient with whatever might bound it, and with the other quotients."""
    sizes = [of(atom) for atom in atoms(facts) if atom.kind == "variable"]
    for quotient, divisor in divisions:
        for size in sizes:
            yield quotient - size, divisor
    for (q, d), (p, e) in combinations(divisions, 2):
        yield q - p, d
        yield q - p, e
        yield d - e, p
        yield d - e, q


def _scaled(facts: Sequence[Bool]) -> Iterator[_Product]:
    """Where a multiple of a dividend occurs, multiplies the division's definition alike."""
    cofactors = _cofactors(facts)
    for dividend, divisor in (atom.parts for atom in atoms(facts) if atom.kind == "quotient"):
        quotient, remainder = divmod(dividend, divisor)
        for atom in atoms([dividend]):
            for scale in (c for c in cofactors.get(atom, []) if len(c.terms) == 1):
                yield dividend - quotient * divisor - remainder, scale
                yield remainder, scale
                yield remainder - divisor, scale


def _nested(facts: Sequence[Bool]) -> Iterator[_Product]:
    """Looks inside a multiplier that is itself a sum of products, as in (x*b + y)*a."""
    return _occurring([c for cs in _cofactors(facts).values() for c in cs if len(c.terms) > 1], [])


def _chosen(products: Sequence[_Product]) -> Iterator[_Product]:
    """A multiple of a choice is that multiple of one of its two values."""
    for monomial in dict.fromkeys(m for a, b in products for m in (a * b).terms):
        for place, atom in enumerate(monomial):
            if atom.kind == "choice":
                for value in atom.parts[1:]:
                    yield of(atom) - value, of(*monomial[:place], *monomial[place + 1 :])


def _cofactors(facts: Sequence[Int | Bool]) -> dict[Atom, list[Int]]:
    """For each atom, what it is multiplied by: in one monomial, and in one whole polynomial."""
    found: dict[Atom, dict[object, Int]] = defaultdict(dict)
    for polynomial in polynomials(facts):
        whole: dict[Atom, Int] = defaultdict(lambda: as_int(0))
        for monomial, factor in polynomial.terms.items():
            for atom in dict.fromkeys(monomial):
                rest = list(monomial)
                rest.remove(atom)
                whole[atom] += of(*rest) * factor
                if rest:
                    found[atom].setdefault(of(*rest).key(), of(*rest))
        for atom, cofactor in whole.items():
            if cofactor.constant() is None:
                found[atom].setdefault(_upright(cofactor).key(), _upright(cofactor))
    return {atom: list(cofactors.values()) for atom, cofactors in found.items()}


def _upright(polynomial: Int) -> Int:
    """Whichever of p and -p has a positive leading term."""
    terms = polynomial.terms
    return -polynomial if terms and terms[max(terms, key=lambda m: (len(m), m))] < 0 else polynomial


def _distinct(products: Iterable[_Product]) -> list[_Product]:
    nonlinear = (p for p in products if p[0].constant() is None and p[1].constant() is None)
    short = ((a, b) for a, b in nonlinear if len(a.terms) * len(b.terms) <= _MOST_TERMS)
    kept = islice(short, _MOST_PRODUCTS)
    return list({(_upright(a).key(), _upright(b).key()): (a, b) for a, b in kept}.values())
