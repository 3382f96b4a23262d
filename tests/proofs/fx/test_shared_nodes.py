"""What the names of nodes decide in a rewrite, with and without a proof of its values."""

import operator
from functools import partial

import pytest
import torch

from schedproof import InputError
from tests.support import fx
from tests.support.fx import aten, graph, outcome, reduce, reordered, send, wait

check = partial(fx.check, same_nodes=False, engine="graph")
NEG, DOUBLE, SUM = (
    (aten.neg.default, "%x"),
    (aten.mul.Tensor, "%z", 2),
    (aten.add.Tensor, "%z", "%z"),
)


def test_names_may_be_dealt_afresh_if_the_values_are_the_same():
    before = graph(a=NEG, b=(aten.mm.default, "%a", "%z"), dead=DOUBLE, returns="b")
    after = graph(b=NEG, a=(aten.mm.default, "%b", "%z"), returns="a")
    report = check(after, before)
    assert (outcome(report), report.notes) == (
        "proved",
        ["compared by value: 1 removed node: dead"],
    )


def test_a_pass_may_replace_the_output_node():
    def returning_anew(name):
        module = graph(a=NEG, b=DOUBLE, returns=name)
        *_, output = module.graph.nodes
        module.graph.output(*output.args)
        module.graph.erase_node(output)
        return module

    before = graph(a=NEG, b=DOUBLE, returns="a")
    assert outcome(check(returning_anew("a"), before)) == "proved"
    assert outcome(check(returning_anew("b"), before)) == "changed-value"


def test_a_changed_node_is_refuted_if_the_values_are_not_proved():
    report = check(graph(a=SUM, returns="a"), graph(a=DOUBLE, returns="a"))
    assert (outcome(report), report.claim("same-values").verdict) == ("changed-task", "unknown")


def bumping(operator, returns, **more):
    return graph(a=NEG, b=(operator, "%a", 1), **more, returns=returns)


def test_an_in_place_twin_is_judged_by_its_values():
    plain, twin = aten.add.Tensor, aten.add_.Tensor
    assert outcome(check(bumping(twin, "b"), bumping(plain, "b"))) == "proved"
    assert outcome(check(bumping(twin, "a b"), bumping(plain, "a b"))) == "changed-value"
    report = check(bumping(twin, "b c", c=SUM), bumping(plain, "b d", d=DOUBLE))
    assert report.claim("dependencies").reason.startswith("the pass has put b in place")


def two_reductions():
    return graph(a=reduce("%x"), b=reduce("%z"), v=wait("%a"), w=wait("%b"), returns="v w")


def test_launches_may_be_reordered_only_on_all_ranks_alike():
    before = two_reductions()
    after = reordered(before, "b a v w")
    assert outcome(check(after, before)) == "broken-dependency"
    assert outcome(check([after, after], [before, before])) == "proved"
    assert outcome(check([after, before], [before, before])) == "changed-value"


def test_ranks_keep_the_order_of_conflicts_but_not_of_launches_while_values_are_unknown():
    def ranks(names, **last):
        nodes = {"a": reduce("%x"), "b": reduce("%z"), "v": wait("%a"), "w": wait("%b")}
        module = graph(**nodes, bump=(aten.add_.Tensor, "%x", 0), **last, returns=" ".join(last))
        return [reordered(module, " ".join([names, *last]))] * 2

    before = ranks("a b v w bump", c=DOUBLE)
    report = check(ranks("b a v w bump", d=SUM), before)
    assert [claim.claim for claim in report.claims if claim.verdict != "proved"] == ["same-values"]
    assert outcome(check(ranks("bump a b v w", d=SUM), before)) == "broken-dependency"


def test_a_launch_that_one_rank_drops_leaves_its_peer_waiting():
    before = graph(a=reduce("%x"), w=wait("%a"), n=NEG, returns="n")
    after, groups = graph(n=NEG, returns="n"), [{"0": [0, 1]}] * 2
    assert "deadlock" in outcome(check([before, after], [before] * 2, groups=groups))


