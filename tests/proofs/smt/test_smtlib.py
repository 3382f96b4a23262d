import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.linearise import linearised
from schedproof.proofs.smt.smtlib import script
from schedproof.proofs.smt.solver import solve
from schedproof.proofs.smt.symbolic import all_of, as_int, variables
from schedproof.proofs.smt.terms import evaluate
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.errors import InputError
from tests.support.expressions import expressions, function_of

x, y, z = variables("x y z")
points = st.fixed_dictionaries({name: st.integers(-9, 9) for name in "xyz"})


def traced(source):
    try:
        return trace(function_of("xyz", source), x, y, z)
    except InputError:  # constants alone divide by zero
        assume(False)


def pinned(point):
    return [x == point["x"], y == point["y"], z == point["z"]]


@settings(max_examples=300)
@given(expressions("xyz"), points)
def test_a_term_has_pythons_value(source, point):
    term = traced(source)
    try:
        expected = function_of("xyz", source)(**point)
    except ZeroDivisionError:
        assert not evaluate(term.defined, point)
    else:
        assert evaluate(term.defined, point)
        assert evaluate(as_int(term.value), point) == expected


@given(expressions("xyz"), points)
def test_the_native_encoding_allows_only_that_value(source, point):
    term = as_int(traced(source).value)
    value = evaluate(term, point)
    for formula, status in [(term == value, "sat"), (term != value, "unsat")]:
        assert solve(script([*pinned(point), formula], "native").text, Budget(20)).status == status


@settings(max_examples=60)
@given(expressions("xyz"), points, st.sampled_from(["linear", "wide"]))
def test_linearising_never_makes_a_satisfiable_formula_unsatisfiable(source, point, encoding):
    term = as_int(traced(source).value)
    formulas = [*pinned(point), term == evaluate(term, point)]
    assert evaluate(all_of(linearised(formulas, wide=encoding == "wide")), point)
    assert solve(script(formulas, encoding).text, Budget(20)).status == "sat"


def test_the_lemmas_prove_what_opaque_products_cannot():
    assert (
        solve(script([x < y, z > 0, x * z >= y * z], "linear").text, Budget(20)).status == "unsat"
    )


def test_names_stay_out_of_the_script():
    (odd,) = variables("|odd)name")
    written = script([odd > 0], "native")
    assert "odd" not in written.text
    assert list(written.symbols) == ["|odd)name"]


@pytest.mark.parametrize(
    ("encoding", "logic"), [("native", "QF_NIA"), ("linear", "QF_LIA"), ("wide", "QF_LIA")]
)
def test_cvc5_reads_the_script_strictly_and_agrees(encoding, logic):
    cvc5 = pytest.importorskip("cvc5")
    formulas = [y == -2, x == 7, all_of([]), abs(x // y) * -3 + x % y + z * 0 != -13]
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver)
    text = f"(set-logic {logic})\n{script(formulas, encoding).text}"
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, text, "script")
    while not (command := parser.nextCommand()).isNull():
        assert command.invoke(solver, parser.getSymbolManager()) == ""
    assert solve(script(formulas, encoding).text, Budget(20)).status == (
        "unsat" if solver.checkSat().isUnsat() else "sat"
    )
