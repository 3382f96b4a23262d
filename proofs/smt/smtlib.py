"""Writes symbolic formulas as standard SMT-LIB, under names that we make up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from schedproof.proofs.smt.linearise import linearised
from schedproof.proofs.smt.symbolic import Atom, Bool, Int, Monomial
from schedproof.proofs.smt.terms import atoms

#: `native` is exact. The other two are linear, and only their `unsat` says anything.
Encoding = Literal["linear", "wide", "native"]


@dataclass(frozen=True)
class Script:
    #: Declarations and assertions, without `set-logic` or `check-sat`.
    text: str
    #: Each variable's symbol in `text`.
    symbols: dict[str, str]


def script(formulas: Sequence[Bool], encoding: Encoding) -> Script:
    native = encoding == "native"
    facts = formulas if native else linearised(formulas, wide=encoding == "wide")
    writer = _Writer(native)
    for atom in atoms(facts):
        writer.introduce(atom)
    assertions = [f"(assert {writer.term(fact)})" for fact in facts]
    symbols = {str(a): writer.names[a,] for a in atoms(formulas) if a.kind == "variable"}
    return Script("\n".join(writer.declarations + assertions), symbols)


class _Writer:
    def __init__(self, native: bool) -> None:
        self._native = native
        self.names: dict[Monomial, str] = {}
        self.declarations: list[str] = []

    def introduce(self, atom: Atom) -> None:
        name = self._declare((atom,), atom.kind[0])
        if self._native and atom.kind != "variable":
            self.declarations.append(f"(assert (= {name} {self._meaning(atom)}))")

    def term(self, term: Int | Bool) -> str:
        if isinstance(term, Int):
            return _applied("+", [self._multiple(*item) for item in term.terms.items()], "0")
        parts = [self.term(part) for part in term.parts]
        if term.kind in ("and", "or"):
            return _applied(term.kind, parts, "true" if term.kind == "and" else "false")
        return f"(not {parts[0]})" if term.kind == "not" else f"({term.kind} {parts[0]} 0)"

    def _meaning(self, atom: Atom) -> str:
        parts = [self.term(part) for part in atom.parts]
        if atom.kind == "choice":
            return _applied("ite", parts, "")
        a, b = parts
        # SMT-LIB rounds down only for a positive divisor, so a negative one has both signs turned.
        if atom.kind == "quotient":
            positive, negative, zero = f"(div {a} {b})", f"(div (- {a}) (- {b}))", "0"
        else:
            positive, negative, zero = f"(mod {a} {b})", f"(- (mod (- {a}) (- {b})))", a
        return f"(ite (> {b} 0) {positive} (ite (< {b} 0) {negative} {zero}))"

    def _multiple(self, monomial: Monomial, factor: int) -> str:
        if self._native or not monomial:
            parts = [self.names[atom,] for atom in monomial]
        else:
            parts = [self.names.get(monomial) or self._declare(monomial, "p")]
        if factor != 1:
            parts.insert(0, str(factor) if factor > 0 else f"(- {-factor})")
        return _applied("*", parts, "1")

    def _declare(self, monomial: Monomial, prefix: str) -> str:
        name = self.names[monomial] = f"{prefix}{len(self.names)}"
        self.declarations.append(f"(declare-const {name} Int)")
        return name


def _applied(operator: str, parts: Sequence[str], empty: str) -> str:
    """The standard wants at least two operands."""
    return f"({operator} {' '.join(parts)})" if len(parts) > 1 else parts[0] if parts else empty
