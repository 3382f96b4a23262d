"""The storage and the bytes that each result is given."""

import operator

import pytest
import torch

from schedproof import declare_effects
from schedproof.specs.fx.aliases import values_of
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.plan.task import LIMIT
from tests.support.fx import aten, c10d, graph, node, reduce, reduce_in_place, reordered, wait

#: A row is 16 bytes.
BASE = torch.ones(8, 4)


def values(module):
    nodes = read_graph(module, values=False)
    return values_of(nodes, {each.name: effects_of(each) for each in nodes})


def places(module, name="r"):
    return [(at.buffer, at.region.start, at.region.stop) for at in values(module)[name].places]


def whole(*storages):
    return [(storage, 0, LIMIT) for storage in storages]


def rows(source, start, stop):
    return (aten.slice.Tensor, source, 0, start, stop)


def item(source, index):
    return (operator.getitem, source, index)


SPLIT = (aten.split.Tensor, "%x", 1)
PAIR = (aten.var_mean.correction, "%x", [0])
PLACES = {
    "a new tensor": (whole("r"), {"r": (aten.neg.default, "%x")}),
    "a number": ([], {"r": (aten.sym_size.int, "%x", 0)}),
    "a number that is an input": ([], {"inputs": {"r": 3}}),
    "rows": ([("x", 16, 48)], {"r": rows("%x", 1, 3)}),
    "rows of rows": ([("x", 32, 48)], {"v": rows("%x", 1, 4), "r": rows("%v", 1, 2)}),
    "rows of an input that starts inside its storage": (
        [("x", 0, 32)],
        {"inputs": {"x": BASE[2:]}, "r": rows("%x", 0, 2)},
    ),
    "an input that shares a storage": ([("a", 32, 64)], {"inputs": {"r": BASE[2:4], "a": BASE}}),
    "rows of such an input": (
        [("a", 48, 64)],
        {"inputs": {"x": BASE[2:4], "a": BASE}, "r": rows("%x", 1, 2)},
    ),
    "a list of inputs": (whole("r[0]", "r[1]"), {"inputs": {"r": [torch.ones(1), torch.ones(1)]}}),
    "a nested list that shares a storage": (
        [("r[0][0]", 0, 16), ("r[0][0]", 16, 32)],
        {"inputs": {"r": [[BASE[0]], BASE[1]]}},
    ),
    "rows of a result in place": (
        [("x", 32, 48)],
        {"v": rows("%x", 1, 4), "w": (aten.neg_.default, "%v"), "r": rows("%w", 1, 2)},
    ),
    "a restrided view": (
        whole("x"),
        {"v": rows("%x", 1, 2), "r": (aten.as_strided.default, "%v", [2], [1])},
    ),
    "rows of what was traced as an alias": (
        [("x", 16, 32)],
        {"v": rows("%x", 1, 3), "c": (aten.contiguous.default, "%v"), "r": rows("%c", 0, 1)},
    ),
    "what may be any argument": (whole("x", "z"), {"r": (aten.type_as.default, "%x", "%z")}),
    "what may be an argument, of which there is none": (whole("r"), {"r": (print,)}),
    "the first piece": ([("x", 0, 16)], {"s": SPLIT, "r": item("%s", 0)}),
    "the first piece, from the end": ([("x", 0, 16)], {"s": SPLIT, "r": item("%s", -4)}),
    "the last piece": ([("x", 48, 64)], {"s": SPLIT, "r": item("%s", 3)}),
    "a piece with no meta": (whole("x"), {"meta": False, "s": SPLIT, "r": item("%s", 1)}),
    "one of two results": (whole("s[1]"), {"s": PAIR, "r": item("%s", 1)}),
    "a result past the end": (whole("s[0]", "s[1]"), {"s": PAIR, "r": item("%s", 2)}),
    "a result before the start": (whole("s[0]", "s[1]"), {"s": PAIR, "r": item("%s", -3)}),
    "a slice of the results": (whole("s[0]", "s[1]"), {"s": PAIR, "r": item("%s", slice(1))}),
    "an item of a written list": (whole("x", "z"), {"r": item(["%x", "%z"], 0)}),
    "a sum of tensors": (whole("r"), {"r": (operator.add, "%x", "%z")}),
    "a sum of written lists": (whole("x", "z"), {"r": (operator.add, ["%x"], ["%z"])}),
    "a repeated list": (whole("s[0]", "s[1]"), {"s": PAIR, "r": (operator.mul, "%s", 2)}),
    "a repeated list with no meta": (
        whole("s"),
        {"meta": False, "s": PAIR, "r": (operator.mul, "%s", 2)},
    ),
    "a repeated list of views with no meta": (
        whole("x"),
        {"meta": False, "s": SPLIT, "r": (operator.mul, "%s", 2)},
    ),
    "a repeated list of what may be any argument": (
        whole("x"),
        {"meta": False, "s": (aten.atleast_2d.Sequence, ["%x"]), "r": (operator.mul, "%s", 2)},
    ),
    "a repeated list with meta of what may be views": (
        whole("x"),
        {"s": (aten.atleast_2d.Sequence, ["%x"]), "r": (operator.mul, "%s", 2)},
    ),
    "a list that is repeated a computed number of times": (
        whole("s[0]", "s[1]"),
        {"s": PAIR, "n": (aten.sym_size.int, "%x", 0), "r": (operator.mul, "%s", "%n")},
    ),
    "a repeated slice of a list with no meta": (
        whole("x"),
        {"meta": False, "s": SPLIT, "t": item("%s", slice(1)), "r": (operator.mul, "%t", 2)},
    ),
    "a repeated slice of a list": (
        whole("s[0]", "s[1]"),
        {"s": PAIR, "t": item("%s", slice(1)), "r": (operator.mul, "%t", 2)},
    ),
    "a list that is repeated twice": (
        whole("x"),
        {"s": (operator.mul, ["%x"], 2), "r": (operator.mul, "%s", 2)},
    ),
    "a product of a piece": (
        whole("r"),
        {"meta": False, "s": SPLIT, "t": item("%s", 0), "r": (operator.mul, "%t", 2)},
    ),
    "a product of a slice of a tensor": (
        whole("r"),
        {"t": item("%x", slice(1)), "r": (operator.mul, "%t", 2)},
    ),
    "a product of a gather": (
        whole("r"),
        {"t": item("%x", [0]), "r": (operator.mul, "%t", 2)},
    ),
    "a transfer's result": (whole("r"), {"r": reduce("%x")}),
    "a transfer in place": ([("x", 16, 32)], {"v": rows("%x", 1, 2), "r": reduce_in_place("%v")}),
    "a transfer in place of no node": (whole("r"), {"r": reduce_in_place(None)}),
    "a transfer into out": (
        whole("z"),
        {"r": (c10d.all_gather_into_tensor_out.default, "%x", 1, "0", {"out": "%z"})},
    ),
    "coalesced transfers": (
        whole("r[0]", "r[1]"),
        {"r": (c10d.all_reduce_coalesced.default, ["%x", "%z"], "sum", "0")},
    ),
    "coalesced transfers of a computed list, in place": (
        whole("s[1]"),
        {"s": PAIR, "y": (c10d.all_reduce_coalesced_.default, "%s", "sum", "0")}
        | {"r": item("%y", 1)},
    ),
}


