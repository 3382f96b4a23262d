"""A body is checked as a graph of its own, against its baseline's body."""

from dataclasses import replace
from functools import partial
from operator import getitem

import pytest
import torch
from torch import fx
from torch._higher_order_ops.wrap import tag_activation_checkpoint, wrap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.split_module import split_module
from torch.testing._internal.two_tensor import TwoTensor

from schedproof import NotProvedError, checked, snapshot, verify
from schedproof.proofs.fx.bodies import with_bodies
from schedproof.specs.fx.alike import DistinctGraphs
from schedproof.specs.fx.live import read_graph
from schedproof.specs.report import ReportWarning
from tests.support import fx as support
from tests.support.fx import aten, c10d, graph, node, outcome, reduce, reordered, wait
from tests.support.runs import observed

check = partial(support.check, engine="graph")
HIGHER = torch.ops.higher_order
BROKEN = "broken-dependency"
NEG, BUMP, READ = (aten.neg.default, "%x"), (aten.neg_.default, "%x"), (aten.abs.default, "%z")


def calling(body, call=(wrap, "%f", "%x", "%z"), **more):
    return graph(attributes={"f": body, **more}, run=call)


def judged(body, order, *call, **more):
    after, before = (calling(each, *call, **more) for each in (reordered(body, order), body))
    return check(after, before)


@pytest.mark.parametrize(
    "call",
    [
        (wrap, "%f", "%x", "%z"),
        (tag_activation_checkpoint, "%f", "%x", "%z"),
        (HIGHER.invoke_subgraph, "%f", "name", "%x", "%z"),
        (HIGHER.wrap_with_set_grad_enabled, False, "%f", "%x", "%z"),
        (HIGHER.cond, True, "%g", "%f", ("%x", "%z")),
        (HIGHER.map_impl, "%f", ["%x"], ["%z"]),
        (print, ["%f"]),
    ],
)
def test_a_sound_reorder_inside_is_proved_and_a_wrong_one_names_its_nodes(call):
    draws = {name: (aten.rand.default, [4]) for name in "cd"}
    body = graph(a=NEG, b=READ, **draws, returns="a b c d")
    sound = judged(body, "c b d a", call, g=body)
    assert (outcome(sound), sound.notes) == ("proved", ["checked as a graph of its own: f"])
    [finding] = judged(body, "a b d c", call, g=body).findings
    assert (finding.code, finding.tasks) == (BROKEN, ["f.c", "f.d"])
    assert finding.message.startswith("in f, in the baseline, c writes the random generator")


def test_a_change_inside_says_what_changed_there():
    before, after = (calling(graph(a=(aten.mul.Tensor, "%x", n))) for n in (2, 3))
    [finding] = check(after, before).findings
    assert (finding.code, finding.tasks) == ("changed-task", ["f.a"])
    assert "was aten.mul.Tensor(%x, 2), and is now aten.mul.Tensor(%x, 3)" in finding.message
    assert outcome(check(calling(graph()), before)) == "lost-task"
    held = [calling(graph(attributes={"w": torch.full((1,), n)})) for n in (1, 2)]
    assert check(*held).findings[0].tasks == ["f.w"]


def test_another_body_in_its_place_is_a_change():
    body = graph(a=NEG)
    before, after = calling(body, g=body), calling(body, g=body)
    node(after, "f").target = "g"
    assert check(after, before).findings[0].tasks == ["f"]


def test_bodies_nest_and_each_rank_has_its_own():
    body = graph(a=BUMP, b=NEG, c=READ)
    before = calling(calling(body))
    sound, wrong = (calling(calling(reordered(body, each))) for each in ("c a b", "b a c"))
    assert outcome(check([sound, before], [before, before])) == "proved"
    [finding] = check([sound, wrong, wrong], [before] * 3).findings
    assert finding.tasks == ["rank1:f.f.a", "rank1:f.f.b"]


