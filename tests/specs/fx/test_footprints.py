"""Each rule of the lowering, as a reorder that it allows or refuses."""

import operator

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from schedproof.specs.fx.footprints import UNSEEN, footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.plan.columns import Mode
from tests.support.fx import (
    aten,
    c10d,
    check,
    gather,
    graph,
    node,
    outcome,
    reduce,
    reduce_in_place,
    reordered,
    wait,
)

BROKEN = "broken-dependency"
#: A pair that the baseline ordered breaks that order when it races.
RACE = "broken-dependency race"


def read(source):
    return (aten.mul.Tensor, source, 2)


def write(target):
    return (aten.add_.Tensor, target, 1)


def rows(source, start, stop):
    return (aten.slice.Tensor, source, 0, start, stop)


def mystery(*args):
    return args


def attention(dropout):
    return (aten._scaled_dot_product_flash_attention_for_cpu.default, "%q", "%q", "%q", dropout)


def swap_last_two(traced=None, **nodes):
    before = graph(**nodes)
    for name, value in (traced or {}).items():
        node(before, name).meta["val"] = value
    *rest, a, b = (name for name in nodes if name not in ("inputs", "meta", "attributes"))
    return check(reordered(before, " ".join([*rest, b, a])), before)


DRAW = (aten.rand.default, [4])
BASE = torch.ones(8, 4)
INDEXED = {"x": torch.ones(4, 4), "i": torch.tensor(0)}
RESET = (aten.zero_.default, "%i")
KEPT = {"p": (mystery, "%x"), "q": (mystery, "%z")}
P_AND_Q = {"a": write("%p"), "b": read("%q")}
SPARSE = aten._sparse_coo_tensor_with_dims_and_tensors.default
HALVES = {"u": rows("%x", 0, 2), "v": rows("%x", 2, 4)}
PAST = (aten.as_strided_copy.default, "%u", [16], [1], 0)
SCATTER = (aten.slice_scatter.default, "%u", "%u")
COLUMNS = {
    "u": (operator.getitem, "%x", (slice(None), slice(2))),
    "v": (operator.getitem, "%x", (..., slice(2, None))),
}
HEADS = (aten.view.default, "%x", [1, 1, 4, 4])
STATISTICS = {"x": torch.ones(4, 4), "m": torch.ones(4), "v": torch.ones(4)}


def batch_norm(training):
    return (aten.native_batch_norm.default, "%x", None, None, "%m", "%v", training, 0.1, 1e-5)


