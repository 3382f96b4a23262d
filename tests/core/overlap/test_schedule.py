import random
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from schedproof import InputError, verify
from schedproof.core.overlap import AutoOverlapPass, GraphPass, PassConfig
from schedproof.core.overlap.step import Step
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.strategies.graphs import fx_graphs
from tests.support.fx import aten, c10d, check, gather, graph, node, order, reduce, reordered, wait
from tests.support.limits import sampled_examples

WORK = (aten.neg.default, "%z")


def sandwich(dependent, launch=None):
    view = (aten.t.default, "%x")
    return graph(v=view, y=launch or reduce("%x"), w=wait("%y"), a=WORK, d=dependent, b=WORK)


def overlapped(module, growth=None, **costs):
    """The new order, which is proved. With `costs`, a node that they leave out takes no time."""
    before = snapshot_graph(module)
    cost = (lambda node: costs.get(node.name, 0)) if costs else None
    assert AutoOverlapPass().run(module, PassConfig(True, cost, growth)) is module
    report = verify(module, against=before, engine="graph", max_memory_growth=growth)
    assert report, report
    return order(module)


def simulated(module, cost=None):
    step = Step(module, cost)
    return step.time(range(len(step.nodes)))


DEPENDENTS = {
    "user": sandwich((aten.neg.default, "%w")),
    "result": sandwich((aten.neg.default, "%y")),
    "input": sandwich((aten.add_.Tensor, "%v", 1), gather("%x")),
    "alias": sandwich((aten.neg.default, "%v"), (c10d.all_reduce_.default, "%x", "sum", "0")),
    "launch": sandwich((c10d.all_reduce_.default, "%v", "sum", "1"), gather("%x")),
    "unknown": sandwich((print, "%v")),
}


@pytest.mark.parametrize("kind", DEPENDENTS)
def test_a_wait_stays_above_its_first_dependent(kind):
    module = snapshot_graph(DEPENDENTS[kind])
    AutoOverlapPass()._move_wait_later(module, node(module, "w"))
    assert order(module) == "v y a w d b"
    module = snapshot_graph(DEPENDENTS[kind])
    assert overlapped(module) == "v y a b w d"
    assert module.code.index("b = ") < module.code.index("w = ")


def test_a_wait_with_no_dependent_sinks_to_the_output():
    module = sandwich((aten.neg.default, "%x"))
    AutoOverlapPass()._move_wait_later(module, node(module, "w"))
    assert order(module) == "v y a d b w"


def test_a_launch_rises_with_what_prepares_its_input():
    module = graph(a=WORK, p=(aten.neg.default, "%x"), y=reduce("%p"), w=wait("%y"), returns="a w")
    assert overlapped(module) == "p y a w"


def test_a_wait_sinks_through_views_past_the_end_of_its_transfer():
    nodes = {"y": reduce("%x"), "w": wait("%y"), "v": (aten.t.default, "%w"), "a": WORK, "b": WORK}
    module = graph(**nodes, d=(aten.neg.default, "%v"), returns="a b d")
    assert overlapped(module, y=1, a=5, b=5, d=1) == "y a b w v d"


def two_transfers():
    return graph(
        a=WORK,
        b=WORK,
        y=reduce("%x"),
        w=wait("%y"),
        p=(aten.neg.default, "%w"),
        y2=reduce("%p"),
        w2=wait("%y2"),
        returns="a b w2",
    )


def test_independent_work_is_held_back_for_the_transfer_that_it_fits():
    assert overlapped(two_transfers(), a=2, b=2, y=2, y2=2, p=1) == "y a w p y2 b w2"
    assert overlapped(two_transfers(), a=9, b=2, y=2, y2=9, p=1) == "y b w p y2 a w2"


@pytest.mark.parametrize(("growth", "in_flight"), [(0, 1), (0.34, 2), (None, 4)])
def test_gathers_are_prefetched_as_far_as_the_budget_allows(growth, in_flight):
    nodes = {}
    for i in range(4):
        nodes[f"g{i}"] = (c10d.all_gather_into_tensor.default, "%x", 1, "0")
        nodes[f"w{i}"] = wait(f"%g{i}")
        nodes[f"m{i}"] = (aten.add_.Tensor, "%z", f"%w{i}")
    # Three tensors are live at the input's peak, so a fourth needs a third more.
    names = overlapped(graph(**nodes), growth).split()
    assert sum(name[0] == "g" for name in names[: names.index("m0")]) == in_flight


def test_the_simulator_runs_groups_side_by_side_and_each_in_order():
    def time(group):
        module = graph(y=reduce("%x"), y2=reduce("%z", group), a=WORK, w=wait("%y"), w2=wait("%y2"))
        return simulated(module, lambda node: {"y": 3, "y2": 4, "a": 1}[node.name])

    assert (time("0"), time("1")) == (7, 4)


def test_the_default_cost_counts_flops_and_bytes():
    inputs = {name: torch.empty(4000, 4000, device="meta") for name in "xz"}
    nodes = {"m": (aten.mm.default, "%x", "%z"), "a": WORK, "v": (aten.t.default, "%x")}
    step = Step(graph(inputs=inputs, **nodes, y=reduce("%x"), w=wait("%y")))
    assert step.work[2:5] == [2 + 320, 2 + 64, 0]
    assert [time for _, time in step.transfers.values()] == [20 + 1280]


