"""When the graph that a pass leaves is sorted, and when it is left for the check to show."""

from schedproof import snapshot
from schedproof.frontends.sorting import sort_added_nodes
from tests.support.fx import aten, graph, node, order, reordered

BEFORE = {"a": (aten.neg.default, "%x"), "b": (aten.neg.default, "%a")}


def rewritten(names):
    return reordered(graph(**BEFORE, new=(aten.abs.default, "%b")), names)


def test_a_sorted_graph_runs_in_its_new_order():
    module = rewritten("a new b")
    assert sort_added_nodes(module, graph(**BEFORE))
    assert module.code == rewritten("a b new").code


def test_a_misplaced_old_node_keeps_the_added_ones_from_being_sorted():
    module = rewritten("new b a")
    assert (sort_added_nodes(module, graph(**BEFORE)), order(module)) == (False, "new b a")


def test_an_output_above_the_only_input_stays_there():
    before = graph(inputs={"x": None}, returns="x")
    module = snapshot(before)
    node(module, "x").prepend(node(module, "output"))
    assert not sort_added_nodes(module, before)


def test_a_cycle_is_not_said_to_be_sorted():
    module = rewritten("a b new")
    node(module, "b").args = (node(module, "new"),)
    assert not sort_added_nodes(module, graph(**BEFORE))