SWAPS = {
    "two reads": ("proved", {"a": read("%x"), "b": read("%x")}),
    "a data edge": (BROKEN, {"a": read("%x"), "b": read("%a")}),
    "a write and a read": (BROKEN, {"a": write("%x"), "b": read("%x")}),
    "other memory": ("proved", {"a": write("%x"), "b": read("%z")}),
    "an overload packet": (BROKEN, {"a": (aten.add_, "%x", 1), "b": read("%x")}),
    "an out argument": (BROKEN, {"a": (aten.neg.out, "%z", {"out": "%x"}), "b": read("%x")}),
    "a write to a list": (
        BROKEN,
        {"a": (aten._foreach_neg_.default, ["%z", "%x"]), "b": read("%x")},
    ),
    "a view": (BROKEN, {"v": (aten.t.default, "%x"), "a": write("%v"), "b": read("%x")}),
    "taking a view": ("proved", {"a": write("%x"), "b": (aten.t.default, "%x")}),
    "an unmarked view": (
        BROKEN,
        {"v": (aten._unsafe_view.default, "%x", [16]), "a": write("%v"), "b": read("%x")},
    ),
    "a reshape, which may copy": (
        BROKEN,
        {"a": write("%x"), "b": (aten.reshape.default, "%x", [16])},
    ),
    "a reshape, which may alias": (
        BROKEN,
        {"v": (aten.reshape.default, "%x", [16]), "a": write("%v"), "b": read("%x")},
    ),
    "a composite that may return its argument": (
        "unknown",
        {"v": (aten.type_as.default, "%x", "%z"), "a": write("%v"), "b": read("%x")},
    ),
    "a change of shape": (BROKEN, {"a": (aten.t_.default, "%x"), "b": (aten.alias.default, "%x")}),
    "disjoint rows": (
        "proved",
        {"u": rows("%x", 0, 2), "v": rows("%x", 2, 4), "a": write("%u"), "b": read("%v")},
    ),
    "overlapping rows": (
        BROKEN,
        {"u": rows("%x", 0, 3), "v": rows("%x", 2, 4), "a": write("%u"), "b": read("%v")},
    ),
    "rows with no meta": (
        "unknown",
        {
            "meta": False,
            "u": rows("%x", 0, 3),
            "v": rows("%x", 2, 4),
            "a": write("%u"),
            "b": read("%v"),
        },
    ),
    "as_strided, which leaves its view": (
        BROKEN,
        {
            "u": rows("%x", 0, 2),
            "v": rows("%x", 2, 4),
            "s": (aten.as_strided.default, "%u", [16], [1]),
            "a": write("%s"),
            "b": read("%v"),
        },
    ),
    "a piece of a split": (
        BROKEN,
        {
            "s": (aten.split.Tensor, "%x", 2),
            "v": (operator.getitem, "%s", 1),
            "a": write("%v"),
            "b": read("%x"),
        },
    ),
    "inputs that overlap": (
        BROKEN,
        {"inputs": {"x": BASE[:5], "z": BASE[4:]}, "a": write("%x"), "b": read("%z")},
    ),
    "inputs side by side": (
        "proved",
        {"inputs": {"x": BASE[:4], "z": BASE[4:]}, "a": write("%x"), "b": read("%z")},
    ),
    "attributes that overlap": (
        BROKEN,
        {"attributes": {"p": BASE[:5], "q": BASE[4:]}, "a": write("%p"), "b": read("%q")},
    ),
    "a tensor as an index": (
        BROKEN,
        {"inputs": INDEXED, "a": (aten.select.int, "%x", 0, "%i"), "b": RESET},
    ),
    "a tensor as a keyword index": (
        BROKEN,
        {"inputs": INDEXED, "a": (aten.select.int, "%x", 0, {"index": "%i"}), "b": RESET},
    ),
    "a tensor as the bound of a slice of a list": (
        BROKEN,
        {
            "inputs": INDEXED,
            "s": (aten.split.Tensor, "%x", 2),
            "a": (operator.getitem, "%s", slice("%i")),
            "b": RESET,
        },
    ),
    "a view of a keyword": ("proved", {"a": write("%x"), "b": (aten.t.default, {"self": "%x"})}),
    "a tensor that only lends its shape": (
        "proved",
        {"a": (aten.view_as.default, "%x", "%z"), "b": write("%z")},
    ),
    "a row that an input chooses": (
        "unknown",
        {
            "inputs": INDEXED | {"i": 0},
            "u": (aten.select.int, "%x", 0, "%i"),
            "v": rows("%x", 2, 4),
            "a": write("%u"),
            "b": read("%v"),
        },
    ),
    "an alias of a keyword": (
        "unknown",
        {
            "v": (c10d._wrap_tensor_autograd.default, {"input": "%x"}),
            "a": write("%v"),
            "b": read("%x"),
        },
    ),
    "a dequantized float": (
        BROKEN,
        {"v": (aten.dequantize.self, "%x"), "a": write("%v"), "b": read("%x")},
    ),
    "the values of a sparse tensor": (
        BROKEN,
        {
            "inputs": {"i": torch.zeros(1, 1).long(), "x": torch.ones(1)},
            "s": (SPARSE, 1, 0, [4], "%i", "%x", {"layout": torch.sparse_coo}),
            "a": write("%x"),
            "b": read("%s"),
        },
    ),
    "a list that grows in place": (
        "unknown",
        {
            "s": (aten.split.Tensor, "%z", 2),
            "j": (operator.iadd, "%s", ["%x"]),
            "g": (operator.getitem, "%j", 2),
            "a": write("%g"),
            "b": read("%x"),
        },
    ),
    "a write that TorchScript's schema leaves out": (
        "unknown",
        {
            "meta": False,
            "a": (aten._no_grad_embedding_renorm_, "%x", "%z", 1.0, 2.0),
            "b": read("%x"),
        },
    ),
    "other memory than an operator of TorchScript's takes": (
        "proved",
        {"a": (aten.cpu.default, "%x"), "b": (aten.rsqrt.default, "%z")},
    ),
    "two wrappers of one tensor": (
        "unknown",
        {"attributes": {name: TwoTensor(BASE, BASE) for name in "pq"}, **P_AND_Q},
    ),
    "a copy that reads past its view": ("unknown", {**HALVES, "a": write("%v"), "b": PAST}),
    "a scatter, which copies past its view": (
        "proved",
        {**HALVES, "a": write("%v"), "b": SCATTER},
    ),
    "a gather by a tensor": (
        BROKEN,
        {"inputs": INDEXED, "a": write("%x"), "b": (operator.getitem, "%x", "%i")},
    ),
    "an item of a list": (
        "proved",
        {"s": (aten.split.Tensor, "%x", 2), "a": write("%x"), "b": (operator.getitem, "%s", 0)},
    ),
    "a slice of a list": (
        "proved",
        {
            "s": (aten.split.Tensor, "%x", 2),
            "a": write("%x"),
            "b": (operator.getitem, "%s", slice(1)),
        },
    ),
    "a gather from what may be a list": (
        BROKEN,
        {
            "meta": False,
            "s": (torch.max, "%x", "%z"),
            "a": write("%s"),
            "b": (operator.getitem, "%s", [0]),
        },
    ),
    "an operator in place": ("proved", {"a": (operator.iadd, "%x", 1), "b": read("%z")}),
    "a write to a computed list": (
        "proved",
        {
            "s": (aten.split.Tensor, "%x", 2),
            "a": (aten._foreach_neg_.default, "%s"),
            "b": read("%z"),
        },
    ),
    "two views of a tensor whose shape changes": (
        "proved",
        {"t": (aten.t_.default, "%x"), "a": (aten.t.default, "%x"), "b": (aten.t.default, "%x")},
    ),
    "a change of the shape of an input in flight": (
        RACE,
        {"y": gather("%x"), "a": wait("%y"), "b": (aten.t_.default, "%x")},
    ),
    "a change of another shape": (
        "proved",
        {"y": reduce("%x"), "a": wait("%y"), "b": (aten.t_.default, "%z")},
    ),
    "columns by an index": (
        "proved",
        {"inputs": {"x": BASE}, "traced": {"u": BASE[:, :2], "v": BASE[:, 2:]}}
        | {**COLUMNS, "a": write("%u"), "b": read("%v")},
    ),
    "taking columns by an index": (
        "proved",
        {"inputs": {"x": BASE}, "traced": {"b": BASE[:, :2]}, "a": write("%x"), "b": COLUMNS["u"]},
    ),
    "an index into what may be no dense tensor": (
        "unknown",
        {"meta": False, "a": write("%x"), "b": COLUMNS["u"]},
    ),
    "a view by an index, with no meta": (
        BROKEN,
        {"meta": False, "u": (operator.getitem, "%x", 0), "a": write("%u"), "b": read("%x")},
    ),
    **{
        f"a write to what {index} gathers": (
            "unknown",
            {
                "inputs": INDEXED,
                "u": (operator.getitem, "%x", index),
                "a": write("%u"),
                "b": read("%x"),
            },
        )
        for index in ("%i", (0, [1]), ((0, 2), 1), slice(0, "%i"))
    },
    "two results of one node, with no meta": (
        "unknown",
        {
            "meta": False,
            "s": (aten.var_mean.correction, "%x", [0]),
            "u": (operator.getitem, "%s", 0),
            "v": (operator.getitem, "%s", 1),
            "a": write("%u"),
            "b": read("%v"),
        },
    ),
    "what Python's += returns": (
        BROKEN,
        {**HALVES, "i": (operator.iadd, "%x", 1), "a": write("%i"), "b": read("%v")},
    ),
    "a reshape that was traced as a copy": (
        "unknown",
        {
            "t": (aten.t.default, "%x"),
            "v": (aten.reshape.default, "%t", [16]),
            "a": write("%v"),
            "b": read("%x"),
        },
    ),
    "a cast with no meta": (
        "unknown",
        {"meta": False, "v": (aten.to.dtype, "%x", torch.half), "a": write("%v"), "b": read("%x")},
    ),
    "a wrapper that was traced as a copy": (
        "unknown",
        {
            "v": (torch.ops.prims.device_put.default, "%x", "cpu"),
            "traced": {"v": torch.ones(4, 4)},
            "a": write("%v"),
            "b": read("%x"),
        },
    ),
    "a look at the shape of an empty view": (
        "unknown",
        {"e": rows("%x", 0, 0), "a": (aten.t_.default, "%x"), "b": (aten.alias.default, "%e")},
    ),
    "an input whose rows lie between each other": (
        "unknown",
        {
            "inputs": {"x": BASE.as_strided([3, 2], [2, 3]), "z": BASE[0, 1]},
            "a": read("%x"),
            "b": write("%z"),
        },
    ),
    "as_strided with no meta": (
        BROKEN,
        {
            "meta": False,
            "s": (aten.as_strided.default, "%x", [2], [1]),
            "a": write("%s"),
            "b": read("%x"),
        },
    ),
    "as_strided at an offset that an input gives": (
        "unknown",
        {
            "inputs": {"x": BASE, "i": 0},
            "v": rows("%x", 0, 1),
            "s": (aten.as_strided.default, "%x", [2], [1], "%i"),
            "a": write("%s"),
            "b": read("%v"),
        },
    ),
    "a change of one view's shape, and a look at another's": (
        "unknown",
        {**HALVES, "a": (aten.t_.default, "%u"), "b": (aten.alias.default, "%v")},
    ),
    "two draws": (BROKEN, {"a": DRAW, "b": DRAW}),
    "attention without dropout": ("proved", {"q": HEADS, "a": DRAW, "b": attention(0.0)}),
    "running statistics": (BROKEN, {"inputs": STATISTICS, "a": batch_norm(True), "b": read("%m")}),
    "frozen statistics": (
        "proved",
        {"inputs": STATISTICS, "a": batch_norm(False), "b": read("%m")},
    ),
    "a read above its wait": (RACE, {"y": reduce("%x"), "a": wait("%y"), "b": read("%y")}),
    "a write to an input in flight": (
        RACE,
        {"y": gather("%x"), "a": wait("%y"), "b": write("%x")},
    ),
    "a read of an input in flight": (
        "proved",
        {"y": reduce("%x"), "a": wait("%y"), "b": read("%x")},
    ),
    "a view of a result in flight": (
        "proved",
        {"y": reduce("%x"), "a": wait("%y"), "b": (aten.t.default, "%y")},
    ),
    "a wait, which aliases": (
        BROKEN,
        {"y": reduce("%x"), "w": wait("%y"), "a": write("%w"), "b": read("%y")},
    ),
    "a wait for the caller's transfer": (BROKEN, {"a": wait("%x"), "b": read("%x")}),
    "a receive, which writes": (
        RACE,
        {"y": (c10d.irecv.default, "%x", 1, 0, "0"), "a": wait("%y"), "b": read("%x")},
    ),
    "a coalesced result": (
        RACE,
        {
            "y": (c10d.all_reduce_coalesced_.default, ["%x", "%z"], "sum", "0"),
            "g": (operator.getitem, "%y", 1),
            "a": wait("%g"),
            "b": read("%z"),
        },
    ),
    "launches on two groups": (BROKEN, {"a": reduce("%x", "0"), "b": reduce("%z", "1")}),
    "a wait raised above a launch": (
        BROKEN,
        {"y": reduce("%x"), "a": reduce("%z"), "b": wait("%y")},
    ),
    "a wait sunk below a launch": (
        "proved",
        {"y": reduce("%x"), "a": wait("%y"), "b": reduce("%z")},
    ),
    "two waits": (
        "proved",
        {"y": reduce("%x"), "u": reduce("%z"), "a": wait("%y"), "b": wait("%u")},
    ),
    "an unknown function's argument": ("unknown", {"a": (mystery, "%x"), "b": read("%x")}),
    "an unknown function and other memory": ("proved", {"a": (mystery, "%x"), "b": read("%z")}),
    "an unknown function and a launch": ("unknown", {"a": (mystery, "%x"), "b": reduce("%z")}),
    "an unknown function and a draw": ("unknown", {"a": (mystery, "%x"), "b": DRAW}),
    "an unknown function's data edge": (BROKEN, {"a": (mystery, "%x"), "b": read("%a")}),
    "an unknown function and an attribute": (
        "unknown",
        {"attributes": {"p": torch.ones(2)}, "a": (mystery, "%x"), "b": read("%p")},
    ),
    "a transfer into what two unknown functions may both return": (
        "unknown",
        {**KEPT, "y": reduce_in_place("%p"), "a": wait("%y"), "b": read("%q")},
    ),
    "a change of shape of what two unknown functions may both return": (
        "unknown",
        {**KEPT, "a": (aten.t_.default, "%p"), "b": read("%q")},
    ),
    "an unknown function and a view of its argument": (
        "unknown",
        {"a": (mystery, "%x"), "b": (aten.t.default, "%x")},
    ),
    "an unknown function's later argument": (
        "unknown",
        {"a": (mystery, "%z", "%x"), "b": write("%x")},
    ),
    "an unknown function and a write": ("unknown", {"a": (mystery, "%x"), "b": write("%z")}),
    "an unknown function and a copy in place": (
        "unknown",
        {"n": read("%z"), "a": (mystery, "%x"), "b": (aten.copy_.default, "%n", "%z")},
    ),
    "a read above its wait, where a shape changes": (
        RACE,
        {"t": (aten.t_.default, "%z"), "y": reduce("%x"), "a": wait("%y"), "b": read("%y")},
    ),
    "an unknown function and a wait": (
        "unknown",
        {"y": reduce("%z"), "a": (mystery, "%x"), "b": wait("%y")},
    ),
    "a write and a draw, beside an unknown function": (
        "proved",
        {"m": (mystery, "%x"), "a": write("%z"), "b": DRAW},
    ),
    "two reads of what unknown functions return": (
        "proved",
        {**KEPT, "a": read("%p"), "b": read("%q")},
    ),
    "a write to what two unknown functions may both return": ("unknown", {**KEPT, **P_AND_Q}),
    "two unknown functions of numbers": (
        "unknown",
        {"inputs": {"x": 1}, "a": (mystery, "%x"), "b": (mystery, "%x")},
    ),
    "two reads under one grad mode": (
        "proved",
        {"g": (torch._C._set_grad_enabled, False), "a": read("%x"), "b": read("%x")},
    ),
    "the grad mode": ("unknown", {"a": (torch._C._set_grad_enabled, False), "b": read("%x")}),
    "a tensor pointed at another storage": (
        "unknown",
        {"s": (aten.set_.source_Tensor, "%x", "%z"), "a": read("%x"), "b": read("%x")},
    ),
}


