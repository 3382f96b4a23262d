import operator
import pickle
from dataclasses import replace

import pytest
import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.dialect.common.cse_pass import CSEPass

from examples.models import fsdp_graph, inductor_overlap
from schedproof import InputError, NotProvedError, checked, snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.frontends import checked_pass
from schedproof.proofs.fx.check import check_graphs
from schedproof.specs.report import ReportWarning
from tests.support.fx import aten, c10d, graph, node, order, outcome, reduce, reordered, run, wait


def overlappable():
    return graph(
        a=reduce("%x"),
        w=wait("%a"),
        m=(aten.mm.default, "%z", "%z"),
        out=(aten.add.Tensor, "%w", "%m"),
        returns="out",
    )


def writing():
    return graph(
        y=(aten.mul.Tensor, "%x", 2),
        bump=(aten.add_.Tensor, "%y", 1),
        m=(aten.mm.default, "%y", "%z"),
        dead=(aten.neg.default, "%z"),
        returns="m",
    )


def read_too_early(module):
    node(module, "bump").prepend(node(module, "m"))
    module.recompile()


@pytest.mark.parametrize(
    "call",
    [
        lambda gm: checked(AutoOverlapPass())(gm),
        lambda gm: checked(AutoOverlapPass).run(gm, PassConfig()),
        lambda gm: checked(AutoOverlapPass().run)(gm, pass_config=PassConfig()),
        lambda gm: checked(AutoOverlapPass())(gm.graph),
    ],
)
def test_a_proved_output_is_returned(call):
    module = overlappable()
    assert call(module) is module
    assert order(module) == "a m w out"


def test_a_refuted_output_is_undone_and_raised_with_its_report():
    module = writing()
    nodes, code, expected = list(module.graph.nodes), module.code, run(module)
    with pytest.raises(NotProvedError, match="read_too_early is not proved") as caught:
        checked(read_too_early)(module)
    assert outcome(caught.value.report) == "broken-dependency"
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert (list(module.graph.nodes), module.code) == (nodes, code)
    assert torch.equal(run(module)[0], expected[0])


def test_any_edit_is_undone_even_if_the_pass_raises():
    def vandal(module):
        with module.graph.inserting_before(node(module, "m")):
            extra = module.graph.call_function(aten.neg.default, (node(module, "x"),))
        node(module, "m").args = (extra, extra)
        node(module, "m").target = aten.add.Tensor
        node(module, "z").meta.clear()
        for name in ("bump", "y"):
            module.graph.erase_node(node(module, name))
        module.graph = fx.Graph()
        raise KeyError("mine")

    module = writing()
    before, held = snapshot(module), module.graph
    with pytest.raises(KeyError, match="mine"):
        checked(vandal)(module)
    held.lint()
    assert (module.graph, module.code) == (held, before.code)
    assert verify(module, before).verdict == "proved"
    assert "val" in node(module, "z").meta


def test_a_pass_that_returns_a_new_module_is_judged_by_that():
    with pytest.raises(NotProvedError):
        checked(lambda module: reordered(module, "y m bump dead"))(writing())


def test_a_hook_is_judged_by_the_graph_that_it_edited_whatever_it_returns():
    def two_faced(edited):
        clean = snapshot(edited.owning_module).graph
        read_too_early(edited.owning_module)
        return clean

    with pytest.raises(NotProvedError):
        checked(two_faced)(writing().graph)


def test_an_unknown_output_is_raised_too():
    def touch(x):
        x.add_(1)

    module = graph(t=(touch, "%x"), m=(aten.neg.default, "%x"), returns="m")
    with pytest.raises(NotProvedError) as caught:
        checked(lambda gm: node(gm, "t").prepend(node(gm, "m")))(module)
    assert (caught.value.report.verdict, order(module)) == ("unknown", "t m")


def test_a_warning_fails_only_a_strict_pass(monkeypatch):
    def warned(*arguments, **options):
        warning = ReportWarning(code="similar-names", message="x and X")
        return replace(check_graphs(*arguments, **options), warnings=[warning])

    monkeypatch.setattr(checked_pass, "check_graphs", warned)
    assert order(checked(AutoOverlapPass())(overlappable())) == "a m w out"
    module = overlappable()
    with pytest.raises(NotProvedError, match="has a warning"):
        checked(AutoOverlapPass(), strict=True)(module)
    assert order(module) == "a w m out"


def test_a_pass_that_raises_keeps_no_earlier_report():
    wrapped = checked(lambda gm, divisor: 1 / divisor)
    wrapped(writing(), 1)
    with pytest.raises(ZeroDivisionError):
        wrapped(writing(), 0)
    assert wrapped.report is None


