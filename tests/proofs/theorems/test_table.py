import ast
import inspect
from itertools import product

import pytest

from schedproof.proofs.smt.obligations import discharge
from schedproof.proofs.theorems import interleave, ratr, sink
from schedproof.proofs.theorems.table import THEOREMS, prove_theorem, selected
from schedproof.specs.errors import InputError
from schedproof.specs.integers import where

SWAPS = [
    [ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod],
    [ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq],
    [ast.BitAnd, ast.BitOr],
]
RATR_CASES = [
    (count, (count, ep, local, rank))
    for count, ep, local in product(range(14), range(1, 4), range(1, 4))
    for rank in range(ep)
    if ep == 1 or count < ep * local or count % (ep * local) < ep
]
INTERLEAVE_CASES = [(2 * e * c, (e * c, c)) for e, c in product(range(1, 5), repeat=2)]
SINK_CASES = [(n, (old, new)) for n in range(6) for new in range(n) for old in range(new + 1)]


def mutants(function):
    """Each function that differs from `function` in one operator, with its source."""
    tree = ast.parse(inspect.getsource(function))
    for node in [n for statement in tree.body[0].body for n in ast.walk(statement)]:
        if not isinstance(node, ast.BinOp | ast.Compare):
            continue
        field = "op" if isinstance(node, ast.BinOp) else "ops"
        original = getattr(node, field)
        kind = type(original if field == "op" else original[0])
        for other in (k for family in SWAPS if kind in family for k in family if k is not kind):
            setattr(node, field, other() if field == "op" else [other()])
            scope = dict(function.__globals__)
            exec(compile(tree, "<mutant>", "exec"), scope)
            yield ast.unparse(node), scope[function.__name__]
        setattr(node, field, original)


def broken_obligation(function, cases):
    """The name of one that enumeration shows to be false, or None."""
    try:
        maps = [[function(slot, *args) for slot in range(size)] for size, args in cases]
    except ZeroDivisionError:
        return "defined"
    if any(not 0 <= value < len(values) for values in maps for value in values):
        return "in-range"
    return "injective" if any(len(set(values)) < len(values) for values in maps) else None


@pytest.mark.parametrize("name", THEOREMS)
def test_the_theorem_is_proved(name):
    report = prove_theorem(name)
    assert report.verdict == "proved", str(report)
    assert all(claim.covered for claim in report.claims)


@pytest.mark.nightly
@pytest.mark.parametrize("seed", range(1, 10))
def test_every_theorem_is_proved_under_other_seeds(seed):
    assert all(prove_theorem(name, seed=seed) for name in THEOREMS)


@pytest.mark.parametrize(
    ("module", "name", "cases", "at_least"),
    [
        (ratr, "ratr_source", RATR_CASES, 35),
        (interleave, "interleave_source", INTERLEAVE_CASES, 20),
        (sink, "sunk_position", SINK_CASES, 12),
    ],
)
def test_each_mutant_that_is_no_permutation_is_refuted(monkeypatch, module, name, cases, at_least):
    original = getattr(module, name)
    assert broken_obligation(original, cases) is None
    refuted = 0
    for text, mutant in mutants(original):
        if broken := broken_obligation(mutant, cases):
            monkeypatch.setattr(module, name, mutant)
            (obligation,) = (each for each in module.permutation() if each.name == broken)
            assert discharge(obligation, seconds=30).verdict == "refuted", text
            refuted += 1
    assert refuted >= at_least


@pytest.mark.parametrize(
    ("theorem", "module", "name", "wrong"),
    [
        ("ratr-loses-tasks", ratr, "ratr_source", lambda slot, n, ep, local, rank: slot),
        ("ratr-distinct-peers", ratr, "ratr_source", lambda slot, n, ep, local, rank: slot),
        ("interleave-loses-tasks", interleave, "interleave_source", lambda slot, n, c: slot),
        ("interleave-keeps-cores", interleave, "interleave_source", lambda s, n, c: 2 * n - 1 - s),
        ("sink-keeps-edges", sink, "sunk_position", lambda p, old, new: where(p == old, new, p)),
    ],
)
def test_the_theorem_is_false_of_another_function(monkeypatch, theorem, module, name, wrong):
    monkeypatch.setattr(module, name, wrong)
    report = prove_theorem(theorem)
    assert report.verdict == "refuted"
    assert report.findings[0].counterexample


def test_names_select_theorems():
    assert selected([]) == list(THEOREMS)
    assert selected(["sink-permutation"] * 2) == ["sink-permutation"]
    with pytest.raises(InputError, match=r"'sink'; the theorems are ratr-permutation, "):
        selected(["sink"])
