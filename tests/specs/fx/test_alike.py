import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import verify
from schedproof.specs.fx.alike import DistinctGraphs
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.records import NodeRecord
from tests.support.fx import aten, check, graph, outcome, reduce, reordered

BASE = torch.ones(8, 4)


def scaled(factor=1, **options):
    return graph(a=(aten.mul.Tensor, "%x", factor), y=reduce("%a"), **options)


def distinct(*modules):
    seen = DistinctGraphs()
    return len({id(seen.find(read_graph(module))) for module in modules})


def test_graphs_that_were_traced_apart_but_are_equal_share_a_program():
    assert distinct(scaled(), scaled(2), scaled(), scaled(2)) == 2


@pytest.mark.parametrize(
    "other",
    [
        lambda: scaled(1.0),
        lambda: scaled(True),
        lambda: scaled(inputs={"x": torch.ones(4, 4), "z": torch.ones(4, 5)}),
        lambda: scaled(inputs={"x": BASE[:4], "z": BASE[:4]}),
        lambda: scaled(returns="y"),
    ],
)
def test_graphs_that_differ_in_anything_do_not(other):
    assert distinct(scaled(), other()) == 2


def test_a_constant_that_changes_its_type_on_one_rank_is_found():
    report = check([scaled(0.0), scaled(-0.0), scaled(0.0)], [scaled(0.0)] * 3)
    assert [(f.code, f.tasks) for f in report.findings] == [("changed-task", ["rank1:a"])]


def test_a_fault_on_one_of_many_ranks_names_that_rank():
    before = graph(a=(aten.neg_.default, "%x"), b=(aten.neg.default, "%x"), y=reduce("%z"))
    after = [before] * 40
    after[17] = reordered(before, "b a y")
    [finding] = check(after, [before] * 40, engine="graph").findings
    assert finding.tasks == ["rank17:a", "rank17:b"]
    assert outcome(check([before] * 40, engine="graph")) == "proved"


def growing_ranks(befores):
    """Each rank makes two temporaries at once, which its baseline makes in turn."""
    afters = [reordered(each, "neg neg_1 sum_1 sum_2") for each in befores]
    report = verify(afters, befores, "graph", max_memory_growth=0.2)
    return [finding.tasks for finding in report.findings]


def two_sums(x):
    return (-x).sum(), (-x).sum()


def test_equal_graphs_with_other_hints_have_peaks_of_their_own():
    ranks = [make_fx(two_sums, tracing_mode="symbolic")(torch.ones(size)) for size in (2, 64)]
    assert growing_ranks(ranks) == [["rank1:sum_1"]]


def test_equal_graphs_whose_inputs_lie_in_other_storages_have_peaks_of_their_own():
    ranks = [make_fx(two_sums, tracing_mode="fake")(torch.ones(n)[:64]) for n in (1024, 64)]
    assert growing_ranks(ranks) == [["rank1:sum_1"]]


def test_a_constant_in_a_body_tells_graphs_apart():
    def holding(constant):
        body = (NodeRecord("a", "call_function", "f", (constant,)),)
        return [NodeRecord("b", "placeholder", "b", bodies=(body,))]

    seen = DistinctGraphs()
    assert seen.find(holding(0)) is seen.find(holding(0)) is not seen.find(holding(False))