@pytest.mark.parametrize("case", SWAPS)
def test_swapping_two_nodes(case):
    expected, nodes = SWAPS[case]
    assert outcome(swap_last_two(**nodes)) == expected


def test_a_wait_does_not_cover_an_earlier_transfer_on_its_group():
    module = graph(y=reduce("%x"), u=reduce("%z"), w=wait("%u"), a=read("%y"))
    assert outcome(check(module)) == "race"


def test_a_result_may_be_returned_in_flight():
    assert check(graph(y=reduce("%x"), returns="y")).verdict == "proved"


def test_an_unknown_verdict_names_the_operator():
    report = swap_last_two(a=(mystery, "%x"), b=read("%x"))
    assert "mystery" in report.claim("dependencies").reason


def test_an_unknown_function_may_communicate():
    assert check(graph(a=(mystery, "%x"))).claim("messages").verdict == "unknown"


@pytest.mark.parametrize(("meta", "expected"), [(True, "race"), (False, "unknown")])
def test_a_wait_on_one_result_of_a_node_does_not_cover_another(meta, expected):
    module = graph(
        meta=meta,
        s=(aten.var_mean.correction, "%x", [0]),
        g=(operator.getitem, "%s", 0),
        h=(operator.getitem, "%s", 1),
        y=reduce_in_place("%g"),
        w=wait("%h"),
        a=read("%y"),
    )
    assert outcome(check(module)) == expected


