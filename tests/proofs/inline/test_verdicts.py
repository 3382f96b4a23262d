"""From the solver's answers, and a model's sizes, to the three claims. No solver is run."""

import pytest
from msgspec.structs import replace

from schedproof.proofs.inline import check
from schedproof.proofs.inline.shards import size_faults
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.obligations import Outcome
from schedproof.specs.inline import steps as s
from schedproof.specs.report import Verdict

ATTENTION = s.TensorRegion(
    "Attention",
    ("attention",),
    2,
    columns=(s.Linear("q", 8, 8, False),),
    row=s.Linear("o", 8, 8, False),
    replicated=(),
    heads=s.Heads(4, 2, 2),
    steps=(s.SumInputGradient(), s.Compute(), s.SumOutput()),
)
EXPERTS = s.ExpertRegion("Moe", (), 2, attribute="experts", experts=4, parameters=(), steps=())
CONTEXT = s.ContextRegion("Attention", (), 2, steps=())


def model(axis):
    return s.ModelRegion("Model", (), 2, axis=axis, replicated=(), steps=())


def layer(*paths):
    return s.LayerRegion("Layer", paths, 2, "outputs", 8, False, ())


def packed(blocks, outputs, inputs):
    column, row = s.Linear("qkv", 8, outputs, False, blocks), s.Linear("o", inputs, 8, False)
    return steps(replace(ATTENTION, columns=(column,), row=row), tp=2)


def steps(*regions, tp=1, ep=1, cp=1):
    return s.Steps(tp, ep, cp, regions)


@pytest.fixture
def solver(monkeypatch):
    """Proves each obligation, unless a test gives its claim another outcome."""

    class Solver:
        def __init__(self):
            self.outcomes, self.limits = {}, []

        def __call__(self, obligation, budget):
            self.limits.append(budget)
            return self.outcomes.get(obligation.name, Outcome(Verdict.PROVED))

    monkeypatch.setattr(check, "Budget", lambda effort, timeout: (effort, timeout))
    monkeypatch.setattr(check, "discharge", Solver())
    return check.discharge


def checked(*regions, **settings):
    return check.check_steps(steps(*regions or [ATTENTION], tp=2), Settings(**settings))


def verdicts(report):
    return " ".join(claim.verdict for claim in report.claims)


def test_each_obligation_is_announced_asked_and_counted(solver):
    announced = []
    report = checked(progress=announced.append)
    assert [(c.claim, c.verdict, c.engines, c.reason) for c in report.claims] == [
        (name, "proved", ["z3"], "") for name in ("shards", "forward", "backward")
    ]
    assert report.claim("shards").covered == "3 obligations on 1 region, for all sizes"
    counts = [int(claim.covered.split()[0]) for claim in report.claims]
    assert sum(counts) == len(announced)
    assert announced[0] == "the index functions: the shards tile each weight"
    assert solver.limits == [(60, None)] * len(announced)
    assert "stock code" in report.assumptions[0]
    checked(timeout=7)
    assert solver.limits[-1] == (60, 7)


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("shards", "refuted proved proved"),
        ("forward", "proved refuted unknown"),
        ("backward", "proved proved refuted"),
    ],
)
def test_a_counterexample_refutes_its_claim(solver, claim, expected):
    solver.outcomes[claim] = Outcome(Verdict.REFUTED, {"degree": 2})
    report = checked()
    assert verdicts(report) == expected
    finding = report.findings[0]
    assert (finding.claim, finding.counterexample) == (claim, {"degree": 2})
    assert (finding.witness, len(finding.tasks)) == (["it fails with degree = 2"], 1)
    assert finding.hint.startswith("look at ")


def test_the_grid_and_the_replicas_are_asked_about(solver):
    announced = []
    both = replace(steps(ATTENTION, tp=2, ep=2), replicas=())
    check.check_steps(both, Settings(progress=announced.append))
    places = [text.partition(":")[0] for text in announced]
    assert (places.count("the mesh"), places.count("data parallelism")) == (1, 2)


