import traceback

import pytest
import torch
import torch.distributed as dist
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from examples.models import inductor_overlap, init_group
from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.strategies.graph_builder import Addition, Builder
from schedproof.strategies.graphs import fx_graphs, fx_inputs, fx_mutations
from tests.support.fx import c10d, check, graph, order, outcome, reduce, wait
from tests.support.fx_executor import differs, execute, shuffled

SEARCH = settings(max_examples=2000, derandomize=True, phases=[Phase.generate])


def with_mutant(graphs, **options):
    return graphs.flatmap(lambda g: st.tuples(fx_mutations(g, **options), st.just(g)))


def calls(module):
    return [node for node in module.graph.nodes if hasattr(node.target, "namespace")]


@pytest.fixture(scope="module")
def sample():
    modules = []

    @settings(max_examples=250, derandomize=True)
    @given(fx_graphs(min_steps=6))
    def collect(module):
        modules.append(module)

    collect()
    return modules


@pytest.fixture
def groups():
    yield [init_group(0, 2), dist.new_group([0, 1]).group_name]
    dist.destroy_process_group()


@settings(max_examples=40)
@given(st.data(), st.booleans(), st.integers(2, 4))
def test_graphs_are_proved_and_timing_changes_nothing(data, meta, size):
    ranks = [data.draw(fx_graphs(min_steps=4, meta=meta, group_size=size))] * size
    assert check(ranks, engine="graph").verdict == "proved"
    early, late = (execute(ranks, timing, group_size=size) for timing in ("earliest", "latest"))
    assert early == late


def test_no_result_of_a_coalesced_scatter_is_written_before_the_last_wait():
    steps = [Addition("launch", 0, 0, 12), Addition("wait", 0, 0), Addition("write", 0, 0)]
    module = Builder(["0"], 2, shared_inputs=False, plain=False).module(steps, meta=True)
    assert order(module).split() == [
        *("reduce_scatter_tensor_coalesced_default", "getitem", "getitem_1"),
        *("wait_tensor_default", "wait_tensor_default_1", "mul__tensor"),
    ]
    assert check([module] * 2, engine="graph").verdict == "proved"


def test_graphs_run_on_pytorchs_own_collectives(groups):
    @settings(max_examples=40)
    @given(fx_graphs(min_steps=4, groups=groups))
    def runs(module):
        traced = [node.meta["val"].shape for node in module.graph.output_node().args[0]]
        assert [tensor.shape for tensor in module(*fx_inputs(module))] == traced

    runs()


def test_every_kind_of_node_occurs(sample):
    collectives = (
        "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_ broadcast broadcast_ "
        "all_gather_into_tensor all_gather_into_tensor_out all_gather_into_tensor_coalesced "
        "reduce_scatter_tensor reduce_scatter_tensor_out reduce_scatter_tensor_coalesced "
        "all_to_all_single"
    )
    others = "slice t expand reshape contiguous split as_strided view t_ mul_ copy_ neg uniform_"
    seen = {str(node.target).split(".")[1] for m in sample for node in calls(m)}
    assert set(f"{collectives} {others}".split()) - seen == set()
    waited = {node.args[0].target for m in sample for node in calls(m) if "wait" in node.name}
    assert {torch.ops.aten.t.default, torch.ops.aten.slice.Tensor} <= waited


def test_matmuls_draws_and_collectives_often_come_together(sample):
    rich = [m for m in sample if all(word in m.code for word in ("aten.mm", "aten.rand", "wait"))]
    assert len(rich) > len(sample) / 6


def test_inputs_overlap_as_their_meta_says(sample):
    def shared(x, y):
        return x.untyped_storage() is y.untyped_storage()

    traced = [shared(*(n.meta["val"] for n in list(m.graph.nodes)[:2])) for m in sample]
    assert [shared(*fx_inputs(module)) for module in sample] == traced
    assert set(traced) == {False, True}


def test_meta_is_fake_and_a_wait_hides_its_alias_as_in_a_trace(sample):
    waits = [n for m in sample for n in calls(m) if n.target is c10d.wait_tensor.default]
    assert waits
    for node in waits:
        result, source = node.meta["val"], node.args[0].meta["val"]
        assert isinstance(result, FakeTensor)
        assert result.untyped_storage() is not source.untyped_storage()


