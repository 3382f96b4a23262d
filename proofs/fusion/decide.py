"""Decides one requirement on a kernel, for all launches."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import lcm

from schedproof.proofs.fusion.facts import Facts
from schedproof.proofs.smt import symbolic as sym
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Outcome, satisfy
from schedproof.proofs.smt.solver import Answer
from schedproof.specs.errors import CheckerError
from schedproof.specs.fusion.expr import (
    OPERATORS,
    TRUE,
    ZERO,
    Expr,
    all_of,
    conjuncts,
    const,
    evaluate,
    substitute,
    var,
)
from schedproof.specs.report import Verdict

_EFFORT, _QUICK_EFFORT = 20, 1
_SMALL_SIZES = (5, 40, 300, 5000)


@dataclass(frozen=True, eq=False)
class Requirement:
    """Wherever `given` holds, `goal` does. All variables are at least 0."""

    code: str
    sentence: str
    given: tuple[Expr, ...]
    goal: Expr
    #: If any: the goal is only that some values of these variables will do, and here are guesses.
    witnesses: tuple[Mapping[str, Expr], ...] = ()
    #: An easier requirement that implies this one.
    shortcut: "Requirement | None" = None


class Decider:
    def __init__(self, launch: Sequence[Expr], timeout: float | None) -> None:
        self._launch = [part for each in launch for part in conjuncts(each)]
        self._timeout = timeout
        self._proved: dict[tuple[frozenset[Expr], Expr], bool] = {}
        self._outcomes: dict[object, Outcome] = {}
        self._terms: dict[Expr, sym.Int] = {}
        #: A parameter that must be a multiple of k is written k * n, so that vectors divide out.
        self._units: dict[str, int] = {}
        multiples = [found for fact in self._launch if (found := _multiple(fact))]
        for whole, unit in multiples:
            if whole.op == "var":
                self._units[whole.args[0]] = lcm(self._units.get(whole.args[0], 1), unit)
        self._multiples = [(self._term(whole), unit) for whole, unit in multiples]

    def example(self) -> Answer:
        """A launch that passes the checks."""
        return self._small([], [], self._new_budget())

    def decide(self, requirement: Requirement) -> Outcome:
        key = (
            requirement.given,
            requirement.goal,
            *(tuple(w.items()) for w in requirement.witnesses),
        )
        if key not in self._outcomes:
            self._outcomes[key] = self._decide(requirement, self._new_budget())
        return self._outcomes[key]

    def _new_budget(self) -> Budget:
        return Budget(_EFFORT, self._timeout)

    def _decide(self, requirement: Requirement, budget: Budget) -> Outcome:
        guesses = [substitute(requirement.goal, each) for each in requirement.witnesses]
        goals = guesses or [requirement.goal]
        forms = [(requirement.given, goal) for goal in dict.fromkeys(goals)]
        if requirement.shortcut:
            forms.insert(0, (requirement.shortcut.given, requirement.shortcut.goal))
        if any(self._proves(*form) for form in forms):
            return Outcome(Verdict.PROVED)
        # Values at which every guess fails are the likeliest to have no witness at all.
        answer = self._small(requirement.given, goals, budget)
        if answer.status == "unsat":
            return Outcome(Verdict.PROVED)
        if answer.status == "sat":
            if not requirement.witnesses or self._no_witness(requirement, answer.values, budget):
                return Outcome(Verdict.REFUTED, answer.values)
            return Outcome(Verdict.UNKNOWN, reason="no witness was found that works at all sizes")
        return Outcome(Verdict.UNKNOWN, reason=f"Z3 gave no answer ({answer.reason})")

    def _proves(self, given: Sequence[Expr], goal: Expr) -> bool:
        if goal is TRUE:
            return True
        facts = Facts([*self._launch, *given])
        for part in conjuncts(facts.simplified(goal)):
            if part.op == "==" and not (self._term(part.args[0] - part.args[1])).terms:
                continue
            if (claimed := _multiple(part)) and self._divides_each_term(*claimed):
                continue
            known = _relevant(facts.known, part)
            key = (frozenset(known), part)
            if key not in self._proved:
                formulas = [*self._formulas(known, [part]), sym.negation(self._formula(part))]
                quick = self._new_budget().part(_QUICK_EFFORT)
                answer = satisfy(formulas, quick, encodings=["linear", "wide"])
                self._proved[key] = answer.status == "unsat"
            if not self._proved[key]:
                return False
        return True

    def _divides_each_term(self, whole: Expr, unit: int) -> bool:
        """Z3 does not see that a multiple of a product that `unit` divides is one too."""
        known: list[tuple[tuple[sym.Atom, ...], int]] = [((), unit)]
        for term, divisor in self._multiples:
            if len(term.terms) == 1 and divisor % unit == 0:
                known += term.terms.items()
        return all(
            any(factor % k == 0 and Counter(part) <= Counter(monomial) for part, k in known)
            for monomial, factor in self._term(whole).terms.items()
        )

    def _small(self, given: Sequence[Expr], goals: Sequence[Expr], budget: Budget) -> Answer:
        """Values at which `given` holds and each goal fails, with sizes small enough to run."""
        facts = [*self._launch, *given]
        names = sorted({name for each in (*facts, *goals) for name in each.variables})
        formulas = self._formulas(facts, goals)
        formulas += [sym.negation(self._formula(goal)) for goal in goals]
        for limit in _SMALL_SIZES:
            small = [self._term(var(name)) <= limit for name in names if "_size" in name]
            answer = satisfy([*formulas, *small], budget.part(_QUICK_EFFORT), encodings=["native"])
            if answer.status == "sat":
                break
        else:
            answer = satisfy(formulas, budget)
        if answer.status != "sat":
            return answer
        values = {name: answer.values[name] * self._units.get(name, 1) for name in names}
        if not evaluate(all_of(facts), values) or any(evaluate(goal, values) for goal in goals):
            raise CheckerError(f"the values {values} are not the example that Z3 was asked for")
        return Answer("sat", values)

    def _no_witness(self, requirement: Requirement, values: dict[str, int], budget: Budget) -> bool:
        free = requirement.witnesses[0].keys()
        pinned = {name: const(values.get(name, 0)) for name in requirement.goal.variables - free}
        formulas = self._formulas([substitute(requirement.goal, pinned)], [])
        return satisfy(formulas, budget).status == "unsat"

    def _formulas(self, facts: Sequence[Expr], others: Iterable[Expr]) -> list[sym.Bool]:
        names = sorted({name for each in (*facts, *others) for name in each.variables})
        return [*(self._term(var(name)) >= 0 for name in names), *map(self._formula, facts)]

    def _formula(self, expr: Expr) -> sym.Bool:
        if expr.op == "&":
            return sym.all_of(map(self._formula, expr.args))
        if expr.op in ("<", "=="):
            return sym.as_bool(OPERATORS[expr.op](*map(self._term, expr.args)))
        return self._term(expr) != 0

    def _term(self, expr: Expr) -> sym.Int:
        if expr not in self._terms:
            if expr.op == "const":
                term = sym.as_int(expr.value)
            elif expr.op == "var":
                term = sym.of(sym.Atom("variable", name=expr.args[0]))
                term *= self._units.get(expr.args[0], 1)
            elif expr.op in ("<", "==", "&"):
                term = sym.as_int(self._formula(expr))
            else:
                a, b = map(self._term, expr.args)
                if expr.op in ("//", "%"):
                    term = _quotient(a, b) if expr.op == "//" else a - b * _quotient(a, b)
                else:
                    term = OPERATORS[expr.op](a, b)
            self._terms[expr] = term
        return self._terms[expr]


def _multiple(fact: Expr) -> tuple[Expr, int] | None:
    """(x, k), if it says x % k == 0 for a positive constant k."""
    if fact.op == "==" and fact.args[1] is ZERO and fact.args[0].op == "%":
        whole, unit = fact.args[0].args
        return (whole, unit.value) if (unit.value or 0) > 0 else None
    return None


def _quotient(a: sym.Int, b: sym.Int) -> sym.Int:
    """a // b for a positive b, with whole multiples of a constant taken out."""
    divisor = b.constant()
    if divisor is None and len(b.terms) == 1:
        ((monomial, factor),) = b.terms.items()
        if factor > 1:
            return _quotient(a, sym.as_int(factor)) // sym.of(*monomial)
    if divisor is None or divisor < 1:
        return a // b
    whole = sym.Int({m: k // divisor for m, k in a.terms.items() if k % divisor == 0})
    rest = a - whole * divisor
    number = rest.constant()
    return whole + (rest // divisor if number is None else number // divisor)


def _relevant(facts: Sequence[Expr], goal: Expr) -> list[Expr]:
    """Leaves out each fact that only bounds a variable which nothing else mentions."""
    facts = [fact for fact in dict.fromkeys(facts) if fact is not TRUE]
    bounds = {fact for fact in facts if fact.op == "<" and fact.args[0].op == "var"}
    used = goal.variables.union(*(fact.variables for fact in facts if fact not in bounds))
    return [fact for fact in facts if fact not in bounds or fact.args[0].args[0] in used]
