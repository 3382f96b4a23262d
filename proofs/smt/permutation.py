"""Proves that an index function permutes range(size), for every size at once.

A map from a finite set into itself that takes no value twice is a permutation. Z3 proves both
halves about the traced function, and that it never divides by zero; the counting step that joins
them lies outside the solver. The claim is about Python's unbounded integers.

Small cases are first tried on plain ints. That finds most counterexamples, in order of size, and
it holds the traced formula against the real function.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.index_map import IndexMap, small_parameters
from schedproof.proofs.smt.obligations import Obligation, satisfy
from schedproof.proofs.smt.symbolic import Bool, Int, all_of, any_of, as_int, below, variables
from schedproof.proofs.smt.terms import evaluate
from schedproof.proofs.smt.tracing import Traced
from schedproof.specs.advice import PROVE_PERMUTATION, advised
from schedproof.specs.errors import CheckerError, InputError
from schedproof.specs.report import Claim, Finding, Report, Verdict

_EFFORT = 60
_SMALL_CALLS = 20_000
_SMALL_CASES_COMPARED = 40


def permutation_obligations(
    at: Callable[[Int], Traced], size: Int, given: Sequence[Bool]
) -> list[Obligation]:
    """What makes `at` a permutation of range(size). The positions are the variables i and j."""
    i, j = variables("i j")
    first, second = at(i), at(j)
    one = [*given, below(i, size)]
    # An obligation may assume those before it, which saves the solver from finding them again.
    fine = [below(as_int(traced.value), size) & traced.defined for traced in (first, second)]
    return [
        Obligation("defined", "no position makes it divide by zero", one, first.defined),
        Obligation(
            "in-range",
            "each position maps into the range",
            [*one, first.defined],
            below(as_int(first.value), size),
        ),
        Obligation(
            "injective",
            "no two positions map to the same one",
            [*one, below(j, size), *fine],
            (i >= j) | (as_int(first.value) != second.value),
        ),
    ]


def prove_permutation(
    function: Callable[..., Any],
    *,
    size: Callable[..., Any] | int,
    given: Callable[..., Any] | None = None,
    timeout: float | None = None,
) -> Report:
    """Proves that `function(position, *parameters)` permutes `range(size(*parameters))`.

    The proof covers all integer parameters at which every condition of `given(*parameters)` holds.
    If it fails, the finding has the parameters with the smallest sum of absolute values. The
    verdict is unknown after about a minute's work for Z3, or after `timeout` seconds if that is
    given. Raises `InputError` for a function that symbolic integers cannot follow, such as one that
    branches on an argument.
    """
    budget = Budget(_EFFORT, Settings(timeout=timeout).timeout)
    try:
        return _Proof(IndexMap(function, size, given), budget).report()
    except RecursionError:
        raise InputError("function: its expression is nested too deeply to follow") from None


class _Proof:
    def __init__(self, index_map: IndexMap, budget: Budget) -> None:
        self._map, self._budget = index_map, budget
        self._given, size = index_map.traced_given(), index_map.traced_size()
        self._size = as_int(size.value)
        self._obligations = [
            Obligation("sized", "its size never divides by zero", self._given, size.defined),
            *permutation_obligations(index_map.traced_at, self._size, self._given),
        ]
        #: No counterexample has a smaller sum of absolute values than this.
        self._floor = 0
        self._has_positions = False

    def report(self) -> Report:
        if finding := self._try_small_cases():
            return self._refuted(finding, "enumeration")
        reason = ""
        for obligation in self._obligations:
            # An obligation that Z3 cannot settle leaves enough to refute a later one.
            is_last = obligation is self._obligations[-1]
            answer = satisfy(obligation.failure(), self._budget if is_last else self._budget.half())
            if answer.status == "sat":
                return self._refuted(self._shrink(answer.values), "z3")
            if answer.status == "unknown" and not reason:
                reason = f"Z3 could not tell whether {obligation.sentence} ({answer.reason})"
        if reason := reason or self._vacuity():
            return self._report(Claim(claim="permutation", verdict=Verdict.UNKNOWN, reason=reason))
        names = ", ".join(self._map.names)
        covered = (
            f"every position, for all {names} that `given` allows" if names else "each position"
        )
        report = self._report(
            Claim(claim="permutation", verdict=Verdict.PROVED, engines=["z3"], covered=covered)
        )
        return replace(report, assumptions=["integers do not overflow"])

    def _try_small_cases(self) -> Finding | None:
        calls, compared, complete = _SMALL_CALLS, 0, True
        value = as_int(self._map.traced_at(*variables("i")).value)
        for parameters in small_parameters(len(self._map.names)):
            if complete:
                self._floor = _norm(parameters)
            calls -= 1
            if calls <= 0 or self._budget.ended:
                break
            if not self._map.allows(parameters):
                continue
            size = self._map.size(parameters) or 0
            tried = range(min(size, calls))
            if finding := self._map.fault(parameters, tried):
                return finding if complete else self._shrink(self._map.values(parameters), finding)
            calls -= len(tried)
            complete &= len(tried) >= size
            self._has_positions |= size > 0
            if tried and compared < _SMALL_CASES_COMPARED:
                compared += 1
                values = self._map.values(parameters) | {"i": tried[-1]}
                real = size, self._map.at(tried[-1], parameters)
                if (evaluate(self._size, values), evaluate(value, values)) != real:
                    raise InputError("function: it gives other results on ints than on symbols")
        return None

    def _shrink(self, values: dict[str, int], finding: Finding | None = None) -> Finding:
        """Halves the gap between the floor and the smallest counterexample found so far."""
        finding = finding or self._replay(values)
        norm = as_int(sum(abs(parameter) for parameter in self._map.symbols))
        fails = any_of(all_of(o.failure()) for o in self._obligations)
        while self._floor < (best := _norm(list(finding.counterexample.values()))):
            bound = (self._floor + best - 1) // 2
            answer = satisfy([fails, norm <= bound], self._budget)
            if answer.status == "unknown":
                return replace(finding, hint="Z3 could not rule out a smaller counterexample")
            if answer.status == "sat":
                finding = self._replay(answer.values)
            else:
                self._floor = bound + 1
        return finding

    def _replay(self, values: dict[str, int]) -> Finding:
        parameters = self._map.parameters(values)
        positions = sorted({values.get("i", 0), values.get("j", 0)})
        finding = self._map.allows(parameters) and self._map.fault(parameters, positions)
        if not finding:
            raise CheckerError(f"the counterexample {parameters} does not fail on plain ints")
        return finding

    def _vacuity(self) -> str:
        if self._has_positions:
            return ""
        answer = satisfy([*self._given, self._size > 0], self._budget)
        return {
            "sat": "",
            "unsat": "`given` allows no size above 0, so there is nothing to prove",
            "unknown": f"Z3 could not tell whether `given` can hold ({answer.reason})",
        }[answer.status]

    def _refuted(self, finding: Finding, engine: str) -> Report:
        covered = "one counterexample, replayed on plain ints"
        claim = Claim(
            claim="permutation", verdict=Verdict.REFUTED, engines=[engine], covered=covered
        )
        return replace(self._report(claim), findings=[finding])

    def _report(self, claim: Claim) -> Report:
        report = Report(source=self._map.name, claims=[claim])
        return advised(report, PROVE_PERMUTATION, "see that `given` and `size` allow some position")


def _norm(parameters: Sequence[int]) -> int:
    return sum(map(abs, parameters))
