import pytest
import torch

from examples import overlap_llama
from examples.models import RECIPES, ROUTES, fsdp_graph
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.proofs.fx.check import check_graphs, graphs_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.fx.groups import record_groups
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.fx import aten, check, graph, node, order, outcome, reduce, reordered, wait


def overlapped(module):
    return AutoOverlapPass().run(snapshot_graph(module), PassConfig())


@pytest.fixture(scope="module")
def llama():
    return fsdp_graph("llama", layers=2).gm


def test_z3_alone_proves_the_overlap_of_fsdp_llama(llama):
    after = overlapped(llama)
    assert order(after) != order(llama)
    report = check(after, llama, engine="z3")
    assert [(c.verdict, c.engines) for c in report.claims] == [("proved", ["z3"])] * 5


def test_a_llama_wait_sunk_one_node_too_far_is_refuted(llama):
    after = overlapped(llama)
    late = node(after, "wait_tensor_3")
    user = late.next
    user.append(late)
    report = check(after, llama, engine="graph")
    assert report.verdict == "refuted"
    assert any(user.name in finding.tasks for finding in report.findings)


def test_the_example_proves_its_overlap(capsys):
    assert overlap_llama.main().verdict == "proved"
    assert "0 before the pass" in capsys.readouterr().out


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    "via", [ROUTES[0], *(pytest.param(via, marks=pytest.mark.nightly) for via in ROUTES[1:])]
)
def test_real_models_are_proved_on_one_rank_and_on_both(recipe, via):
    traced = [RECIPES[recipe](layers=1, rank=rank, via=via).gms for rank in (0, 1)]
    for before in map(list, zip(*traced, strict=True)):
        after = [overlapped(module) for module in before]
        for pair in ((before[0], None), (after[0], before[0]), (after, before)):
            report = check(*pair, engine="graph")
            assert report.verdict == "proved", report


def swap_inputs(module):
    node(module, "x").prepend(node(module, "z"))


EDITS = {
    "operator": lambda m: setattr(node(m, "a"), "target", aten.add.Tensor),
    "constant": lambda m: node(m, "b").update_arg(1, 3),
    "type of a constant": lambda m: node(m, "b").update_arg(1, 2.0),
    "argument": lambda m: node(m, "a").update_arg(0, node(m, "z")),
    "order of arguments": lambda m: setattr(node(m, "a"), "args", node(m, "a").args[::-1]),
    "keyword": lambda m: node(m, "a").update_kwarg("alpha", 2),
    "order of inputs": swap_inputs,
    "result": lambda m: node(m, "output").update_arg(0, (node(m, "a"),)),
    "attribute replaced": lambda m: setattr(m, "p", torch.zeros(4, 4)),
    "attribute edited in place": lambda m: m.p[3, 3].add_(1e-3),
    "closure": lambda m: setattr(node(m, "c"), "target", scaling(3)),
}


def scaling(factor):
    return lambda x: x * factor


@pytest.mark.parametrize("edit", EDITS)
def test_a_pass_that_changes_what_a_node_computes_is_refuted(edit):
    module = graph(
        attributes={"p": torch.ones(4, 4)},
        a=(aten.sub.Tensor, "%x", "%p"),
        b=(aten.mul.Tensor, "%a", 2),
        c=(scaling(2), "%b"),
        returns="c",
    )
    before = snapshot_graph(module)
    assert outcome(check(module, before)) == "proved"
    EDITS[edit](module)
    assert outcome(check(module, before)) == "changed-task"


def test_a_node_below_the_output_is_lost():
    before = graph(a=(aten.add_.Tensor, "%x", 1))
    after = snapshot_graph(before)
    node(after, "output").append(node(after, "a"))
    assert [(f.code, f.tasks) for f in check(after, before).findings] == [("lost-task", ["a"])]


