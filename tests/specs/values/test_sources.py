"""The inputs and attributes that two graphs start from."""

import pytest
import torch
from msgspec.structs import replace
from torch import fx

from schedproof.proofs.values.faults import first_fault
from schedproof.specs.fx.live import read_graph
from schedproof.specs.values.program import NotFollowedError
from schedproof.specs.values.reader import read_values
from tests.specs.values.test_sharing import across, add_, neg
from tests.support.fx import graph, node
from tests.support.values import judged, said
from tests.support.written import numbered, rewritten, written


def given(*inputs, function=lambda x, y: neg(x)):
    return written(function, *inputs)


@pytest.mark.parametrize("other", [torch.ones(4, 4).half(), torch.ones(2, 8)])
def test_an_input_keeps_its_type_and_shape(other):
    assert "has another type, shape" in said(
        judged(given(numbered(4, 4), other, function=lambda x, y: x), given())
    )


def test_an_input_keeps_its_default():
    graphs = [given(), given()]
    node(graphs[0], "x1").args = (None,)
    assert "has another type, shape, default" in said(judged(*graphs))


def test_inputs_that_share_a_storage_are_tied_if_a_layout_is_not_known():
    base = numbered(4, 4)
    graphs = [written(f, base, base[1:]) for f in across(lambda x, y: (x, y))]
    assert judged(*graphs).verdict == "refuted"
    sides = [[r._replace(unsettled=r.name == "x1") for r in read_graph(g)] for g in graphs]
    assert first_fault([read_values(*sides)], *([s] for s in sides), None, None)


def test_an_attribute_that_a_pass_adds_may_be_any_input():
    def bumped(**more):
        return graph(attributes={"p": torch.ones(4)}, **more, n=(neg, "%x"), returns="n")

    nodes = {"w": (add_, "%z", 1)}
    late = graph(n=(neg, "%x"), **nodes, returns="n")
    assert judged(graph(**nodes, n=(neg, "%x"), returns="n"), late).verdict == "proved"
    assert judged(bumped(**nodes), late).verdict == "unknown"


def test_a_node_that_stands_above_its_argument_is_not_followed():
    after = given(function=lambda x, y: neg(neg(x)))
    node(after, "neg_default").prepend(node(after, "neg_default_1"))
    assert "uses neg_default before it is made" in said(judged(after, given()))


def test_inputs_are_told_apart_by_their_positions():
    assert rewritten(lambda x, y, z: neg(y), lambda x, y, z: neg(z)).verdict == "refuted"


def test_an_input_that_is_a_tuple_is_followed_item_by_item():
    pair = (lambda xs: neg(xs[0]), lambda xs: neg(xs[1]))
    assert rewritten(*pair, (numbered(4), numbered(4))).verdict == "unknown"
    assert rewritten(pair[0], lambda xs: neg(xs[0].clone()), (numbered(4),)).verdict == "proved"


def test_only_a_whole_storage_of_known_layouts_may_be_restrided():
    base = numbered(4, 4)
    module = written(lambda x, y: x.as_strided((2,), (1,)), base, base[1:])
    records = [r._replace(unsettled=r.name == "x1") for r in read_graph(module)]
    with pytest.raises(NotFollowedError, match="looks outside a view"):
        read_values(records, records)


def test_inputs_lie_at_their_own_offsets_in_a_storage():
    base = numbered(4, 4)
    assert (
        rewritten(lambda x, y: neg(x[1]), lambda x, y: neg(y[0]), base, base[1:]).verdict
        == "proved"
    )


def test_a_layers_weights_may_not_change():
    graphs = (fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 4))) for _ in range(2))
    assert judged(*graphs).verdict == "unknown"


def program(records):
    return read_values(records, records)[0]


def kinds(records):
    read = program(records)
    return {label: read.storages[view.storage].kind for label, view in read.inputs.items()}


def test_the_gaps_of_an_input_count_though_its_repeats_make_up_for_their_size():
    repeated = numbered(4).as_strided((2, 2), (0, 3))
    pair = (lambda x: None, lambda x: [x.as_strided((1,), (1,), 1).fill_(0), None][1])
    assert "the storage of input 0" in said(rewritten(*pair, repeated))


def test_each_item_of_a_tuple_and_each_weight_of_a_layer_is_an_input():
    x, y, *rest = read_graph(given(function=lambda x, y: None))
    assert list(kinds([x._replace(meta=(x.meta, y.meta)), *rest])) == ["input 0[0]", "input 0[1]"]
    layer = read_graph(fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 4))))
    assert set(kinds(layer)) == {"input 0", "attribute 0.weight", "attribute 0.bias"}


def test_inputs_whose_storages_are_not_known_are_not_one_tensor():
    x, y, *rest = read_graph(given())
    unplaced = [each._replace(meta=replace(each.meta, storage=None)) for each in (x, y)]
    assert [view.storage for view in program([*unplaced, *rest]).inputs.values()] == [0, 1]


def test_a_number_is_a_cell_of_one_byte():
    read = program(read_graph(given(numbered(4), 3)))
    cell = read.inputs["input 1"]
    assert (cell.dtype, read.storages[cell.storage].nbytes) == ("", 1)


def test_a_storage_is_free_only_if_nothing_fixes_a_value_in_it():
    fixed = torch.ones(4)
    held = {"p": fixed, "q": torch.nn.Parameter(fixed), "r": torch.nn.Parameter(torch.ones(4))}
    x, z, *rest = read_graph(graph(attributes=held))
    found = kinds([x, z._replace(detail="input 1, fixed at 3"), *rest])
    assert [label for label in found if found[label] == "input"] == ["input 0", "attribute r"]
