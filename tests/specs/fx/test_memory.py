"""Which storages each node makes and needs."""

import operator

import pytest
import torch
import torch._inductor.inductor_prims
from torch._higher_order_ops.wrap import wrap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

from schedproof import declare_effects, snapshot, verify
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.memory import Memory
from schedproof.specs.fx.sizes import Sizes
from tests.support.fx import aten, c10d, graph, node, reduce, wait

NEG = (aten.neg.default, "%x")
RESIZE = torch.ops.inductor.resize_storage_bytes_.default
BASE = torch.ones(8, 4)


def lives(module):
    """For each storage: its bytes, and the first and the last node at which it is live."""
    memory, names = memory_of(module), [each.name for each in module.graph.nodes]
    spans = zip(memory.names, memory.bytes, *memory.lifetimes(range(len(names))), strict=True)
    return {name: (size, names[first], names[last]) for name, size, first, last in spans}


def test_inputs_live_throughout_and_share_what_they_were_traced_to_share():
    module = graph(inputs={"x": BASE[:4], "y": torch.ones(1), "z": BASE[4:]}, a=NEG)
    assert lives(module) == {
        "x": (128, "x", "output"),
        "y": (4, "x", "output"),
        "a": (64, "a", "a"),
    }


def test_a_new_result_is_new_whatever_storage_it_was_traced_with():
    module = graph(a=NEG)
    node(module, "a").meta["val"] = node(module, "x").meta["val"]
    assert lives(module)["a"] == (64, "a", "a")


def test_a_view_is_no_new_storage_whatever_it_was_traced_with():
    module = graph(a=NEG, v=(aten.t.default, "%a"), b=(aten.neg.default, "%v"))
    node(module, "v").meta["val"] = torch.ones(4, 4)
    assert (lives(module)["a"], "v" in lives(module)) == ((64, "a", "b"), False)


def test_each_of_several_results_lives_as_long_as_it_is_used():
    module = graph(
        s=(aten.var_mean.correction, "%x", [0]),
        u=(operator.getitem, "%s", -2),
        v=(operator.getitem, "%s", 1),
        b=(aten.neg.default, "%u"),
    )
    node(module, "u").meta["val"] = node(module, "v").meta["val"] = torch.ones(4)
    found = lives(module)
    assert (found["s[0]"], found["s[1]"], "u" in found) == ((16, "s", "b"), (16, "s", "v"), False)


def test_a_wrapper_holds_each_tensor_that_it_wraps():
    module = graph(inputs={"x": TwoTensor(torch.ones(2), torch.ones(2))})
    assert list(lives(module)) == ["x", "x, part 2"]


def test_a_result_of_no_known_size_counts_as_its_largest_input_and_may_hold_them():
    inputs = {"x": torch.ones(4), "z": torch.ones(8)}
    for target, until in ((print, "b"), (aten.cat.default, "u")):
        module = graph(inputs=inputs, meta=True, a=NEG, u=(print, ["%a", "%z"], 7), b=(print, "%u"))
        node(module, "u").target = target
        assert (lives(module)["u"], lives(module)["a"][2]) == ((32, "u", "b"), until)
    assert lives(graph(u=(print,), returns="u"))["u"][0] == 1


def test_a_transfer_holds_its_input_until_each_of_its_results_is_waited_for():
    def coalesced(**waits):
        launch = (c10d.all_reduce_coalesced.default, ["%a", "%z"], "sum", "0")
        items = {name: (operator.getitem, "%y", index) for index, name in enumerate("gh")}
        return lives(graph(a=NEG, k=NEG, y=launch, **items, **waits, late=NEG, returns="k"))

    assert coalesced(u=wait("%g"), v=wait("%h"))["a"] == (64, "a", "v")
    flying = coalesced(u=wait("%g"))
    assert (flying["a"][2], flying["k"][2]) == ("output", "output")


def test_a_wait_needs_its_own_argument_too():
    module = graph(y=reduce("%x"), a=NEG, w=wait("%y"))
    node(module, "w").update_kwarg("after", node(module, "a"))
    assert lives(module)["a"] == (64, "a", "w")


def test_a_row_of_a_tensor_is_not_taken_for_an_item_of_a_list():
    module = graph(a=NEG, g=(operator.getitem, "%a", 0))
    node(module, "g").meta["val"] = torch.ones(4)
    assert lives(module)["g"] == (16, "g", "g")


@pytest.mark.parametrize("tracing", [("real", False), ("real", True), ("fake", True)])
@pytest.mark.parametrize(
    ("part", "is_view"),
    [
        (lambda big: big.chunk(16)[0], True),
        (lambda big: big.unbind()[-1], True),
        (lambda big: big[:1].reshape(-1), True),
        (lambda big: big[:1].to(torch.float32), True),
        (lambda big: torch.einsum("ij->ji", big[:1]), True),
        (lambda big: torch.broadcast_tensors(big[0], big[1])[0], True),
        (lambda big: big[:1].to(torch.float32, copy=True), False),
        (lambda big: big[:2, :2].reshape(-1), False),
    ],
)
def test_a_small_view_keeps_its_base_alive_however_it_was_traced(tracing, part, is_view):
    base = torch.ones(16, 64)
    assert (part(base).untyped_storage().data_ptr() == base.data_ptr()) == is_view
    assert late_sum(part, *tracing) == ("refuted" if is_view else "proved")


def test_a_dropout_that_is_not_training_keeps_its_argument_alive():
    def part(big):
        return torch.dropout(big[:1], 0.5, False)

    assert part(BASE).data_ptr() == BASE.data_ptr()
    assert late_sum(part, "fake", True) == "refuted"


