"""What calls of `torch.ops` touch, and what their launches post."""

import sys

import pytest
import torch

from schedproof import declare_effects
from schedproof.specs.ranks.program import Computed
from tests.support.wrappers import listing, wrapper

GAPS = "reinterpret_tensor(x, (2, 2), (8, 1), 0)"
NORM = "aten.native_batch_norm.default(x, None, None, w, w, {}, 0.1, 0.1)"
MAYBE_X = "v = aten.reshape.default(x, [64])"
UNTYPED = "the ranks agree on the types that their wrappers do not state"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("b = aten.add.Tensor(x, w)", "add <x <w >b"),
        ("aten.add.Tensor(x, w)", "add <x <w >add"),
        ("b = aten.add_.Tensor(x, w); b.item()", "add_ <x <w >x; item <x"),
        ("aten.add.out(x, x, out=w).item()", "add <x <x <w >w; item <w"),
        ("aten.max.dim_max(x, 0, max=x, max_values=w)", "max <x <x <w >x >w"),
        ("v = aten.t.default(x); v.item()", "t; item <x~"),
        (f"aten.t.default({GAPS}).item()", "t; item <x[0:40]*~"),
        (f"aten.as_strided.default({GAPS}, [1], [1]).item()", "as_strided; item <x~"),
        (f"{MAYBE_X}; v.zero_()", "reshape <x >v; zero_ >v >x?"),
        (
            f"{MAYBE_X}; u = aten.reshape.default(v, [64]); u.item()",
            "reshape <x >v; reshape <v <x? >u; item <u <v? <x?",
        ),
        ("a, b = aten.sort.default(x); b.item()", "sort <x; item <b"),
        (NORM.format(True), "native_batch_norm <x <w <w >w >w"),
        (NORM.format(False), "native_batch_norm <x <w <w"),
        ("r = c10d.all_reduce(x, 'sum', '0')", "all_reduce <x | >r"),
        ("c10d.all_reduce_(x, 'sum', '0')", "all_reduce_ | >x"),
        (f"c10d.all_reduce_({GAPS}, 'sum', '0')", "all_reduce_ | >x[0:40]~"),
        (
            f"g = c10d.all_gather_into_tensor({GAPS}, 2, '0')",
            "all_gather_into_tensor | <x[0:40]* >g",
        ),
        ("c10d.all_gather_into_tensor_out(x, 2, '0', out=w)", "all_gather_into_tensor_out | <x >w"),
        (
            "r = c10d.all_reduce_coalesced([x, w], 'sum', '0'); wait(r[1])",
            "all_reduce_coalesced <x <w | >r >r#2; wait_tensor finds all_reduce_coalesced",
        ),
        ("s = c10d.isend(x, 1, 0, '0'); wait(x)", "isend | <x >s; wait_tensor finds isend"),
        (
            "r = c10d.all_reduce(x, 'sum', '0'); wait(r); wait(r)",
            "all_reduce <x | >r; wait_tensor finds all_reduce; wait_tensor",
        ),
        ("c10d.irecv(x, 1, 0, '0'); wait(w)", "irecv | >x; wait_tensor"),
        (
            f"{MAYBE_X}; c10d.irecv(x, 1, 0, '0'); wait(v)",
            "reshape <x >v; irecv | >x; wait_tensor finds irecv?",
        ),
        (f"c10d.irecv(w, 1, 0, '0'); {MAYBE_X}; wait(v)", "irecv | >w; reshape <x >v; wait_tensor"),
        (
            f"{MAYBE_X}; c10d.irecv(x, 1, 0, '0'); c10d.all_reduce_(v, 'sum', '0'); wait(v)",
            "reshape <x >v; irecv | >x; all_reduce_ | >v >x?; "
            "wait_tensor finds all_reduce_ finds irecv?",
        ),
        (
            "b = new(); v = aten.reshape.default(b, [64]); c10d.irecv(v, 1, 0, '0'); wait(b)",
            "reshape <b >v; irecv | >v >b?; wait_tensor finds irecv?",
        ),
        (
            "r = c10d.batch_p2p_ops(['isend', 'irecv'], [1, 1], [0, 0], [x, w], '0')",
            "batch_p2p_ops | <x >r; batch_p2p_ops | >w",
        ),
    ],
)
def test_an_operator_touches_what_its_effects_say(body, expected):
    assert listing(body) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("torch.ops.symm_mem.one_shot_all_reduce.default(x, 'sum', '0')", "cannot be modelled"),
        ("torch.ops.nobody.knows.default(x)", "it calls nobody.knows.default, whose effects"),
        ("aten.t_.default(x)", "it changes the layout"),
        ("torch.Event(); aten.split.Tensor(x, 1)[16]", "at most 16 results"),
        ("c10d.all_reduce_coalesced([], 'sum', '0')", "the tensors of its transfer"),
        ("c10d.all_gather_into_tensor_out(x, 2, '0')", "no tensor to fill"),
        ("c10d.batch_p2p_ops(['isend'], [1, 1], [0], [x], '0')", "differ in length"),
        ("c10d.batch_p2p_ops(['isend'], 1, [0], [x], '0')", "differ in length"),
        ("c10d.batch_p2p_ops(['all_reduce'], [1], [0], [x], '0')", "only isend and irecv"),
        ("c10d.batch_p2p_ops([[]], [1], [0], [x], '0')", "only isend and irecv"),
    ],
)
def test_an_operator_that_is_not_known_says_why(body, cause):
    assert cause in wrapper(body).cut