def test_a_submodule_that_is_a_graph_is_a_body_too():
    def module(body):
        outer = fx.Graph()
        outer.output(outer.call_module("f", (outer.placeholder("x"), outer.placeholder("z"))))
        for each in outer.find_nodes(op="placeholder"):
            each.meta["val"] = torch.ones(4, 4)
        return fx.GraphModule({"f": body}, outer)

    body = graph(a=BUMP, b=NEG, c=READ)
    found = [check(module(reordered(body, each)), module(body)) for each in ("c a b", "b a c")]
    assert list(map(outcome, found)) == ["proved", BROKEN]


def test_a_swap_that_is_wrong_if_the_operands_share_memory_is_proved_only_if_they_do_not():
    body = graph(a=BUMP, b=READ, c=(aten.ones.default, [1]), returns="b")
    swapped, twice = reordered(body, "b a c"), (wrap, "%f", "%x", "%x")
    x = torch.ones(4, 4)
    assert outcome(judged(body, "b a c")) == "proved"
    report = judged(body, "b a c", twice)
    assert report.claim("race-free").reason.startswith("in f, the place of b matters if")
    assert outcome(judged(body, "c a b", twice)) == "proved"
    assert outcome(judged(body, "b a c", (HIGHER.map_impl, "%f", ["%x"], ["%z"]))) == "unknown"
    assert (
        outcome(check(calling(calling(swapped), twice), calling(calling(body), twice))) == "unknown"
    )
    adding = graph(a=(aten.add_.Tensor, "%x", 1), b=READ, returns="b")
    results = [calling(b, twice) for b in (adding, reordered(adding, "b a"))]
    for module in results:
        module.graph.output_node().args = (node(module, "run"),)
        module.recompile()
    assert [int(module(x.clone(), x)[0][0, 0]) for module in results] == [2, 1]


def test_inputs_whose_sharing_the_trace_lost_are_not_apart():
    def outer(body):
        module = calling(body)
        traced = make_fx(lambda x, z: (x, z))(torch.ones(4, 4), torch.ones(4, 4))
        for name, source in zip("xz", traced.graph.nodes, strict=False):
            node(module, name).meta = source.meta
        return module

    body = graph(a=BUMP, b=READ)
    assert outcome(check(outer(reordered(body, "b a")), outer(body))) == "unknown"


@pytest.mark.parametrize(
    "extra",
    [{"attributes": {"w": torch.ones(4, 4)}, "a": (aten.neg_.default, "%w")}, {"a": (print, "%x")}],
)
def test_an_operand_may_be_what_the_body_reaches_by_itself(extra):
    body = graph(**extra, b=READ)
    assert outcome(check(reordered(body, "b a"), body)) == "proved"
    assert outcome(judged(body, "b a")) == "unknown"


def test_an_operand_of_a_subclass_may_do_what_the_body_does_not_show():
    def outer(body):
        inputs = {name: TwoTensor(torch.ones(4, 4), torch.ones(4, 4)) for name in "xz"}
        return graph(inputs=inputs, attributes={"f": body}, run=(wrap, "%f", "%x", "%z"))

    body = graph(a=NEG, b=READ, c=(aten.ones.default, [1]))
    found = [check(outer(reordered(body, each)), outer(body)) for each in ("c a b", "b a c")]
    assert list(map(outcome, found)) == ["proved", "unknown"]


def communicating(**more):
    return graph(y=reduce("%x"), w=wait("%y"), a=READ, b=(aten.neg.default, "%w"), **more)


def test_a_body_that_waits_for_its_own_transfers_is_proved_on_one_rank():
    body = communicating()
    assert outcome(judged(body, "y a w b")) == "proved"
    after, before = calling(reordered(body, "y a w b")), calling(body)
    reason = check([after] * 2, [before] * 2).claim("deadlock-free").reason
    assert reason.startswith("in rank0:f, its launches are not matched across ranks")
    assert outcome(judged(graph(y=reduce("%x"), a=READ), "a y")) == "unknown"
    both = (c10d.all_reduce_coalesced.default, ["%x", "%z"], "sum", "0")
    half = graph(y=both, first=(getitem, "%y", 0), w=wait("%first"))
    assert outcome(judged(half, "y first w")) == "unknown"