@settings(max_examples=10)
@given(fx_graphs(meta=False))
def test_meta_can_be_left_out(module):
    assert not any(node.meta for node in calls(module))


@pytest.mark.usefixtures("no_copies")
def test_the_draws_that_pytorchs_pass_swaps_are_found(groups):
    def swaps_draws(before):
        after = snapshot_graph(before)
        try:
            inductor_overlap(after)
        except RuntimeError as error:  # it has two faults of its own on valid graphs
            assert isinstance(error, RecursionError) or "cyclic extra dep" in str(error)
            return False
        report = check([after] * 2, [before] * 2, engine="graph")
        return "random generator" in str(report) and differs([after] * 2, [before] * 2)

    graphs = fx_graphs(min_steps=8, groups=groups, plain=True)
    assert swaps_draws(find(graphs, swaps_draws, settings=SEARCH))


@pytest.mark.nightly
@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize("wanted", ["race", "assert all(n in self.scheduled"])
def test_pytorchs_pass_fails_on_writes_in_place_and_on_coalesced_collectives(groups, wanted):
    def shows(before):
        after = snapshot_graph(before)
        try:
            inductor_overlap(after)
        except (AssertionError, RuntimeError) as error:
            (raised,) = traceback.extract_tb(error.__traceback__, limit=-1)
            return raised.line.startswith(wanted) and "coalesced" in before.code
        return wanted in outcome(check([after] * 2, [before] * 2, engine="graph"))

    safe = fx_graphs(min_steps=8, groups=groups).filter(lambda g: check([g] * 2, engine="graph"))
    assert shows(find(safe, shows, settings=SEARCH))


def test_pytorchs_pass_recurses_without_end_on_a_safe_graph(groups):
    nodes = {"late": reduce("%x", groups[0]), "a": reduce("%x", groups[0]), "wa": wait("%a")}
    nodes |= {"b": reduce("%wa", groups[1]), "wb": wait("%b"), "wl": wait("%late")}
    module = graph(**nodes, returns="wa wb wl")
    for node in module.graph.nodes:
        node.meta["val"] = FakeTensorMode().from_tensor(torch.ones(4, 4))
    assert check([module] * 2).verdict == "proved"
    with pytest.raises(RecursionError):
        inductor_overlap(module)


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize(
    "wanted", ["proved", "race", "broken-dependency", "changed-task", "lost-task", "extra-task"]
)
def test_each_outcome_occurs_on_one_rank(wanted):
    def shows(pair):
        edited = pair[0].code != pair[1].code
        return edited and wanted in outcome(check(*pair, engine="graph"))

    assert shows(find(with_mutant(fx_graphs()), shows, settings=SEARCH))


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize("wanted", ["deadlock", "mismatched-message"])
def test_each_fault_occurs_between_ranks(wanted):
    def shows(before):
        pairs = ([shuffled(before, seed), before] for seed in range(3))
        return any(wanted in outcome(check(p, [before] * 2, engine="graph")) for p in pairs)

    assert shows(find(fx_graphs(min_steps=8), shows, settings=SEARCH))


def test_graphs_shrink_to_the_nodes_that_matter():
    smallest = find(fx_graphs(max_steps=5), lambda m: "rand" in m.code and "wait" in m.code)
    assert sorted(order(smallest).split()) == [
        "all_reduce_default",
        "rand_default",
        "wait_tensor_default",
    ]


@pytest.mark.usefixtures("no_copies")
def test_a_hidden_operator_gives_an_unknown_verdict():
    def shows(pair):
        return check(pair[0], engine="graph").verdict == "unknown"

    assert "hidden" in find(with_mutant(fx_graphs()), shows, settings=SEARCH)[0].code


@pytest.mark.parametrize(
    "options", [{"max_steps": 0}, {"min_steps": 13}, {"groups": "0"}, {"group_size": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=r"fx_graphs needs"):
        fx_graphs(**options)