@pytest.mark.parametrize(
    ("sent", "payload"),
    [
        ("x", ("float32", (8, 8))),
        ("new()", ("float32", (8, 8))),
        ("reinterpret_tensor(x, (w.size(0), 0), (1, 1))", ("float32", (None, 0))),
        ("x.view(torch.int32)", ("int32", (8, 8))),
        ("x.view(torch.int16)", ("int16", (None,))),
        ("x.view(torch.int8).view(torch.qint8)", ("qint8", (None,))),
        ("aten.t.default(x)", ("float32", (None,))),
        ("wait(c10d.all_reduce(x, 'sum', '0'))", ("float32", (None,))),
        ("x.clone()", ("", (None,))),
    ],
)
def test_a_launch_posts_the_type_and_the_sizes_that_are_stated(sent, payload):
    read = wrapper(f"c10d.all_reduce_coalesced([{sent}, w], 'sum', '0')")
    *_, launch = read.launches()
    assert launch.call.payloads == (payload, ("float32", (8, 8)))
    assert (UNTYPED in read.paths[0].program.assumptions) == (not payload[0])


def test_a_launch_posts_its_arguments_its_device_and_its_batch():
    exchange, single, batched = wrapper(
        "u0 = w.item(); c10d.all_to_all_single(x, [u0, 4], None, 'tp'); c10d.isend(x, 1, 2, '0')\n"
        "c10d.batch_p2p_ops(['irecv'], [3], [4], [w], 'pp')",
        device="cuda",
    ).launches()
    assert exchange.call.arguments == {
        "output_split_sizes": [Computed("u0"), 4],
        "input_split_sizes": Computed("a value"),
        "group_name": "tp",
    }
    assert batched.call[:2] == ("irecv", {"src": 3, "tag": 4, "group_name": "pp"})
    assert (single.device, single.batch, bool(batched.batch)) == ("cuda", "", True)


@pytest.mark.parametrize(
    ("sent", "out", "parts"),
    [
        ("(x, (2, 4), (4, 1), 24)", "(x, (32,), (1,), 8)", [2]),
        ("(x, (8,), (1,), 4)", "(x, (32,), (1,), 8)", [-0.5]),
        ("(x, (w.size(0),), (1,), 8)", "(x, (32,), (1,), 8)", [0]),
        ("(x, (w.size(0), 2), (2, 1), 8)", "(x, (32,), (1,), 0)", [None]),
        ("(x, (0,), (1,), 8)", "(x, (32,), (1,), 0)", [None]),
        ("(x, (8,), (1,), 8).view(torch.int8)", "(x, (32,), (1,), 0)", [None]),
        ("(x, (8,), (1,), w.size(0))", "(x, (32,), (1,), w.size(0))", [None]),
        ("(x, (8,), (1,), 0)", "(x, (32,), (1,), w.size(0))", [None]),
        ("(w, (8,), (1,), 0)", "(x, (32,), (1,), 0)", []),
    ],
)
def test_an_all_gather_in_place_sends_a_part_of_its_output(sent, out, parts):
    body = (
        f"c10d.all_gather_into_tensor_out(reinterpret_tensor{sent}, 2, '0', "
        f"out=reinterpret_tensor{out}); c10d.all_reduce_(x, 'sum', '0')"
    )
    assert [each.part for each in wrapper(body).paths[0].gathers] == parts


def test_a_declared_launch_has_one_result_of_no_known_type(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    declare_effects(torch.ops.aten.cat.default, communicates="collective")
    body = "b = aten.cat.default([x, w]); c10d.all_reduce_(b, 'sum', '0')"
    assert listing(body, device="cuda") == "cat | <x <w >b; cat after cat; all_reduce_ | >b"
    assert listing(f"torch.Event(); {body}", device="cuda").startswith(
        "+b/0; cat/0 | <x <w >b; cat/0 after cat;"
    )
    assumed = {UNTYPED, "all that aten.cat.default does is declared"}
    assert assumed < set(wrapper(body).paths[0].program.assumptions)
    plain = wrapper("aten.add.Tensor(x, w)").paths[0].program
    assert not any("declared" in each for each in plain.assumptions)


def test_a_declared_launch_writes_what_it_declares_beside_its_result(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    declare_effects(torch.ops.aten.mm.default, communicates="collective", writes=["mat2"])
    assert listing("b = aten.mm.default(x, w)") == "mm | <x >w >b; mm after mm"


def test_a_wait_needs_no_schema(monkeypatch):
    monkeypatch.setitem(sys.modules, "schedproof.specs.fx.node_effects", None)
    assert listing("wait(x)") == "wait_tensor"
    assert "needs the extra" in wrapper("aten.abs.default(x)").cut