def test_a_body_that_is_wrong_as_it_stands_is_refuted_though_it_is_unchanged():
    racy = calling(graph(y=reduce("%x"), a=(aten.neg.default, "%y"), w=wait("%y")))
    assert outcome(check(racy)) == outcome(check(racy, snapshot(racy))) == "race"
    assert outcome(check(calling(racy))) == "race"
    upside_down = reordered(graph(a=NEG, b=(aten.neg.default, "%a")), "b a")
    assert check(calling(upside_down)).findings[0].tasks == ["f.a", "f.b"]


def test_a_write_beside_a_transfer_needs_operands_that_are_apart():
    body = graph(y=reduce("%z"), a=BUMP, w=wait("%y"))
    assert outcome(judged(body, "y a w")) == "proved"
    assert outcome(judged(body, "y a w", (wrap, "%f", "%x", "%x"))) == "unknown"


def test_launches_that_every_rank_swaps_inside_are_no_alarm():
    body = communicating(u=reduce("%z"), v=wait("%u"))
    after, before = calling(reordered(body, "u v y w a b")), calling(body)
    assert outcome(check(after, before)) == BROKEN
    assert outcome(check([after] * 2, [before] * 2)) == "unknown"


def test_growth_inside_a_body_is_growth():
    sums = {"a": NEG, "s": (aten.sum.default, "%a"), "b": NEG, "t": (aten.sum.default, "%b")}
    body = graph(**sums)
    after, before = calling(reordered(body, "a b s t")), calling(body)
    assert outcome(verify(after, before, "graph", max_memory_growth=0.1)) == "memory-growth"
    assert outcome(verify(before, after, "graph", max_memory_growth=0)) == "proved"


def test_a_pass_that_may_remove_nodes_may_do_so_inside():
    def edit(order):
        def run(module):
            module.f = reordered(module.f, order)
            module.f.graph.erase_node(node(module.f, "c"))

        return checked(run, same_nodes=False)

    body = graph(a=BUMP, b=NEG, c=READ, returns="b")
    (sound := edit("a b c"))(calling(body))
    assert "in f, compared by value: 1 removed node: c" in sound.report.notes
    with pytest.raises(NotProvedError, match="broken-dependency: in f"):
        edit("b a c")(calling(body))


def test_a_refused_edit_inside_a_body_is_undone():
    def swap(module):
        node(module.f.f, "a").prepend(node(module.f.f, "b"))
        module.f.f.recompile()

    module = calling(calling(graph(a=BUMP, b=NEG)))
    code = module.f.f.code
    with pytest.raises(NotProvedError, match="broken-dependency"):
        checked(swap)(module)
    assert (support.order(module.f.f), module.f.f.code) == ("a b", code)


def test_a_region_that_communicates_is_matched_once_it_is_inlined():
    class Reducing(torch.nn.Module):
        def forward(self, x):
            with torch.autocast("cpu"):
                return c10d.wait_tensor(c10d.all_reduce(x, "sum", "0"))

    program = torch.export.export(Reducing(), (torch.ones(2),))
    modules = [each.graph_module for each in (program, program.run_decompositions({}))]
    assert [outcome(check([m] * 2, [snapshot(m)] * 2)) for m in modules] == ["unknown", "proved"]


class Region(torch.nn.Module):
    def forward(self, x):
        with torch.autocast("cpu"):
            y = x.clone()
            return x.sin() + x.cos() + y.sum() + y.neg_()


