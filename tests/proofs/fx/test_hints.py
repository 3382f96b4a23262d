"""The edits that a graph's hint names work on the graph itself, with all of the user's options."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import snapshot
from schedproof.strategies import fx_graphs
from tests.support import following
from tests.support.fx import aten, c10d, check, gather, graph, node, reduce, reordered, wait
from tests.support.fx_executor import shuffled


def followed(ranks, finding):
    ranks = [snapshot(each) for each in ranks]
    for words in following.steps(finding):
        everywhere = words[0] == "on"
        words = words[3:] if everywhere else words
        rank, _, anchor = words[-1].rpartition(":")
        for module in ranks if everywhere else [ranks[int(rank.removeprefix("rank") or 0)]]:
            subject = node(module, words[1 if words[0] == "move" else -4].rpartition(":")[2])
            if words[0] == "add":
                subject = module.graph.call_function(c10d.wait_tensor.default, (subject,))
            place = node(module, anchor)
            (place.prepend if words[-2] == "before" else place.append)(subject)
    return ranks


def late_wait():
    return graph(r=reduce("%x"), use=(aten.neg.default, "%r"), w=wait("%r"), returns="use w")


def no_wait():
    return graph(r=reduce("%x"), use=(aten.neg.default, "%r"), returns="use")


@pytest.mark.parametrize(
    ("make", "ranks", "edit"),
    [
        (late_wait, 1, "move w to just before use"),
        (late_wait, 2, "on every rank, move w to just before use"),
        (no_wait, 1, "add a wait_tensor on the result of r just before use"),
    ],
)
def test_a_wait_is_moved_or_added(make, ranks, edit):
    graphs = [make()] * ranks
    finding = check(graphs).findings[0]
    assert finding.hint.endswith(f": {edit}")
    assert check(followed(graphs, finding))


def test_no_wait_is_added_on_a_list_of_tensors():
    module = graph(
        r=(c10d.all_reduce_coalesced.default, ["%x", "%z"], "sum", "0"),
        first=(operator.getitem, "%r", 0),
        use=(aten.neg.default, "%first"),
        returns="use",
    )
    assert not check(module).findings[0].edits


def test_a_lost_wait_is_put_back_only_if_the_values_are_then_the_same():
    def variant(operation):
        return graph(r=reduce("%x"), w=wait("%r"), use=(operation, "%w"), returns="use")

    options = {"same_nodes": False, "max_memory_growth": 10.0}
    report = check(no_wait(), variant(aten.neg.default), **options)
    assert check(followed([no_wait()], report.findings[0]), [variant(aten.neg.default)], **options)
    report = check(no_wait(), variant(aten.relu.default), **options)
    assert report.findings
    assert not any(finding.edits for finding in report.findings)


def test_a_move_is_named_under_a_limit_on_memory():
    before = graph(y=gather("%x"), w=wait("%y"), a=(aten.add_.Tensor, "%x", 1), returns="w a")
    after = reordered(before, "y a w")
    finding = check(after, before, max_memory_growth=0.0).findings[0]
    assert finding.edits
    assert check(followed([after], finding), [before], max_memory_growth=0.0)


@pytest.mark.parametrize("examples", [10, pytest.param(150, marks=pytest.mark.nightly)])
def test_in_shuffled_graphs(examples):
    @settings(max_examples=examples)
    @given(fx_graphs(min_steps=4), st.integers(0, 99), st.integers(1, 2), st.booleans())
    def run(before, seed, ranks, compared):
        graphs = [shuffled(before, seed, moves=2)] * ranks
        baseline = [before] * ranks if compared else None
        report = check(graphs, baseline, engine="graph")
        for finding in (each for each in report.findings if each.edits):
            after = check(followed(graphs, finding), baseline, engine="graph")
            left = {(each.code, frozenset(each.tasks)) for each in after.findings}
            others = (each for each in report.findings if each is not finding)
            assert left <= {(each.code, frozenset(each.tasks)) for each in others}

    run()