@pytest.mark.parametrize(
    ("meta", "expected"), [(torch.ones, "race"), (lambda _: object(), "unknown")]
)
def test_a_wait_on_one_tensor_of_a_list_input_does_not_cover_another(meta, expected):
    module = graph(
        inputs={"t": [meta(2), meta(2)]},
        g=(operator.getitem, "%t", 0),
        h=(operator.getitem, "%t", 1),
        y=reduce_in_place("%g"),
        w=wait("%h"),
        a=read("%y"),
    )
    assert outcome(check(module)) == expected


def test_a_transfer_that_the_baseline_ended_may_not_be_left_in_flight():
    before = graph(y=reduce_in_place("%x"), w=wait("%y"), u=reduce_in_place("%w"), v=wait("%y"))
    [finding] = check([reordered(before, "y w v u")] * 2, [before] * 2).findings
    assert (finding.code, finding.tasks) == (BROKEN, ["rank0:u", "rank0:output"])


def test_a_pass_cannot_hide_a_conflict_by_dropping_the_layouts():
    before = graph(inputs={"x": BASE[:5], "z": BASE[4:]}, a=write("%x"), b=read("%z"))
    after = reordered(before, "b a")
    for each in after.graph.nodes:
        each.meta.clear()
    assert outcome(check(after, before)) == BROKEN


