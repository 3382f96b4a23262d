from types import SimpleNamespace

import pytest
from hypothesis import given

from schedproof.core.overlap import AutoOverlapPass, GraphPass, PassConfig
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.strategies.graphs import fx_graphs
from tests.support.fx import aten, c10d, check, graph, node, order, reduce, wait

WORK = (aten.neg.default, "%z")


def sandwich(dependent, launch=None):
    view = (aten.t.default, "%x")
    return graph(v=view, y=launch or reduce("%x"), w=wait("%y"), a=WORK, d=dependent, b=WORK)


@pytest.mark.parametrize(
    "module",
    [
        sandwich((aten.neg.default, "%w")),
        sandwich((aten.neg.default, "%y")),
        sandwich((aten.add_.Tensor, "%v", 1)),
        sandwich((aten.neg.default, "%v"), (c10d.all_reduce_.default, "%x", "sum", "0")),
        sandwich((c10d.all_reduce_.default, "%v", "sum", "1")),
        sandwich((print, "%v")),
    ],
    ids=["user", "result", "input", "alias", "launch", "unknown"],
)
def test_a_wait_sinks_to_its_first_dependent(module):
    before = snapshot_graph(module)
    assert AutoOverlapPass().run(module, PassConfig()) is module
    assert order(module) == "v y a w d b"
    assert module.code.index("a = ") < module.code.index("w = ")
    assert check(module, before).verdict == "proved"


def test_a_wait_with_no_dependent_sinks_to_the_output():
    module = sandwich((aten.neg.default, "%x"))
    AutoOverlapPass()._move_wait_later(module, node(module, "w"))
    assert order(module) == "v y a d b w"


def test_overload_packets_are_waits_too():
    module = graph(y=(c10d.all_reduce, "%x", "sum", "0"), w=(c10d.wait_tensor, "%y"), a=WORK)
    before = snapshot_graph(module)
    assert order(AutoOverlapPass().run(module, PassConfig())) == "y a w"
    assert check(module, before).verdict == "proved"


def test_a_config_can_turn_it_off():
    overlap, module = AutoOverlapPass(), sandwich(WORK)
    assert isinstance(overlap, GraphPass)
    assert order(overlap.run(module, SimpleNamespace(enable_overlap=False))) == "v y w a d b"


@given(fx_graphs())
def test_the_output_is_proved_against_the_input(module):
    before = snapshot_graph(module)
    AutoOverlapPass().run(module, PassConfig())
    module.graph.lint()
    for pair in ((module, before), ([module, before], [before, before])):
        report = check(*pair, engine="graph")
        assert report.verdict == "proved", report