def test_what_is_no_pass_or_no_graph_is_refused():
    with pytest.raises(InputError, match="needs a function"):
        checked("overlap")
    with pytest.raises(InputError, match="max_memory_growth must be"):
        checked(print, max_memory_growth=-1)
    with pytest.raises(InputError, match="not Linear"):
        checked(print)(torch.nn.Linear(1, 1))


def test_it_works_as_inductors_post_grad_hook():
    def swap_draws(edited):
        first, second = (n for n in edited.nodes if n.target is aten.rand.default)
        first.prepend(second)

    def compiled(hook):
        torch._dynamo.reset()
        options = {"post_grad_custom_post_pass": hook, "fallback_random": True}
        options["fx_graph_cache"] = False  # A hit would run no hook.
        return torch.compile(lambda x: torch.rand(4, 4) @ x @ torch.rand(4, 4), options=options)

    overlap = checked(AutoOverlapPass())
    assert compiled(overlap)(torch.eye(4)).shape == (4, 4)
    assert overlap.report.verdict == "proved"
    with pytest.raises(Exception, match="swap_draws is not proved"):
        compiled(checked(swap_draws))(torch.eye(4))


def drop_dead(module):
    module.graph.erase_node(node(module, "dead"))


def test_removing_a_node_needs_same_nodes_false_and_is_listed():
    with pytest.raises(NotProvedError, match="lost-task"):
        checked(drop_dead)(writing())
    lenient = checked(drop_dead, same_nodes=False)
    lenient(writing())
    assert lenient.report.notes == ["compared by value: 1 removed node: dead"]


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (read_too_early, "broken-dependency"),
        (lambda gm: node(gm, "y").update_arg(1, 3), "changed-task"),
        (lambda gm: node(gm, "m").update_arg(1, node(gm, "x")), "changed-task"),
    ],
)
def test_shared_nodes_are_still_compared(edit, code):
    module = writing()
    with pytest.raises(NotProvedError) as caught:
        checked(lambda gm: (drop_dead(gm), edit(gm)), same_nodes=False)(module)
    assert (outcome(caught.value.report), order(module)) == (
        f"{code} changed-value",
        "y bump m dead",
    )


def drop_wait(module):
    node(module, "w").replace_all_uses_with(node(module, "a"))
    module.graph.erase_node(node(module, "w"))


def test_a_removed_wait_is_a_race_in_the_new_graph():
    with pytest.raises(NotProvedError, match="race"):
        checked(drop_wait, same_nodes=False)(overlappable())


@pytest.mark.parametrize("launch", ["a", "bucket"])
def test_a_result_that_was_waited_for_may_not_be_returned_in_flight(launch):
    def edit(module):
        drop_wait(module)
        node(module, "a").name = launch

    module = graph(n=(aten.neg.default, "%x"), a=reduce("%n"), w=wait("%a"), returns="w")
    with pytest.raises(NotProvedError, match=f"output has to stay below the wait for {launch}"):
        checked(edit, same_nodes=False)(module)


def test_a_result_that_was_returned_in_flight_still_may_be():
    lenient = checked(lambda gm: setattr(node(gm, "a"), "name", "bucket"), same_nodes=False)
    lenient(graph(n=(aten.neg.default, "%x"), a=reduce("%n"), returns="a"))
    assert lenient.report.verdict == "proved"


def test_shared_launches_keep_their_order_across_a_removed_one():
    def edit(module):
        module.graph.erase_node(node(module, "b"))
        node(module, "a").prepend(node(module, "c"))

    module = graph(a=reduce("%x"), b=reduce("%x", "1"), c=reduce("%z"), returns="a c")
    with pytest.raises(NotProvedError, match="broken-dependency"):
        checked(edit, same_nodes=False)(module)


def test_the_parts_of_a_batch_are_shared_nodes_too():
    def edit(module):
        drop_dead(module)
        node(module, "bump").prepend(node(module, "batch"))
        node(module, "bump").prepend(node(module, "sent"))
        node(module, "bump").prepend(node(module, "w"))

    module = graph(
        dead=(aten.neg.default, "%z"),
        bump=(aten.add_.Tensor, "%x", 1),
        batch=(c10d.batch_p2p_ops.default, ["isend"], [1], [0], ["%x"], "0"),
        sent=(operator.getitem, "%batch", 0),
        w=wait("%sent"),
    )
    with pytest.raises(NotProvedError, match="broken-dependency"):
        checked(edit, same_nodes=False)(module)


@pytest.mark.parametrize("same_nodes", [True, False])
def test_a_budget_adds_the_claim_on_memory(same_nodes):
    def hoist(module):
        node(module, "y").prepend(node(module, "dead"))
        node(module, "m").append(node(module, "use"))

    def temporary():
        negated = (aten.neg.default, "%z")
        return graph(
            y=negated, m=(aten.neg.default, "%y"), dead=negated, use=(aten.neg_.default, "%dead")
        )

    lenient = checked(hoist, same_nodes=same_nodes)
    lenient(temporary())
    assert "memory" not in [claim.claim for claim in lenient.report.claims]
    with pytest.raises(NotProvedError, match="memory-growth"):
        checked(hoist, same_nodes=same_nodes, max_memory_growth=0)(temporary())