@pytest.mark.parametrize("case", PLACES)
def test_where_a_result_lies(case):
    expected, nodes = PLACES[case]
    assert places(graph(**nodes)) == expected


@pytest.mark.parametrize(
    ("traced", "result", "doubled"),
    [(3, [], whole("r")), (BASE, whole("x"), whole("r")), ([BASE], whole("x"), whole("x"))],
)
def test_the_meta_says_what_an_unknown_function_returns(traced, result, doubled):
    module = graph(u=(print, "%x"), r=(operator.mul, "%u", 2))
    node(module, "u").meta["val"] = traced
    assert (places(module, "u"), places(module)) == (result, doubled)


def test_a_use_above_its_definition_changes_no_place():
    module = graph(u=rows("%x", 1, 4), v=rows("%u", 1, 3), r=rows("%v", 1, 2))
    assert places(reordered(module, "r v u")) == places(module) == [("x", 48, 64)]


def test_one_attribute_that_is_fetched_twice_is_one_storage():
    module = graph(attributes={"p": torch.eye(2).to_sparse(), "r": torch.eye(2).to_sparse()})
    assert places(module) == whole("r")
    node(module, "r").target = "p"
    assert places(module) == whole("p")


@pytest.mark.parametrize("traced", [torch.ones(4, 4), torch.ones(4, 4).t()])
def test_views_of_a_wait_lie_in_its_argument_whatever_strides_it_was_traced_with(traced):
    module = graph(inputs={"x": BASE}, v=rows("%x", 2, 6), w=wait("%v"), r=rows("%w", 1, 2))
    node(module, "w").meta["val"], node(module, "r").meta["val"] = traced, traced[1:2]
    assert places(module) == [("x", 48, 64)]