def _free_tensor_storage(tensor):
    tensor.untyped_storage().resize_(0)


@pytest.mark.parametrize("home", [__name__, "hyper_parallel.compile.passes.fsdp_pass"])
def test_it_takes_upstreams_config_and_graph(home, monkeypatch):
    monkeypatch.setattr(_free_tensor_storage, "__module__", home)
    holder = SimpleNamespace(_free_tensor_storage=_free_tensor_storage)
    monkeypatch.setitem(sys.modules, home, holder)

    def gathered(name, shard):
        launch = (c10d.all_gather_into_tensor, shard, 2, "fsdp")
        return {f"g{name}": launch, f"w{name}": (c10d.wait_tensor, f"%g{name}")}

    module = graph(
        inputs={"x": torch.ones(2, 4), "z": torch.ones(2, 4), "h": torch.ones(64, 4)},
        **gathered(1, "%x"),
        m1=(aten.mm.default, "%h", "%w1"),
        **gathered(2, "%z"),
        m2=(aten.mm.default, "%m1", "%w2"),
        f1=(_free_tensor_storage, "%w1"),
        dw=(aten.neg.default, "%m2"),
        dx=(aten.neg.default, "%m1"),
        r=(c10d.reduce_scatter_tensor, "%dw", "avg", 2, "fsdp"),
        wr=(c10d.wait_tensor, "%r"),
        returns="dx wr",
    )
    before = snapshot_graph(module)
    AutoOverlapPass().run(module, SimpleNamespace(enable_overlap=True))
    at = order(module).split().index
    assert at("g2") < at("m1") < at("w2")
    assert at("m1") < at("f1")
    assert simulated(module) < simulated(before)
    assert verify(module, against=before, engine="graph", max_memory_growth=0.05)


def test_a_config_can_turn_it_off():
    overlap, module = AutoOverlapPass(), sandwich(WORK)
    assert isinstance(overlap, GraphPass)
    assert order(overlap.run(module, SimpleNamespace(enable_overlap=False))) == "v y w a d b"


def test_a_graph_with_no_sizes_is_still_overlapped():
    assert overlapped(graph(y=reduce("%x"), w=wait("%y"), a=WORK, meta=False)) == "y a w"


@pytest.mark.parametrize(
    "growth", [-0.1, float("nan"), "5%", True, pytest.param(10**400, id="no float")]
)
def test_a_bad_budget_is_refused(growth):
    with pytest.raises(InputError, match="max_memory_growth must be"):
        PassConfig(max_memory_growth=growth)


@pytest.mark.parametrize(
    "answer", [None, -1, float("inf"), float("nan"), pytest.param(10**400, id="no float")]
)
def test_a_bad_cost_is_refused_and_the_graph_is_kept(answer):
    module = sandwich(WORK)
    with pytest.raises(InputError, match="the cost of node v must be"):
        AutoOverlapPass().run(module, PassConfig(cost=lambda node: answer))
    assert order(module) == "v y w a d b"


def test_a_use_above_its_definition_is_refused():
    with pytest.raises(InputError, match="node w stands above its input y"):
        AutoOverlapPass().reorder(reordered(sandwich(WORK), "v w y a d b"), PassConfig())


@sampled_examples(every=3)
@given(fx_graphs(), st.integers(0, 99), st.sampled_from([None, 0, 0.05, 0.5]))
def test_any_costs_give_a_proved_order_that_is_no_slower(before, seed, growth):
    def cost(node):
        return random.Random(f"{seed} {node.name}").choice([0, 0, 1, 2, 7])

    module, again = snapshot_graph(before), snapshot_graph(before)
    for copy in (module, again):
        AutoOverlapPass().run(copy, PassConfig(True, cost, growth))
    module.graph.lint()
    assert order(module) == order(again)
    assert simulated(module, cost) <= simulated(before, cost)
    kinds = [node.op == "placeholder" for node in module.graph.nodes]
    assert kinds == sorted(kinds, reverse=True)
    report = verify(module, against=before, engine="graph", max_memory_growth=growth)
    assert report, report
    report = check([module, before], [before, before], engine="graph")
    assert report.verdict == check([before, before], engine="graph").verdict, report


@sampled_examples(every=3)
@given(fx_graphs(), st.integers(0, 99))
def test_the_order_is_proved_where_inputs_may_need_gradients(before, seed):
    def cost(node):
        return random.Random(f"{seed} {node.name}").choice([0, 0, 1, 2, 7])

    for each in before.graph.find_nodes(op="placeholder"):
        each.meta.pop("tensor_meta", None)
    # The drawn order may itself be in doubt, as with a view of a tensor that is in flight.
    assume(verify(before, engine="graph"))
    module = AutoOverlapPass().run(snapshot_graph(before), PassConfig(True, cost))
    report = verify(module, against=before, engine="graph")
    assert report, report
