from itertools import permutations

import pytest
import torch
from torch._inductor.fx_passes.memory_estimator import MemoryTracker
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import InputError, snapshot, verify
from schedproof.core.overlap.step import Step
from schedproof.proofs.ranks.memory import with_memory_claim
from schedproof.specs.report import Report
from tests.support.fx import aten, c10d, graph, reduce, reordered, wait
from tests.support.programs import allocate, op, program

#: The bytes of one 4 x 4 tensor.
UNIT = 64


def memory(subject, against=None, growth=0):
    against = snapshot(subject) if against is None else against
    return verify(subject, against=against, engine="graph", max_memory_growth=growth)


def peak(module):
    claim = memory(module).claim("memory")
    assert claim.verdict == "proved", claim
    return int(claim.covered.split()[3].replace(",", ""))


def two_temporaries():
    return graph(
        a=(aten.neg.default, "%x"),
        s=(aten.add_.Tensor, "%z", "%a"),
        b=(aten.neg.default, "%x"),
        t=(aten.add_.Tensor, "%z", "%b"),
    )


def test_growth_past_the_budget_is_refuted():
    before = two_temporaries()
    after = reordered(before, "a b s t")
    assert memory(after, before, 0.34).verdict == "proved"
    report = memory(after, before, 0.33)
    [finding] = report.findings
    assert (report.verdict, finding.code, finding.tasks) == ("refuted", "memory-growth", ["b"])
    assert finding.where == {}
    assert "256 bytes are live at b" in finding.message
    assert "64 bytes of b are live until t" in finding.witness[0]


def test_each_rank_has_its_own_budget():
    before = two_temporaries()
    report = memory([snapshot(before), reordered(before, "a b s t")], [before, before])
    assert [finding.tasks for finding in report.findings] == [["rank1:b"]]


def test_the_input_of_a_transfer_lives_until_its_wait():
    negated = (aten.neg.default, "%x")
    before = graph(p=negated, y=reduce("%p"), w=wait("%y"), a=negated, returns="w a")
    assert peak(before) == 4 * UNIT
    assert peak(reordered(before, "p y a w")) == 5 * UNIT
    assert peak(graph(p=negated, y=reduce("%p"), a=negated, returns="y a")) == 5 * UNIT


def test_missing_sizes_are_propagated():
    module = graph(
        y=(c10d.all_gather_into_tensor, "%x", 8, "0"),
        w=(c10d.wait_tensor, "%y"),
        v=(aten.reshape.default, "%w", [16, 8]),
        a=(aten.neg.default, "%v"),
        returns="v a",
    )
    assert peak(module) == (2 + 8 + 8) * UNIT


def test_an_assertion_is_not_run_and_takes_no_memory():
    module = graph(a=(aten._assert_scalar, False, "false for the default sizes"))
    assert peak(module) == 2 * UNIT


def test_an_operator_that_fails_on_fake_tensors_has_no_size(capfd):
    claim = memory(graph(a=(aten.cat, ["%x", "%z"], 7), returns="a")).claim("memory")
    assert (claim.verdict, capfd.readouterr().err) == ("unknown", "")


def test_a_size_that_cannot_be_found_makes_the_claim_unknown():
    def hidden(x):
        raise AssertionError("the user's function must not run")

    claim = memory(graph(a=(hidden, "%x"), returns="a")).claim("memory")
    assert (claim.verdict, claim.reason) == ("unknown", "no size is known for a: set meta['val']")
    assert memory(graph(a=(aten.neg.default, "%x"), meta=False)).verdict == "unknown"
    assert "allocate nothing: a" in str(memory(graph(a=(hidden, "%x"))))


def test_symbolic_sizes_take_their_hint_or_the_default():
    hinted = make_fx(lambda x: -x, tracing_mode="symbolic")(torch.ones(6))
    assert peak(hinted) == 2 * 6 * 4
    assert any("their hints" in line and "= 6" in line for line in memory(hinted).assumptions)
    free = make_fx(lambda x: x.nonzero(), tracing_mode="symbolic")(torch.ones(2000))
    assert peak(free) == 2000 * 4 + 1024 * 8
    assert any("no hint: u0 = 1,024" in line for line in memory(free).assumptions)


def test_a_backward_graph_releases_what_was_saved_for_it():
    inputs = {name: torch.ones(4, 4) for name in ("primals_1", "saved", "tangents_1")}
    first, second = (aten.mul.Tensor, "%saved", "%tangents_1"), (aten.neg.default, "%a")
    module = graph(inputs=inputs, a=first, b=second, c=second, returns="a b c")
    assert peak(module) == 4 * UNIT


def test_it_rests_on_the_permutation_and_needs_a_baseline():
    assert memory(graph(), two_temporaries()).claim("memory").verdict == "unknown"
    assert memory(two_temporaries(), graph()).claim("memory").verdict == "unknown"
    with pytest.raises(InputError, match="against"):
        verify(two_temporaries(), max_memory_growth=0.05)


def test_live_bytes_match_pytorchs_tracker():
    block = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    names, parameters = zip(*block.named_parameters(), strict=True)

    def step(x, *weights):
        loss = torch.func.functional_call(block, dict(zip(names, weights, strict=True)), x).sum()
        return torch.autograd.grad(loss, weights)

    module = make_fx(step, tracing_mode="fake")(torch.ones(4, 32, 16), *parameters)
    tracker = MemoryTracker(module.graph, lambda node: node.op != "placeholder", lambda _: True)
    for node in module.graph.nodes:
        tracker.schedule_node(node)
    assert peak(module) == tracker.peak_memory
    problem = Step(module)
    assert problem.memory.profile(range(len(problem.nodes)))[-1] == tracker.current_memory_bytes


def holding(**sizes):
    return program(
        *(allocate(name, size=size) for name, size in sizes.items()), op("a"), unsized=""
    )


def weighed(new, old):
    return with_memory_claim(Report(claims=[]), new, old, 0)


def test_the_claim_shows_the_rank_that_grew_by_the_largest_share():
    new = [holding(x=90), holding(x=4), holding(x=3), holding()]
    old = [holding(x=80), holding(x=2), holding(x=1), holding()]
    claim = weighed(new, old).claim("memory")
    assert claim.covered.startswith("a peak of 3 live bytes against 1,")
    assert claim.engines == ["graph"]


def test_a_finding_shows_the_largest_new_buffers_and_the_line():
    [finding] = weighed([holding(a=1, b=9, c=5, kept=50)], [holding(kept=50)]).findings
    assert [line.split()[3] for line in finding.witness] == ["b", "c", "a"]
    assert (finding.where, "max_memory_growth" in finding.hint) == ({"a": "train.py:a"}, True)


def test_a_rank_without_sizes_on_either_side_is_named():
    for sides in permutations([[holding(), holding()], [holding(), program(op("a"))]]):
        claim = weighed(*sides).claim("memory")
        assert claim.reason == "on rank 1, its allocations are not listed"