@pytest.mark.parametrize(
    "restride", [aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_.default]
)
def test_a_scatter_reads_past_its_view_if_its_result_is_restrided(restride):
    before = graph(**HALVES, a=write("%v"), b=SCATTER, c=(restride, "%b", [2], [1]))
    assert outcome(check(reordered(before, "u v b a c"), before)) == "unknown"


@pytest.mark.parametrize(
    ("made", "used"),
    [(read("%u"), (aten.as_strided.default, "%b", [2], [1])), (SCATTER, read("%b"))],
)
def test_no_other_node_reads_past_its_view(made, used):
    before = graph(**HALVES, a=write("%v"), b=made, c=used)
    assert outcome(check(reordered(before, "u v b a c"), before)) == "proved"


def test_a_wait_for_the_callers_transfer_may_cover_its_whole_storage():
    assert outcome(swap_last_two(**HALVES, a=wait("%u"), b=read("%v"))) == "unknown"
    assert (
        outcome(swap_last_two(**HALVES, w=rows("%x", 1, 3), a=wait("%u"), b=read("%w"))) == BROKEN
    )


def modes(footprint):
    return {place.buffer: mode for place, mode in footprint.accesses}


def test_an_unknown_function_may_write_and_reshape_its_argument():
    *_, call, _ = footprints(read_graph(graph(a=(mystery, "%x"))))
    buffers = ["x", "the shape of x", "autograd's version of x", UNSEEN]
    assert modes(call) == dict.fromkeys(buffers, Mode.WRITE)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (
            {"v": (aten.type_as.default, "%x", "%z"), "a": write("%v"), "b": read("%x")},
            "aten.type_as.default, whose effects are not known",
        ),
        (
            {**HALVES, "m": (mystery, "%u"), "a": write("%u"), "b": read("%v")},
            "mystery, whose effects are not known",
        ),
        (
            {**HALVES, "t": (aten.t_.default, "%u"), "a": write("%u"), "b": read("%v")},
            "the layout that t leaves, since aten.t_.default may change",
        ),
    ],
)
def test_an_unknown_verdict_says_what_it_lacks(nodes, reason):
    assert reason in swap_last_two(**nodes).claim("dependencies").reason


def test_an_item_of_a_list_looks_at_no_other():
    module = graph(
        s=(aten.var_mean.correction, "%x", [0]),
        g=(operator.getitem, "%s", 0),
        t=(aten.t_.default, "%g"),
        h=(operator.getitem, "%s", 1),
    )
    assert footprints(read_graph(module))[-2].accesses == []


def test_a_wait_does_not_end_a_blocking_launch_again():
    reshard = (torch.ops._dtensor.shard_dim_alltoall.default, "%x", 0, 1, "0")
    assert awaited_launches(footprints(read_graph(graph(a=reshard, w=wait("%a"))))) == {3: []}
