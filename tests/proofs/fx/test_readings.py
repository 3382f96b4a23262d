"""A node is what it computes. Its `meta["val"]` may be refreshed, dropped or wrong."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from schedproof import InputError, snapshot, trace_ranks, verify
from schedproof.proofs.fx.readings import check_readings, weighed
from schedproof.specs.fx.alike import DistinctGraphs
from schedproof.specs.fx.live import read_graph
from schedproof.specs.report import ReportWarning
from tests.support import fx as support
from tests.support import programs
from tests.support.fx import aten, c10d, graph, node, outcome, reordered

check = partial(support.check, engine="graph")
BASE, BROKEN, CHANGED = torch.ones(8, 4), "broken-dependency", "changed-task"
APART, SHARED = {"x": BASE[:4], "z": BASE[4:]}, {"x": BASE[:5], "z": BASE[4:]}


def step(x):
    y = x * 2
    return y[:2].add_(1), y[2:].mul_(2), y.sum()


def refreshed(module, *inputs):
    module = snapshot(module)
    FakeTensorProp(module, FakeTensorMode()).propagate(*inputs)
    return module


def bare(module):
    module = snapshot(module)
    for each in module.graph.nodes:
        each.meta.clear()
    return module


@pytest.mark.parametrize("mode", ["fake", "real", "none"])
def test_refreshed_values_are_no_change_and_hide_no_fault(mode):
    x = torch.arange(4)  # A refresh cannot show that floats need no gradients.
    before = make_fx(step, tracing_mode=mode.replace("none", "fake"))(x)
    before = bare(before) if mode == "none" else before
    after = refreshed(before, x)
    node(after, "mul").append(node(after, "slice_2"))
    node(after, "add_").prepend(node(after, "mul_"))
    assert outcome(check(after, before)) == outcome(check(before, after)) == "proved"
    node(after, "add_").prepend(node(after, "sum_1"))
    assert check(after, before).findings[0].tasks == ["add_", "sum_1"]


def test_a_refresh_that_makes_sizes_static_is_no_change_but_proves_no_more():
    before = make_fx(lambda x: step(x.t()), tracing_mode="symbolic")(torch.ones(3, 4))
    after = refreshed(before, torch.ones(3, 4))
    assert outcome(check(after, before)) == "proved"
    node(after, "mul").append(node(after, "slice_2"))
    node(after, "add_").prepend(node(after, "mul_"))
    assert check(after, before).verdict == check(before, bare(after)).verdict


def touching(inputs, order="a b"):
    return reordered(
        graph(inputs=inputs, a=(aten.neg_.default, "%x"), b=(aten.abs.default, "%z")), order
    )


def test_where_layouts_disagree_a_proof_needs_both():
    assert outcome(check(touching(APART), touching(SHARED))) == "proved"
    assert outcome(check(touching(SHARED, "b a"), touching(APART))) == BROKEN
    claim = check(touching(APART, "b a"), touching(SHARED)).claim("dependencies")
    assert claim.verdict == "unknown"
    assert claim.reason.startswith(
        "the graph and its baseline differ in meta['val'], first in x, and by the baseline's, "
    )
    ranks = check([touching(SHARED), touching(APART, "b a")], [touching(SHARED)] * 2)
    assert "first in rank1:x" in ranks.claim("dependencies").reason


def test_a_fault_that_the_baseline_shows_stands_if_the_subject_leaves_it_open():
    traced = make_fx(lambda x, z: (x.neg_(), z.abs()), tracing_mode="fake")
    before = traced(*SHARED.values())
    after = make_fx(lambda x, z: (x.neg_(), z.abs()), tracing_mode="symbolic")(*SHARED.values())
    node(after, "neg_").prepend(node(after, "abs_1"))
    unshared = snapshot(after)
    node(unshared, "abs_1").prepend(node(unshared, "neg_"))
    assert [outcome(check(after, each)) for each in (unshared, before)] == ["unknown", BROKEN]


def test_values_that_only_one_side_has_serve_both():
    assert outcome(check(bare(touching(APART, "b a")), touching(APART))) == "proved"
    assert outcome(check(touching(APART, "b a"), bare(touching(APART)))) == "proved"
    assert outcome(check(touching(SHARED, "b a"), bare(touching(APART)))) == BROKEN


def test_a_change_among_refreshed_values_is_blamed_on_its_own_node():
    before = make_fx(step, tracing_mode="fake")(torch.ones(4))
    after = snapshot(before)
    node(after, "slice_1").update_arg(3, 3)
    [finding] = check(refreshed(after, torch.ones(4)), before).findings
    assert finding.tasks == ["slice_1", "add_"]
    assert finding.message.endswith(
        "In slice_1, the op was aten.slice.Tensor(%mul, 0, 0, 2), and is now "
        "aten.slice.Tensor(%mul, 0, 0, 3)"
    )


def temporaries(size, order="a s b t"):
    """The large input weighs the same at any `size`."""
    inputs = {"x": torch.ones(size), "z": torch.ones(1000)}
    negated = (aten.neg.default, "%x")
    nodes = {
        "a": negated,
        "s": (aten.sum.default, "%a"),
        "b": negated,
        "t": (aten.sum.default, "%b"),
    }
    return reordered(graph(inputs=inputs, **nodes), order)


def test_peaks_are_compared_at_one_set_of_sizes():
    def memory(after, before):
        return verify(after, before, "graph", max_memory_growth=0.05).claim("memory")

    assert memory(temporaries(1000), temporaries(4)).verdict == "proved"
    assert memory(temporaries(1000, "a b s t"), temporaries(4)).verdict == "refuted"
    claim = memory(temporaries(4, "a b s t"), temporaries(1000))
    assert (claim.verdict, "by the baseline's, 16,004 bytes" in claim.reason) == ("unknown", True)
    stale = temporaries(1000)
    node(stale, "a").meta["val"] = torch.ones(4)
    assert memory(temporaries(4, "a b s t"), stale).verdict == "proved"
    assert memory(stale, temporaries(1000)).verdict == "unknown"


@pytest.mark.parametrize("mode", ["fake", "real", "symbolic"])
def test_the_halves_of_a_flat_buffer_may_be_reduced_at_once(mode):
    def halves(flat):
        launches = [c10d.all_reduce_(half, "sum", "0") for half in (flat[:4], flat[4:])]
        return list(map(c10d.wait_tensor, launches))

    ranks = trace_ranks(lambda _: make_fx(halves, tracing_mode=mode)(torch.ones(8)), 2)
    assert outcome(verify(ranks)) == "proved"


class Tied(torch.nn.Module):
    """`v` starts at `offset` in the storage of `u`, or else has its own."""

    def __init__(self, offset):
        super().__init__()
        flat = torch.zeros(8)
        self.register_buffer("u", flat[:4])
        self.register_buffer("v", torch.zeros(4) if offset is None else flat[offset:][:4])

    def forward(self, x):
        self.u.add_(x)
        return self.v.sum()


@pytest.mark.filterwarnings("ignore:No complete tensor")
@pytest.mark.parametrize(("offset", "expected"), [(0, "proved"), (2, CHANGED), (None, CHANGED)])
def test_what_attributes_share_is_no_mere_description(offset, expected, tmp_path):
    live, saved = [], [tmp_path / "after.pt2", tmp_path / "before.pt2"]
    for each, path in zip((offset, 0), saved, strict=True):
        live.append(make_fx(Tied(each))(torch.zeros(4)))
        torch.export.save(torch.export.export(Tied(each), (torch.zeros(4),)), path)
    assert (live[0](torch.ones(4)) == live[1](torch.ones(4))) == (expected == "proved")
    live = [make_fx(Tied(each))(torch.zeros(4)) for each in (offset, 0)]
    live[0] = bare(live[0])
    for report in (check(*live), verify(*saved)):
        assert outcome(report) == expected
        assert report or "in the storage of" in report.findings[0].message


def test_nor_is_what_submodules_share():
    def layers(*, tied):
        torch.manual_seed(0)
        first = torch.nn.Linear(2, 2)
        second = copy.deepcopy(first)
        second.weight = first.weight if tied else second.weight
        return torch.fx.symbolic_trace(torch.nn.Sequential(first, second))

    assert outcome(check(layers(tied=True), layers(tied=True))) == "proved"
    assert outcome(check(layers(tied=False), layers(tied=True))) == CHANGED


def test_what_either_reading_assumes_or_warns_of_is_said_once():
    def saying(word):
        warnings = [ReportWarning(code="hangs-on-nccl", message=each) for each in ("both", word)]
        return replace(check(graph()), assumptions=["both", word], warnings=warnings)

    distinct, reports = DistinctGraphs(), iter([saying("ours"), saying("theirs")])
    new, old = (distinct.find(read_graph(touching(each))) for each in (APART, SHARED))
    report = check_readings([new], [old], distinct, lambda *_: next(reports))
    messages = [each.message for each in report.warnings]
    assert report.assumptions == messages == ["both", "ours", "theirs"]


def test_what_the_allocations_of_either_side_assume_is_said():
    new, old = (programs.program(assumptions=[word]) for word in ("new", "old"))
    report = weighed(replace(check(graph(), graph()), assumptions=["plan"]), [new], [old], 0)
    assert report.assumptions[:3] == ["plan", "new", "old"]


def test_a_baseline_with_other_ranks_has_no_reading():
    with pytest.raises(InputError, match="has 2 ranks, but the baseline has 1"):
        check([graph(), graph()], [graph()])
