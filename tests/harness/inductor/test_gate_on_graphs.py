"""The gate around small passes over a small graph, with no compile."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from examples.models import init_group
from schedproof import NotProvedError
from schedproof.inductor.gate import PassGate, gated
from schedproof.proofs.settings import Settings
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.inductor import c10d

pytestmark = pytest.mark.usefixtures("no_copies")


@pytest.fixture(scope="module")
def traced():
    def step(x, w):
        summed = c10d.all_reduce(x, "sum", "0")
        other = w.neg().abs()
        return c10d.wait_tensor(summed).relu(), other

    init_group(0, 2)
    return make_fx(step, tracing_mode="fake")(torch.ones(2), torch.ones(2))


@pytest.fixture
def gate(traced):
    return PassGate(snapshot_graph(traced), Settings(engine="graph"), "nccl")


def node(gate, name):
    return next(each for each in gate.module.graph.nodes if each.name == name)


def sink_abs(gate):
    node(gate, "wait_tensor").append(node(gate, "abs_1"))


def raise_neg(gate):
    node(gate, "all_reduce").prepend(node(gate, "neg"))


def sink_neg_below_its_user(gate):
    node(gate, "relu").append(node(gate, "neg"))


def swap_arithmetic(gate):
    node(gate, "neg").target = torch.ops.aten.sin.default


def insert_arithmetic(gate):
    with gate.module.graph.inserting_before(node(gate, "neg")):
        gate.module.graph.call_function(torch.ops.aten.sin.default, node(gate, "neg").args)


def skip_arithmetic(gate):
    node(gate, "abs_1").args = node(gate, "neg").args


def skip_the_wait(gate):
    node(gate, "relu").args = (node(gate, "all_reduce"),)


def change_the_reduction(gate):
    node(gate, "all_reduce").update_arg(1, "max")


def make_a_cycle(gate):
    node(gate, "all_reduce").update_arg(0, node(gate, "relu"))


def run(gate, some_pass):
    return gated(gate.module.graph, some_pass.__name__, lambda: some_pass(gate) or "its result")


@pytest.mark.parametrize(
    ("some_pass", "checked"),
    [
        (sink_abs, True),
        (skip_the_wait, True),
        (sink_neg_below_its_user, True),
        (swap_arithmetic, False),
        (skip_arithmetic, False),
        (insert_arithmetic, False),
    ],
)
def test_a_pass_is_checked_if_it_changes_how_a_node_stands_to_communication(
    gate, some_pass, checked
):
    with gate.watching():
        assert run(gate, some_pass) == "its result"
    names = [f"Inductor's pass {some_pass.__name__}"] * checked
    assert [each.source for each in gate.reports] == names
    for report in gate.reports:
        assert report and report.claim("same-values")
        assert any("the transport is NCCL" in each for each in report.assumptions)


@pytest.mark.parametrize("some_pass", [change_the_reduction, make_a_cycle])
def test_a_wrong_pass_raises(gate, some_pass):
    with pytest.raises(NotProvedError, match="the output of Inductor's pass"), gate.watching():
        run(gate, some_pass)


def test_a_change_outside_a_pass_is_placed_among_the_passes(gate):
    with gate.watching():
        sink_abs(gate)
        run(gate, swap_arithmetic)
        raise_neg(gate)
        run(gate, insert_arithmetic)
        skip_the_wait(gate)
    assert [each.source.removeprefix("Inductor's step ") for each in gate.reports] == [
        "before swap_arithmetic",
        "between swap_arithmetic and insert_arithmetic",
        "after insert_arithmetic",
    ]


def test_only_the_watched_graph_is_gated_and_only_while_it_is_watched(gate):
    with gate.watching():
        gated(torch.fx.Graph(), "another graph's", lambda: sink_abs(gate))
    run(gate, raise_neg)
    assert ["step after" in each.source for each in gate.reports] == [True]


def test_a_call_that_may_hide_a_launch_counts_as_communication(gate):
    def hide(gate):
        node(gate, "neg").target = torch.ops.c10d.barrier.default

    with pytest.raises(NotProvedError, match="neg is not the same"), gate.watching():
        run(gate, hide)
