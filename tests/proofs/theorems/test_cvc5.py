"""cvc5 judges the exported obligations, all of which Z3 proves."""

from dataclasses import replace

import cvc5
import pytest

from schedproof.proofs.smt.symbolic import negation
from schedproof.proofs.theorems.export import write_smtlib
from schedproof.proofs.theorems.table import THEOREMS

#: cvc5's own count of its work, so that what it closes does not depend on load.
STEPS = 200_000


def answer(path):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("rlimit-per", str(STEPS))
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver)
    parser.setFileInput(cvc5.InputLanguage.SMT_LIB_2_6, str(path))
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, parser.getSymbolManager())
    assert output.split()[0] in ("sat", "unsat", "unknown"), f"{path.name}: {output}"
    return output.split()[0]


def judged(names, folder):
    """For each obligation, whether cvc5 closes it in some encoding."""
    for name in names:
        write_smtlib(name, folder)
    closed = {}
    for path in sorted(folder.glob("*.native.smt2")):
        stem = path.name.removesuffix(".native.smt2")
        native = answer(path)
        assert native != "sat", f"cvc5 refutes {stem}"
        closed[stem] = native == "unsat" or any(
            answer(folder / f"{stem}.{form}.smt2") == "unsat" for form in ("linear", "wide")
        )
    return closed


def test_cvc5_confirms_a_sample(tmp_path):
    closed = judged(["sink-permutation", "padding-in-range", "merge-in-range"], tmp_path)
    assert closed
    assert all(closed.values())


def test_cvc5_refutes_a_false_obligation(tmp_path, monkeypatch):
    theorem = THEOREMS["padding-in-range"]
    true = theorem.obligations()[-1]
    false = replace(true, goal=negation(true.goal), sentence="text\n(assert false)")
    monkeypatch.setitem(THEOREMS, "false", type(theorem)("it is false", lambda: [false]))
    with pytest.raises(AssertionError, match="cvc5 refutes false"):
        judged(["false"], tmp_path)


@pytest.mark.nightly
def test_cvc5_contradicts_no_theorem(tmp_path, record_property):
    closed = judged(THEOREMS, tmp_path)
    assert len(closed) == sum(len(theorem.obligations()) for theorem in THEOREMS.values())
    left = [stem for stem, done in closed.items() if not done]
    record_property("cvc5 closes", f"{len(closed) - len(left)} of {len(closed)}; open: {left}")