def test_a_race_names_the_nodes_and_the_users_line():
    module = graph(y=reduce("%x"), a=(aten.neg.default, "%y"), w=wait("%y"))
    node(module, "a").meta["stack_trace"] = (
        'File "model.py", line 7, in forward\nFile "site-packages/torch/nn/a.py", line 1, in f'
    )
    [finding] = check(module).findings
    assert (sorted(finding.tasks), finding.where) == (["a", "y"], {"a": "model.py:7"})
    assert "wait_tensor" in finding.hint


def test_a_lone_rank_is_told_how_to_check_a_new_launch_order():
    before = graph(a=reduce("%x"), b=reduce("%z"))
    [finding] = check(reordered(before, "b a"), before).findings
    assert "only if every rank" in finding.message
    assert "all ranks" in finding.hint


def test_renamed_nodes_are_explained():
    old, new = (
        graph(inputs={x: torch.ones(1)}, **{x * 2: (aten.neg.default, f"%{x}")}) for x in "ab"
    )
    assert any("snapshot" in note for note in check(new, old).notes)


def test_the_baseline_needs_as_many_ranks():
    with pytest.raises(InputError, match="2 ranks, but the baseline has 1"):
        check([graph(), graph()], [graph()])


@pytest.mark.parametrize(("growth", "cause"), [(-1, "must be a share"), (0, "needs a baseline")])
def test_a_memory_budget_is_checked_before_any_graph_is_read(growth, cause):
    steps = []
    with pytest.raises(InputError, match=cause):
        check_graphs([graph()], None, Settings(progress=steps.append), max_memory_growth=growth)
    assert steps == []
    check_graphs([graph()], None, Settings(engine="graph", progress=steps.append))
    assert steps[0] == "reading the graphs"


def test_the_groups_that_a_trace_recorded_serve_unless_others_are_given():
    def recorded():
        ranks = [graph(a=reduce("%x"), u=wait("%a")), graph()]
        for rank, module in enumerate(ranks):
            record_groups(module, rank, 2, {"0": [0, 1]})
        return ranks

    alone = [{"0": [0]}, {}]
    assert outcome(check(recorded())) == "deadlock mismatched-message"
    assert outcome(check([graph(a=reduce("%x"), u=wait("%a")), graph()], recorded())) != "unknown"
    assert outcome(check(recorded(), groups=alone)) == "proved"
    assert list(graphs_plan(recorded()).channels) == ["group 0 [0, 1]"]
    assert list(graphs_plan(recorded(), groups=alone).channels) == ["group 0 [0]"]
    with pytest.raises(InputError, match="one dict for each rank"):
        graphs_plan(recorded(), groups=[{}])


def test_an_unknown_transport_is_refused_before_a_graph_is_read(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.fx.check.read_graph", None)
    with pytest.raises(InputError, match="transport must be"):
        check(graph(), transport="mpi")


def test_same_nodes_must_be_a_truth_value():
    with pytest.raises(InputError, match="True or False, not 'no'"):
        check(graph(), graph(), same_nodes="no")


@pytest.mark.parametrize("verdicts_only", [False, True])
def test_a_cause_and_an_edit_are_sought_unless_only_verdicts_are_wanted(verdicts_only):
    before = graph(a=(aten.neg_.default, "%x"), b=(aten.abs.default, "%x"))
    settings = Settings(engine="graph", verdicts_only=verdicts_only)
    [finding] = check_graphs([reordered(before, "b a")], [before], settings).findings
    assert (not finding.blame, not finding.edits) == (verdicts_only, verdicts_only)


def test_each_side_of_a_rewrite_is_weighed_with_its_own_sizes():
    small, large = (aten.sum.default, "%x"), (aten.neg.default, "%x")
    before, after = graph(a=small, b=large, returns="a b"), graph(b=small, a=large, returns="b a")
    options = {"engine": "graph", "same_nodes": False, "max_memory_growth": 0}
    assert outcome(check(after, before, **options)) == "proved"
    heavy = graph(a=large, b=(aten.sum.default, "%z"), returns="b")
    light = graph(a=small, b=(aten.sum.default, "%z"), returns="b")
    assert outcome(check(light, heavy, **options)) == "proved"
    assert outcome(check(heavy, light, **options)) == "memory-growth"
