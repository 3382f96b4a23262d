"""A proof states each thing that it takes for granted, and only where it does."""

import torch
from torch import fx

from schedproof import declare_effects
from schedproof.specs.fx.assumptions import assumptions_of
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from tests.support.fx import aten, graph


def assumed(module, words):
    return any(words in line for line in assumptions_of(footprints(read_graph(module))))


def test_only_a_graph_that_calls_a_module_assumes_that_it_keeps_its_mode():
    layers = fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU()))
    assert assumed(layers, "training or evaluation")
    assert not assumed(graph(a=(aten.neg.default, "%x")), "training or evaluation")


def test_sources_are_assumed_apart_only_if_one_is_written():
    words = "traced in different storages"
    assert assumed(graph(a=(aten.neg_.default, "%x")), words)
    assert not assumed(graph(a=(aten.neg.default, "%x"), b=(aten.neg_.default, "%a")), words)
    assert assumed(fx.symbolic_trace(torch.nn.Sequential(torch.nn.BatchNorm1d(4))), words)


def test_a_declaration_is_assumed_where_it_is_called_in_a_body_or_by_a_higher_order_operator():
    @torch.library.custom_op("assumptions_test::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x.add_(1)

    declare_effects(bump)
    target, words = torch.ops.assumptions_test.bump.default, "assumptions_test.bump.default does"
    functional = torch.ops.higher_order.auto_functionalized
    assert assumed(graph(a=(functional, target, {"x": "%x"})), words)
    assert assumed(graph(attributes={"body": graph(a=(target, "%x"))}), words)
    assert not assumed(graph(a=(print, target)), words)


def test_so_is_one_of_a_higher_order_operator_itself(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    declare_effects(torch.ops.higher_order.cond)
    assert assumed(graph(a=(torch.ops.higher_order.cond, "%x")), "higher_order.cond does")
