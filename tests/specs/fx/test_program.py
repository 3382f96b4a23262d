"""The rank program of a graph."""

import pytest
import torch

from schedproof import snapshot, verify
from schedproof.specs.fx.alike import DistinctGraph
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.program import program_of
from schedproof.specs.fx.sizes import Sizes
from schedproof.specs.ranks.program import Computed, Launch, Operator, Return, Wait
from tests.support.fx import aten, batched_exchange, c10d, graph, node, reduce, reordered, wait


def test_each_node_is_an_operator_that_needs_its_inputs():
    module = graph(n=(aten.neg.default, "%x"), a=reduce("%n"), w=wait("%a"), returns="w")
    operators = program_of(read_graph(module)).operators()[2:]
    assert [(type(each), each.name, list(each.needs)) for each in operators] == [
        (Operator, "n", ["x"]),
        (Launch, "a", ["n"]),
        (Wait, "w", ["a"]),
        (Return, "output", ["w"]),
    ]


def test_the_return_is_ordered_with_what_changes_the_shape_of_its_results():
    *_, end = program_of(read_graph(graph(t=(aten.t_.default, "%x"), returns="x"))).operators()
    assert [access.place.buffer for access in end.accesses] == ["the shape of x"]


def test_a_call_holds_no_reference_to_a_node():
    module = graph(a=(c10d.all_to_all_single.default, "%x", [1, "%z"], [2, 2], "0"))
    node(module, "a").update_arg(0, node(graph(), "x"))
    call = program_of(read_graph(module)).operators()[2].call
    assert (call.arguments["output_split_sizes"], call.payloads) == ([1, Computed("%z")], (None,))


def test_a_program_says_what_it_assumes_of_layouts_and_unknown_functions():
    layouts, *_ = program_of(read_graph(graph())).assumptions
    first, *rest = program_of(read_graph(graph(a=(print, "%x")))).assumptions
    assert (first, "traced layouts" in layouts) == (layouts, True)
    assert any(line.startswith("builtins.print can reach no tensor") for line in rest)


def weighed(module, against=None):
    return verify(module, against or snapshot(module), "graph", max_memory_growth=0)


@pytest.mark.parametrize(("name", "held"), [("x", "inputs"), ("tangents_1", "parameters")])
def test_a_program_with_allocations_also_says_what_stays_live(name, held):
    _, layouts, *rest = weighed(graph(inputs={name: torch.ones(1)})).assumptions
    [lifetimes] = [line for line in rest if "stay live throughout" in line]
    assert ("traced layouts" in layouts, lifetimes.split()[0]) == (True, held)


def test_the_parts_of_a_batch_share_its_allocations():
    module = batched_exchange(1)
    x, z = (node(module, name).meta["val"] for name in "xz")
    node(module, "b").meta["val"] = [x, z]
    assert weighed(module).claim("memory").covered.startswith("a peak of 192 live bytes")


def test_a_node_above_its_input_has_no_peak():
    before = graph(a=(aten.neg.default, "%x"), b=(aten.neg.default, "%a"))
    claim = weighed(reordered(before, "b a"), before).claim("memory")
    assert claim.reason == "b stands above one of its inputs"


def test_a_blocking_launch_and_its_wait_share_its_allocations():
    module = graph(a=(torch.ops._dtensor.shard_dim_alltoall.default, "%x", 0, 1, "0"))
    node(module, "a").meta["val"] = torch.ones(4, 4)
    assert weighed(module).claim("memory").covered.startswith("a peak of 192 live bytes")


def test_without_a_budget_nothing_is_assumed_of_memory():
    assert "stay live" not in str(verify(graph(), graph(), "graph"))


def test_allocations_add_their_assumptions_to_the_programs_own():
    def added(module):
        read = DistinctGraph(read_graph(module))
        own = read.program.assumptions
        sized = read.sized(Sizes(module, read.footprints)).assumptions
        assert sized[: len(own)] == own
        return [" ".join(line.split()[:3]) for line in sized[len(own) :]]

    assert added(graph()) == ["inputs stay live"]
    assert added(graph(a=(print, "%x")))[-1] == "no storage is"


def test_a_launch_has_the_device_of_a_view_but_not_of_what_may_have_been_moved():
    def device(call):
        module = graph(y=call, a=reduce("%y"))
        del node(module, "y").meta["val"]
        return program_of(read_graph(module)).operators()[3].device

    assert device((aten.t.default, "%x")) == "cpu"
    assert device((aten._to_copy.default, "%x", {"device": torch.device("meta")})) is None