@pytest.mark.parametrize(
    ("upper", "lower", "expected"), [("sin", "cos", "proved"), ("sum_1", "neg_", BROKEN)]
)
def test_an_exported_region_live_and_from_its_archives(upper, lower, expected, tmp_path):
    program = torch.export.export(Region(), (torch.ones(2),))
    module, before = program.graph_module, snapshot(program.graph_module)
    torch.export.save(program, tmp_path / "before.pt2")
    [(name, body)] = module.named_children()
    node(body, upper).prepend(node(body, lower))
    body.recompile()
    torch.export.save(program, tmp_path / "after.pt2")
    assert torch.equal(module(torch.ones(2))[0], before(torch.ones(2))[0]) == (expected == "proved")
    pairs = [(module, before), (tmp_path / "after.pt2", tmp_path / "before.pt2")]
    live, saved = (verify(*pair, "graph", max_memory_growth=1) for pair in pairs)
    assert outcome(live) == outcome(saved) == expected
    assert live.claim("memory") == saved.claim("memory")
    for finding in (*live.findings, *saved.findings):
        assert finding.tasks == [f"{name}.{upper}", f"{name}.{lower}"]
        assert "test_bodies.py:" in finding.where[f"{name}.{lower}"]


class Clearing(torch.nn.Module):
    def forward(self, x, w):
        flat, doubled = x.clone(), w * 2
        with torch.autocast("cpu"):
            left, right = flat[:2], flat[2:]
            right.zero_()
            return left.mul(doubled)


@pytest.mark.parametrize(("trained", "verdict"), [(True, "unknown"), (False, "proved")])
def test_the_caller_shows_that_a_bodys_operands_require_gradients(trained, verdict, tmp_path):
    def inputs():
        return torch.ones(4), torch.ones(2, requires_grad=trained)

    program = torch.export.export(Clearing(), inputs())
    torch.export.save(program, tmp_path / "before.pt2")
    module, before = program.graph_module, snapshot(program.graph_module)
    node(module.submod_1, "mul_1").append(node(module.submod_1, "zero_"))
    module.submod_1.recompile()
    torch.export.save(program, tmp_path / "after.pt2")
    assert (observed(module, inputs) != observed(before, inputs)) == trained
    assert verify(tmp_path / "after.pt2", tmp_path / "before.pt2", "graph").verdict == verdict
    for each in (*module.submod_1.graph.nodes, *before.submod_1.graph.nodes):
        if each.op == "placeholder":
            each.meta = {"val": torch.ones(each.meta["val"].shape)}
    assert verify(module, before, "graph").verdict == verdict


def test_an_unknown_operator_may_return_another_operand():
    def outer(body, *operands):
        kept = {"cached": (print, "%z"), "view": (aten.alias.default, "%cached")}
        kept["copy"] = (aten.clone.default, "%cached")
        return graph(attributes={"f": body}, **kept, run=(wrap, "%f", *operands))

    body = graph(a=BUMP, b=READ)
    found = [
        outcome(check(outer(reordered(body, "b a"), "%x", each), outer(body, "%x", each)))
        for each in ("%cached", "%view", "%copy")
    ]
    assert found == ["unknown", "unknown", "proved"]


def test_a_transfer_that_one_submodule_leaves_to_another_is_not_modelled():
    whole = graph(y=support.gather("%x"), w=wait("%y"), a=BUMP, returns="w a")
    module = split_module(whole, whole, lambda each: int(each.name != "y"))
    before = snapshot(module)
    *_, waiting, writing, _ = module.submod_1.graph.nodes
    waiting.prepend(writing)  # It now writes a tensor that is in flight.
    reason = check(module, before).claim("race-free").reason
    assert reason == "call_module submod_0 cannot be modelled yet"


def ends(rows):
    first, last = rows[:2], rows[-2:]
    return first.add_(1), last.mul_(2)