def late_sum(part, mode, pre_dispatch):
    """The verdict on summing a part of one large tensor only once another has been made."""

    def step(x):
        return part(x.repeat(16, 1)).sum(), x.repeat(16, 1).amax()

    module = make_fx(step, tracing_mode=mode, pre_dispatch=pre_dispatch)(torch.ones(64))
    before = snapshot(module)
    node(module, "amax").append(node(module, "sum_1"))
    return verify(module, against=before, max_memory_growth=0.1).claim("memory").verdict


def test_the_results_of_a_transfer_in_place_are_its_arguments_whatever_was_traced():
    module = graph(
        a=NEG,
        b=NEG,
        r=(c10d.all_reduce_coalesced_.default, ["%a", "%b"], "sum", "0"),
        u=(operator.getitem, "%r", 0),
        v=(operator.getitem, "%r", 1),
        s=wait("%u"),
        t=wait("%v"),
        returns="t",
    )
    for name in "uvst":
        node(module, name).meta["val"] = torch.ones(4, 4)
    found = lives(module)
    assert (list(found), found["a"][2], found["b"][2]) == (["x", "z", "a", "b"], "t", "output")


def test_a_called_submodule_holds_its_temporaries():
    body = graph(inputs={"x": BASE}, a=NEG, s=(aten.sum.default, "%a"), returns="s")
    module = graph(inputs={"x": BASE})
    module.f = body
    with module.graph.inserting_before(node(module, "output")):
        module.graph.call_module("f", (node(module, "x"),)).meta["val"] = (torch.ones(()),)
    assert lives(module)["the temporaries of f"] == (128, "f", "f")


def test_each_item_of_a_list_that_is_reduced_in_place_keeps_only_its_own_storage():
    module = graph(
        s=(aten.var_mean.correction, "%x", [0]),
        r=(c10d.all_reduce_coalesced_.default, "%s", "sum", "0"),
        u=(operator.getitem, "%r", 0),
        v=(operator.getitem, "%r", 1),
        p=wait("%u"),
        q=wait("%v"),
        returns="u",
    )
    pair = node(module, "s").meta["val"]
    for name, value in zip("ruvpq", (pair, *pair, *pair), strict=True):
        node(module, name).meta["val"] = value
    found = lives(module)
    assert found["s[0]"][2] == "output" != found["s[1]"][2]


def running(body, *call):
    module = graph(inputs={"x": BASE, "p": torch.tensor(True)}, attributes={"f": body}, run=call)
    node(module, "run").meta["val"] = (torch.ones(()),)
    return module


def test_a_body_that_only_makes_its_result_has_no_temporaries_whatever_its_input_is_named():
    body = graph(inputs={"tangents_1": BASE}, s=(aten.sum.default, "%tangents_1"), returns="s")
    assert "the temporaries of run" not in lives(running(body, wrap, "%f", "%x"))


def test_a_body_that_stands_after_another_argument_has_its_temporaries():
    body = graph(inputs={"x": BASE}, a=NEG, s=(aten.sum.default, "%a"), returns="s")
    module = running(body, torch.ops.higher_order.cond, "%p", "%f", "%f", ["%x"])
    assert lives(module)["the temporaries of run"] == (128, "run", "run")


def memory_of(module):
    found = footprints(read_graph(module))
    return Memory(found, Sizes(module, found))


def test_an_input_is_empty_only_if_it_is_grown_before_any_use():
    assert lives(graph(g=(RESIZE, "%x", 256)))["x"][0] == 0
    assert lives(graph(a=NEG, b=(aten.neg.default, "%z"), g=(RESIZE, "%x", 256)))["x"][0] == 64


def test_the_result_of_the_first_node_is_no_input():
    module = graph(a=(aten.ones.default, [4]), g=(RESIZE, "%a", 0))
    for name in "xz":
        module.graph.erase_node(node(module, name))
    outer = running(module, wrap, "%f")
    assert memory_of(outer).doubt() == ""


def test_a_resized_operand_is_doubted_though_a_temporary_is_resized_later():
    body = graph(inputs={"x": BASE}, a=NEG, g=(RESIZE, "%x", 0), h=(RESIZE, "%a", 0))
    assert memory_of(running(body, wrap, "%f", "%x")).doubt() == "in f, an operand is resized"


def test_a_call_that_may_shrink_two_storages_must_be_the_last_use_of_both():
    def free(first, second):
        raise NotImplementedError

    declare_effects(free, resizes=["first", "second"])
    module = graph(a=NEG, b=NEG, g=(free, "%a", "%b"), returns="b")
    node(module, "g").meta["val"] = 0
    assert memory_of(module).doubt().endswith("the storage that g leaves")


def test_a_resize_to_no_known_size_may_grow_its_storage():
    inputs = {"x": torch.ones(4), "n": 4}
    module = graph(inputs=inputs, g=(aten.resize_.default, "%x", ["%n"]))
    for name in "ng":
        node(module, name).meta.clear()
    found = footprints(read_graph(module))
    sizes = Sizes(module, found)
    assert (sizes.of("g"), Memory(found, sizes)._resizers) == (None, ["g"])


def test_a_rearranged_memory_follows_its_own_uses():
    memory = memory_of(graph(a=NEG))
    other = memory.rearranged([{0}, {0, 1}, {1}], [0, 1], [8, 16])
    assert other.profile(range(3)).tolist() == [8, 24, 16]
    assert memory.profile(range(4)).tolist() == [128, 128, 192, 128]