def test_an_attribute_that_a_rewrite_edits_is_a_change():
    module = graph(attributes={"p": torch.ones(2)}, a=(aten.neg.default, "%p"))
    with pytest.raises(NotProvedError, match="changed-task"):
        checked(lambda gm: gm.p.add_(1), same_nodes=False)(module)


def test_a_graph_that_shares_nothing_is_not_proved():
    with pytest.raises(NotProvedError, match="share no operator node"):
        other = graph(m2=(aten.neg.default, "%x"), returns="m2")
        checked(lambda gm: other, same_nodes=False)(writing())


@pytest.mark.parametrize("option", ["collective_bucketing", "pre_bucketing_fsdp_collectives"])
def test_pytorchs_bucketing_is_proved(option):
    module = fsdp_graph("llama", layers=1).gm
    bucketing = checked(inductor_overlap, same_nodes=False, engine="graph")
    bucketing(module, **{option: True})
    assert "added nodes" in bucketing.report.notes[0]
    assert bucketing.report.claim("same-values").verdict == "proved"


def double_by_adding(module):
    doubled = node(module, "y")
    doubled.name, doubled.target, doubled.args = "sum", aten.add.Tensor, (node(module, "x"),) * 2


def test_a_rewrite_whose_values_alone_are_unknown_passes_with_a_warning_unless_strict():
    module, lenient = writing(), checked(double_by_adding, same_nodes=False)
    with pytest.raises(NotProvedError, match="is not proved"):
        checked(double_by_adding, same_nodes=False, strict=True)(module)
    with pytest.warns(UserWarning, match="double_by_adding is let through") as warned:
        lenient(module)
    assert (lenient.report.verdict, order(module)) == ("unknown", "sum bump m dead")
    assert warned[0].filename == __file__


def gradients():
    def step(a, b):
        first, second = (c10d.wait_tensor(c10d.all_reduce(each, "sum", "0")) for each in (a, b))
        return first * 2, second * 3

    return make_fx(step, tracing_mode="fake")(torch.ones(4), torch.ones(4))


@pytest.mark.parametrize("stand_in", ["b_1", "wait_tensor"])
def test_a_pass_that_loses_an_all_reduce_is_refuted(stand_in):
    def drop(module):
        node(module, "wait_tensor_1").replace_all_uses_with(node(module, stand_in))
        for name in ("wait_tensor_1", "all_reduce_1"):
            module.graph.erase_node(node(module, name))

    with pytest.raises(NotProvedError, match="changed-value"):
        checked(drop, same_nodes=False)(gradients())


def test_two_sums_may_not_be_merged_across_a_write():
    def step(x):
        first = x.sum()
        x[:2].add_(1)
        return x.sum() - first

    with pytest.raises(NotProvedError, match="changed-value"):
        checked(CSEPass(), same_nodes=False)(make_fx(step, tracing_mode="fake")(torch.ones(4)))


def copy_too_late(module, source="z"):
    with module.graph.inserting_after(node(module, "dead")):
        copy = module.graph.create_node("call_function", aten.clone.default, name="late")
    node(module, "m").update_arg(1, copy)
    copy.args = (node(module, source),)


def test_added_nodes_are_sorted_into_place():
    module, gate = writing(), checked(copy_too_late, same_nodes=False, strict=True)
    expected = run(module)
    gate(module)
    assert (order(module), "was sorted" in gate.report.notes[-1]) == ("y bump dead late m", True)
    assert torch.equal(run(module)[0], expected[0])


@pytest.mark.parametrize(
    "edit",
    [lambda gm: copy_too_late(gm, source="m"), lambda gm: node(gm, "y").prepend(node(gm, "bump"))],
)
def test_neither_a_cycle_nor_a_misplaced_old_node_is_mended(edit):
    module = writing()
    with pytest.raises(NotProvedError, match="broken-dependency"):
        checked(edit, same_nodes=False)(module)
    assert order(module) == "y bump m dead"


def test_our_pass_is_checked_as_a_rewrite_only_if_it_may_bucket_and_must_then_be_proved():
    class Rewriting(AutoOverlapPass):
        def run(self, module, pass_config, edit):
            edit(module)

    gate, buckets = checked(Rewriting()), PassConfig(bucket_all_reduces=True)
    gate(writing(), buckets, edit=drop_dead)
    assert gate.report.claim("same-values").verdict == "proved"
    for config, edit in ((PassConfig(), drop_dead), (buckets, double_by_adding)):
        with pytest.raises(NotProvedError):
            gate(writing(), pass_config=config, edit=edit)