@pytest.mark.parametrize(
    ("mode", "operand", "verdict"),
    [
        ("real", (aten.clone.default, "%x"), "proved"),
        ("real", (aten.masked_select.default, "%x", "%z"), "unknown"),
        ("fake", (aten.clone.default, "%x"), "proved"),
        ("fake", (aten.slice.Tensor, "%x", 0, 1), "unknown"),
    ],
)
def test_the_ends_of_an_operand_meet_if_it_is_shorter_than_the_body_says(mode, operand, verdict):
    def outer(body):
        inputs = {"x": torch.ones(4), "z": torch.ones(4, dtype=torch.bool)}
        return graph(inputs=inputs, attributes={"f": body}, y=operand, run=(wrap, "%f", "%y"))

    body = make_fx(ends, tracing_mode=mode)(torch.ones(4))
    swapped = reordered(body, "slice_1 slice_2 mul_ add_")
    assert not torch.equal(body(torch.ones(3))[0], swapped(torch.ones(3))[0])
    assert outcome(check(outer(swapped), outer(body))) == verdict


@pytest.mark.parametrize(("shared", "verdict"), [(True, "unknown"), (False, "proved")])
def test_an_input_may_be_a_tensor_that_a_body_holds(shared, verdict):
    held = torch.ones(4, 4)
    body = graph(attributes={"w": held}, a=(aten.neg_.default, "%w"))
    inputs = {"x": held if shared else held.clone(), "z": torch.ones(4, 4)}
    nested = {"f": calling(body)}
    module = graph(inputs=inputs, attributes=nested, run=(wrap, "%f", "%z", "%z"), b=NEG)
    after, before = reordered(module, "b run"), snapshot(module)
    for each in (after, before):  # A snapshot copies attributes, and keeps traced values.
        each.f.f.w = held
    assert outcome(check(after, before)) == verdict


def test_a_body_may_write_a_sparse_attribute_that_its_caller_reads():
    held = {"w": torch.ones(2, 2).to_sparse()}
    body = graph(attributes=held, a=(aten.neg_.default, "%w"))
    steps = {"run": (wrap, "%f", "%x", "%z"), "b": (aten.abs.default, "%w")}
    module = graph(attributes={"f": body, **held}, **steps)
    assert outcome(check(reordered(module, "b run"), module)) == "unknown"


@pytest.mark.parametrize("same_nodes", [True, False])
@pytest.mark.parametrize("inside", [True, False])
def test_untying_two_attributes_is_a_change(inside, same_nodes):
    def untie(module):
        holder = module.f if inside else module
        holder.q = holder.q.clone()

    tied = dict.fromkeys("pq", torch.ones(4))
    body = graph(attributes=tied, a=(aten.neg_.default, "%p"), b=(aten.abs.default, "%q"))
    with pytest.raises(NotProvedError, match=r"changed-task.* in the storage of"):
        checked(untie, same_nodes=same_nodes)(calling(body) if inside else body)


def test_dropping_one_of_two_tied_attributes_changes_no_other_node():
    module = graph(attributes=dict.fromkeys("pq", torch.ones(4)), a=(aten.neg.default, "%p"))
    drop = checked(lambda each: each.graph.erase_node(node(each, "q")), same_nodes=False)
    drop(module)
    assert drop.report.verdict == "proved"


def test_a_doubt_inside_withdraws_each_claim_that_it_concerns():
    tangled = judged(graph(a=BUMP, b=READ), "b a", (wrap, "%f", "%x", "%x"))
    assert [tangled.claim(c).verdict for c in ("race-free", "dependencies")] == ["unknown"] * 2
    body = communicating()
    ranks = check([calling(reordered(body, "y a w b"))] * 2, [calling(body)] * 2)
    assert "not matched across ranks" in ranks.claim("messages").reason


def test_a_broken_dependency_beside_launches_that_every_rank_swaps_stands():
    body = graph(y=reduce("%z"), u=reduce("%z"), w=wait("%y"), v=wait("%u"), a=BUMP, b=NEG)
    for order in ("y u w v b a", "u y w v b a"):
        after, before = calling(reordered(body, order)), calling(body)
        assert outcome(check([after] * 2, [before] * 2)) == BROKEN