@pytest.mark.parametrize("row", [rows("%x", 1, 2), (aten.slice.Tensor, "%x", 0, 1, {"end": 2})])
def test_a_view_that_was_traced_apart_from_its_source_is_found_from_its_arguments(row):
    module = graph(inputs={"x": BASE[2:]}, r=row)
    for traced in (torch.ones(8, 4)[3:4], None):
        node(module, "r").meta["val"] = traced
        assert places(module) == [("x", 16, 32)]


@pytest.mark.parametrize(
    ("view", "traced"),
    [
        (rows("%x", 1, 2), torch.ones(2, 4)),
        (rows("%x", 1, 2), BASE[1:2]),
        ((aten.split.Tensor, "%x", 3), [torch.ones(3, 4), torch.ones(2, 4)]),
        ((aten.split.Tensor, "%x", 3), None),
        ((aten.slice.Tensor, "%x", 0, 1, {"end": 3}), torch.ones(5, 4)),
        ((aten.movedim.int, "%x", 0, 1), torch.ones(4, 6)),
    ],
)
def test_a_view_whose_meta_is_stale_or_that_cannot_be_derived_may_be_all_of_its_source(
    view, traced
):
    module = graph(inputs={"x": BASE[2:]}, r=view)
    node(module, "r").meta["val"] = traced
    assert set(places(module)) == set(whole("x"))


@pytest.mark.parametrize("index", [True, [1, True], slice(1), 9])
def test_a_view_at_what_is_no_index_of_its_source_may_be_all_of_it(index):
    module = graph(r=(aten.select.int, "%x", 0, 1))
    node(module, "r").args, node(module, "r").meta = (node(module, "x"), 0, index), {}
    assert places(module) == whole("x")


def test_each_piece_is_placed_from_the_arguments_if_any_was_traced_apart():
    module = graph(inputs={"x": BASE}, s=(aten.split.Tensor, "%x", 4), r=item("%s", 1))
    node(module, "s").meta["val"] = [BASE[:4], torch.ones(4, 4)]
    assert places(module) == [("x", 64, 128)]


def test_a_traced_view_of_a_wait_is_placed_from_the_waits_own_storage():
    module = graph(inputs={"x": BASE}, w=wait("%x"), r=(aten.movedim.int, "%w", 0, 0))
    traced = torch.ones(8, 4)
    node(module, "w").meta["val"], node(module, "r").meta["val"] = traced, traced[1:2]
    assert places(module) == [("x", 16, 32)]


@pytest.mark.parametrize("meta", [True, False])
@pytest.mark.parametrize(
    "view", [rows("%y", 0, 1), (aten.as_strided.default, "%y", [2], [1]), item("%s", 0)]
)
def test_a_view_of_a_transfers_result_is_in_its_storage(view, meta):
    module = graph(meta=meta, y=reduce("%x"), s=(aten.split.Tensor, "%y", 2), r=view)
    if meta:
        node(module, "y").meta["val"], node(module, "r").meta["val"] = BASE, BASE[:1]
    found = values(module)
    assert (found["r"].storage, found["r"].launched, found["x"].launched) == ("y", True, False)


