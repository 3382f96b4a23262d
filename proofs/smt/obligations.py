"""Obligations: statements about all integers, each with one plain sentence.

An obligation is proved when Z3 finds that its hypotheses can hold, and that they cannot hold
without its goal. It is refuted only by values that fail it when worked out in Python.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from schedproof.proofs.smt.budget import OUT_OF_STEPS, OUT_OF_TIME, Budget
from schedproof.proofs.smt.smtlib import Encoding, Script, script
from schedproof.proofs.smt.solver import Answer, Logic, solve
from schedproof.proofs.smt.symbolic import Bool, all_of, negation, of
from schedproof.proofs.smt.terms import atoms, evaluate
from schedproof.specs.errors import CheckerError
from schedproof.specs.report import Verdict

_FIRST_EFFORT = 1.5
_GUESSES = 3000
_SMALL_VALUES = (0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 8)


@dataclass(frozen=True, eq=False)
class Obligation:
    name: str
    sentence: str
    given: Sequence[Bool]
    goal: Bool

    def failure(self) -> list[Bool]:
        """The formulas that a counterexample satisfies."""
        return [*self.given, negation(self.goal)]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    #: If refuted, the value of each variable.
    values: dict[str, int] = field(default_factory=dict)
    #: If unknown, why.
    reason: str = ""


def discharge(obligation: Obligation, budget: Budget, *, seed: int = 0) -> Outcome:
    failure = _search(obligation.failure(), budget, seed)
    if failure.status == "sat":
        return Outcome(Verdict.REFUTED, failure.values)
    if failure.status == "unknown":
        return Outcome(Verdict.UNKNOWN, reason=f"Z3 gave no answer ({failure.reason})")
    example = _search(obligation.given, budget, seed)
    if example.status == "sat":
        return Outcome(Verdict.PROVED)
    if example.status == "unsat":
        return Outcome(Verdict.UNKNOWN, reason="its hypotheses never hold, so it says nothing")
    reason = f"Z3 could not tell whether its hypotheses can hold ({example.reason})"
    return Outcome(Verdict.UNKNOWN, reason=reason)


def _search(formulas: Sequence[Bool], budget: Budget, seed: int) -> Answer:
    """`satisfy`, with guesses: among products, Z3 can miss a model with tiny values."""
    answer = satisfy(formulas, budget.part(_FIRST_EFFORT), seed=seed, encodings=["linear"])
    if answer.status != "unknown":
        return answer
    names = [atom for atom in atoms(formulas) if atom.kind == "variable"]
    chance = random.Random(seed)
    for _ in range(_GUESSES):
        if budget.ended:
            break
        values: dict[str, int] = {name: chance.choice(_SMALL_VALUES) for name in names}
        if all(evaluate(formula, values) for formula in formulas):
            pinned = [*formulas, *(of(name) == values[name] for name in names)]
            answer = satisfy(pinned, budget, encodings=["native"])
            if answer.status == "unsat":
                raise CheckerError(f"Z3 rejects the values {values}, which satisfy its question")
            return answer
    return satisfy(formulas, budget, seed=seed)


def satisfy(
    formulas: Sequence[Bool],
    budget: Budget,
    *,
    seed: int = 0,
    encodings: Sequence[Encoding] = ("linear", "wide", "native"),
) -> Answer:
    """Values of the variables that make all `formulas` true, if there are any.

    No encoding answers everything, and one that is lost stays lost for long. So they take turns,
    with more effort and another seed in each round.
    """
    scripts: dict[Encoding, Script] = {}
    waiting = list(encodings)
    turn, reason = _FIRST_EFFORT, "no encoding decides it"
    while waiting:
        for encoding in list(waiting):
            if budget.ended:
                return Answer("unknown", reason=budget.ended)
            if encoding not in scripts:
                scripts[encoding] = script(formulas, encoding)
            text, symbols = scripts[encoding].text, scripts[encoding].symbols
            logic: Logic = "nonlinear" if encoding == "native" else "linear"
            wanted = list(symbols.values())
            answer = solve(text, budget.part(turn), values=wanted, seed=seed, logic=logic)
            if answer.status == "unsat":
                return answer
            if answer.status == "sat":
                values = {name: answer.values[symbol] for name, symbol in symbols.items()}
                if evaluate(all_of(formulas), values):
                    return Answer("sat", values)
                if encoding == "native":
                    raise CheckerError(f"Z3's values {values} do not satisfy its question")
            if answer.reason not in (OUT_OF_STEPS, OUT_OF_TIME):
                waiting.remove(encoding)
                reason = answer.reason or reason
        turn, seed = turn * 3, seed + 1
    return Answer("unknown", reason=reason)