def test_a_transfer_that_was_ended_must_end_though_another_is_replaced():
    before = graph(a=reduce("%x"), b=reduce("%z"), w=wait("%b"), returns="a w")
    after = graph(c=reduce("%x"), b=reduce("%z"), returns="c b")
    assert outcome(check([after] * 2, [before] * 2)) == "broken-dependency"


def test_both_sides_need_as_many_ranks():
    with pytest.raises(InputError, match="2 ranks, but the baseline has 1"):
        check([graph(), graph()], [graph()])


def test_values_do_not_excuse_a_node_that_leaves_its_mode():
    def switching(on=False):
        switch = torch._C._set_grad_enabled
        return graph(off=(switch, on), a=NEG, on=(switch, True), returns="a")

    assert check(switching(), switching()).claim("dependencies").verdict == "proved"
    assert outcome(check(reordered(switching(), "off on a"), switching())) == "unknown"
    assert outcome(check(switching(on=True), switching())) == "changed-task"


def test_values_do_not_excuse_a_write_that_autograd_would_notice():
    def saving(names):
        module = graph(
            inputs={"x": torch.ones(4, 4), "z": torch.ones(4, requires_grad=True)},
            top=(aten.select.int, "%x", 0, 0),
            low=(aten.select.int, "%x", 0, 1),
            bump=(aten.add_.Tensor, "%low", 1),
            m=(aten.mul.Tensor, "%top", "%z"),
            returns="m",
        )
        return reordered(module, f"top low {names}")

    assert outcome(check(saving("bump m"), saving("bump m"))) == "proved"
    assert outcome(check(saving("m bump"), saving("bump m"))) == "unknown"


@pytest.mark.parametrize("edit", [("%b", 1), ("%a", 2)])
def test_values_do_not_excuse_a_changed_send(edit):
    def sending(source, peer):
        return graph(a=NEG, b=DOUBLE, s=send(source, peer), w=wait("%s"))

    assert "changed-task" in outcome(check(sending(*edit), sending("%a", 1)))


def test_what_is_sent_counts_though_no_output_shows_it():
    def sending(factor):
        return graph(a=(aten.mul.Tensor, "%x", factor), s=send("%a", 1), w=wait("%s"))

    assert "changed-task" in outcome(check(sending(3), sending(2)))


@pytest.mark.parametrize(("group", "verdict"), [("0", "proved"), ("1", "refuted")])
def test_a_bucket_may_swap_two_launches_only_in_its_own_group(group, verdict):
    first = {"b": reduce("%z", group), "wb": wait("%b")}
    follower = {"f": reduce("%wa", group), "wf": wait("%f")}
    bucket = {
        "ac": (fx.c10d.all_reduce_coalesced.default, ["%x", "%wb"], "sum", "0"),
        "pa": (operator.getitem, "%ac", 0),
        "pc": (operator.getitem, "%ac", 1),
        "wa": wait("%pa"),
        "wc": wait("%pc"),
    }
    last = {"c": reduce("%wb"), "wc": wait("%c")}
    before = graph(a=reduce("%x"), wa=wait("%a"), **follower, **first, **last, returns="wf wc")
    report = check(graph(**first, **bucket, **follower, returns="wf wc"), before)
    assert report.verdict == verdict
    assert ("only if every rank makes the same change" in str(report)) == (verdict == "refuted")


def test_every_rank_must_keep_a_call_while_values_are_unknown():
    before = graph(a=DOUBLE, returns="a")
    report = check([before, graph(b=SUM, returns="b")], [before, before])
    assert report.claim("dependencies").reason == "the graphs share no operator node by name"


def test_shared_nodes_are_ordered_under_the_transport_that_is_asked_for():
    nodes = fx.batch("b", ("s", "isend", 1, "%x"), ("r", "irecv", 1, "%z"))
    nodes |= {"u": wait("%s"), "v": wait("%r")}
    before = graph(**nodes, c=DOUBLE, n=(aten.neg.default, "%z"), returns="c")
    after = graph(**nodes, d=SUM, n=(aten.neg.default, "%z"), returns="d")
    report = check(reordered(after, "b s r u n v d"), before, transport="nccl")
    assert [claim.claim for claim in report.claims if claim.verdict != "proved"] == ["same-values"]