def test_the_report_on_a_body_is_merged_into_its_callers():
    def saying(report, word):
        warnings = [ReportWarning(code="hangs-on-nccl", message=word)]
        return replace(report, assumptions=[word], notes=["both", word], warnings=warnings)

    body = graph(a=BUMP, b=NEG)
    node(body, "a").stack_trace = 'File "a.py", line 3'
    inner = saying(check(reordered(body, "b a"), body), "inner")
    outer = saying(check(graph(), graph()), "outer")
    caller = DistinctGraphs().find(read_graph(calling(communicating())))
    report = with_bodies(outer, [caller], None, lambda _: inner, apart=True)
    assert report.assumptions == ["outer", "inner"]
    assert report.notes == ["both", "outer", "in f, inner", "checked as a graph of its own: f"]
    assert [each.message for each in report.warnings] == ["outer", "in f, inner"]
    assert report.claim("dependencies").covered == outer.claim("dependencies").covered
    [finding] = report.findings
    assert (finding.where, finding.evidence) == ({"f.a": "a.py:3"}, None)


def test_a_pass_that_may_add_nodes_has_its_new_and_its_nested_bodies_checked():
    def refusal(before, after):
        with pytest.raises(NotProvedError) as error:
            checked(lambda _: after, same_nodes=False, engine="graph")(before)
        return error.value.report

    racy = graph(y=reduce("%x"), a=(aten.neg.default, "%y"), w=wait("%y"))
    assert outcome(refusal(graph(), calling(racy))) == "race"
    body, twice = graph(a=BUMP, b=READ), (wrap, "%f", "%x", "%x")
    nested = (calling(calling(each), twice) for each in (body, reordered(body, "b a")))
    assert "the place of b matters" in refusal(*nested).claim("dependencies").reason


def test_a_body_that_shares_no_call_with_its_baseline_is_not_proved():
    other = calling(graph(b=READ, returns="b"))
    rewrite = checked(lambda _: other, same_nodes=False, engine="graph")
    with pytest.raises(NotProvedError, match="in f, the graphs share no operator node"):
        rewrite(calling(graph(a=NEG, returns="a")))


def test_a_body_is_no_operand_of_its_own():
    def outcome_on(*operands):
        both_ways = (HIGHER.cond, True, "%f", "%f", operands)
        return outcome(judged(graph(a=BUMP, b=READ), "b a", both_ways))

    assert [outcome_on("%x", "%z"), outcome_on("%x", "%x")] == ["proved", "unknown"]


def test_tying_two_attributes_in_a_rewrite_is_a_change():
    after, before = (
        graph(attributes=held, a=(aten.neg.default, "%p"), b=(aten.abs.default, "%q"))
        for held in (dict.fromkeys("pq", torch.ones(4)), {name: torch.ones(4) for name in "pq"})
    )
    report = check(after, before, same_nodes=False)
    changes = [each.message for each in report.findings if each.code == "changed-task"]
    assert "in the storage of p" in changes[0]


def test_another_value_from_a_body_is_not_refuted_since_its_caller_may_drop_it():
    after, before = graph(a=NEG, b=READ, returns="b"), graph(a=NEG, returns="a")
    assert outcome(check(after, before, same_nodes=False)) == "changed-value"
    claim = check(calling(after), calling(before), same_nodes=False).claim("same-values")
    assert (claim.verdict, claim.reason[:5]) == ("unknown", "in f,")


@pytest.mark.parametrize(("second", "verdict"), [("%z", "proved"), ("%x", "unknown")])
def test_a_new_read_may_pass_a_write_only_if_the_bodys_operands_are_apart(second, verdict):
    bodies = graph(c=READ, a=BUMP, returns="c"), graph(a=BUMP, b=READ, returns="b")
    after, before = (calling(body, (wrap, "%f", "%x", second)) for body in bodies)
    assert check(after, before, same_nodes=False).claim("same-values").verdict == verdict