def test_the_results_of_a_transfer_of_a_computed_list_are_counted_from_its_meta():
    module = graph(s=PAIR, y=(c10d.all_reduce_coalesced.default, "%s", "sum", "0"), r=item("%y", 1))
    node(module, "y").meta["val"] = [torch.ones(4), torch.ones(4)]
    assert (places(module), values(module)["r"].launched) == (whole("y[1]"), True)


def test_pieces_that_cannot_be_placed_are_a_list_of_tensors():
    module = graph(s=SPLIT, t=item("%s", 0), r=(operator.mul, "%t", 2), q=(operator.mul, "%s", 2))
    node(module, "x").meta.clear()
    assert (places(module), places(module, "q")) == (whole("r"), whole(*"xxxx"))


def test_an_index_that_gives_a_number_holds_no_memory():
    module = graph(r=item("%x", 0))
    node(module, "r").meta["val"] = 3
    assert places(module) == []


def test_a_view_with_a_size_that_is_no_integer_is_not_derived():
    module = graph(v=rows("%x", 1, 2), r=(aten.view.default, "%v", [1, 4]))
    node(module, "r").args, node(module, "r").meta = (node(module, "v"), [True, [4]]), {}
    assert places(module) == [("x", 16, 32)]


def declared(**effects):
    def function(first, second):
        raise NotImplementedError

    declare_effects(function, **effects)
    return function


def test_a_declared_launch_that_may_return_its_argument_is_a_launch():
    launch = declared(communicates="collective", aliases=["first"], blocking=False)
    assert values(graph(r=(launch, "%x", 0)))["r"].launched


def test_a_result_traced_in_an_undeclared_argument_may_lie_in_the_declared_one_too():
    module = graph(r=(declared(aliases=["first"]), "%x", "%z"))
    node(module, "r").meta["val"] = node(module, "z").meta["val"]
    assert places(module) == whole("x", "z")


def test_what_may_be_a_tensor_or_joined_lists_is_not_taken_for_a_list():
    found = values(graph(meta=False, r=(operator.add, "%x", "%z")))["r"]
    assert ([place.buffer for place in found.places], found.many) == (["x", "z"], False)


def test_a_view_that_is_traced_before_its_source_is_not_placed_there():
    module = graph(
        inputs={"x": BASE}, low=rows("%x", 4, 8), r=(aten.swapaxes.default, "%low", 0, 1)
    )
    node(module, "r").meta["val"] = BASE[2:6].t()
    assert places(module) == [("x", 64, 128)]


def test_the_pieces_of_a_split_are_not_placed_by_a_stale_trace():
    module = graph(inputs={"x": BASE}, s=(aten.split.Tensor, "%x", 4), r=item("%s", 0))
    node(module, "s").meta["val"] = BASE.split([2, 6])
    [place] = values(module)["r"].places
    assert "its arguments and its meta['val'] disagree" in place.widening.cause


def test_an_unknown_call_borrows_no_memory_from_its_own_views():
    module = graph(u=(print, "%x"), r=(aten.t.default, "%u"))
    node(module, "u").meta["val"], node(module, "r").meta["val"] = BASE, BASE.t()
    assert places(module) == whole("x")


def test_a_tensor_traced_in_an_undeclared_argument_is_not_taken_for_a_list():
    module = graph(r=(declared(), "%x", "%z"))
    node(module, "r").meta["val"] = node(module, "z").meta["val"]
    assert (places(module), values(module)["r"].many) == (whole("z"), False)


def test_a_number_among_the_results_of_a_declared_launch_has_no_memory():
    launch = declared(communicates="collective", aliases=["first"], blocking=False)
    module = graph(s=(launch, "%x", 0), r=item("%s", 1))
    node(module, "s").meta["val"] = (torch.ones(2), 3)
    assert places(module) == []


@pytest.mark.parametrize("blocking", [True, False])
def test_a_launch_with_no_traced_value_has_a_result_for_each_payload(blocking):
    nodes = read_graph(graph(r=(c10d.all_reduce_coalesced.default, ["%x", "%z"], "sum", "0")))
    effects = {each.name: effects_of(each) for each in nodes}
    effects["r"] = effects["r"]._replace(blocking=blocking)
    assert [each.storage for each in values_of(nodes, effects)["r"].items] == ["r[0]", "r[1]"]