def test_no_answer_proves_nothing(solver):
    solver.outcomes["shards"] = Outcome(Verdict.UNKNOWN, reason="out of time")
    report = checked()
    assert verdicts(report) == "unknown proved proved"
    shards = report.claim("shards")
    assert (shards.engines, shards.reason.endswith(": out of time")) == ([], True)


def test_steps_that_cannot_run_refute_forward_and_leave_backward_unknown(solver):
    report = checked(replace(ATTENTION, steps=()), ATTENTION)
    assert verdicts(report) == "proved refuted unknown"
    assert report.claim("backward").reason == "it rests on forward, which is refuted"


def test_a_step_without_a_meaning_does_not_hide_the_next_region(solver):
    odd = replace(ATTENTION, steps=(s.Gather("key"), s.PadRow()))
    report = checked(odd)
    assert verdicts(report) == "proved unknown unknown"
    assert all("Gather has no meaning" in claim.reason for claim in report.claims[1:])
    assert checked(odd, replace(ATTENTION, steps=())).claim("forward").verdict == "refuted"


def test_a_size_that_does_not_divide_refutes_shards(solver):
    (finding,) = checked(replace(ATTENTION, row=s.Linear("o", 7, 8, False))).findings
    assert (finding.code, finding.claim) == ("uneven-shard", "shards")


@pytest.mark.parametrize(
    "sound",
    [
        steps(),
        steps(ATTENTION, tp=2),
        steps(replace(ATTENTION, heads=None), tp=2),
        steps(EXPERTS, model("ep"), ep=2),
        steps(ATTENTION, CONTEXT, model("cp"), tp=2, cp=2),
        packed((4, 4), 8, 4),
        steps(ATTENTION, layer("attention_gate"), tp=2),
        steps(replace(CONTEXT, modules=("block",)), layer("block.o"), model("cp"), tp=2, cp=2),
    ],
)
def test_sizes_that_divide_have_no_fault(sound):
    assert list(size_faults(sound)) == []


@pytest.mark.parametrize(
    ("wrong", "faults"),
    [
        (steps(replace(ATTENTION, columns=(s.Linear("q", 8, 7, False),)), tp=2), ["7 outputs"]),
        (steps(replace(ATTENTION, row=s.Linear("o", 7, 8, False)), tp=2), ["7 inputs"]),
        (steps(replace(ATTENTION, heads=s.Heads(3, 1, 2)), tp=2), ["3 query", "1 KV"]),
        (steps(replace(ATTENTION, heads=s.Heads(6, 4, 2)), tp=2), ["divide the query heads"]),
        (steps(replace(ATTENTION, heads=s.Heads(4, 0, 2)), tp=2), ["divide the query heads"]),
        (packed((3, 3), 6, 3), ["3 inputs", "3 outputs in a block"]),
        (packed((4, 4), 12, 4), ["qkv is not made of blocks"]),
        (packed((4, 4), 8, 8), ["qkv is not made of blocks"]),
        (packed((3,), 4, 4), ["qkv is not made of blocks", "3 outputs in a block"]),
        (steps(ATTENTION, layer("head", "attention.gate"), tp=2), ["inside another split module"]),
        (steps(replace(EXPERTS, experts=3), model("ep"), ep=2), ["3 experts"]),
        (steps(replace(EXPERTS, experts=3), model("ep"), ep=4), ["Moe is split", "Model is split"]),
        (steps(replace(ATTENTION, degree=1)), ["split 1 ways"]),
        (steps(tp=2), ["tp has no region for any layer"]),
        (steps(EXPERTS, ep=2), ["ep has no region for the model"]),
        (steps(model("cp"), cp=2), ["cp has no region for any layer"]),
    ],
)
def test_each_size_or_region_that_does_not_fit_is_named(wrong, faults):
    assert all(words in fault for words, fault in zip(faults, size_faults(wrong), strict=True))
