"""What the checker proves of an FX graph holds when the graph runs."""

from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import fx

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.strategies.graphs import fx_graphs, fx_inputs, fx_mutations
from tests.support.fx import aten, c10d, check, gather, graph, order, reduce, reordered, wait
from tests.support.fx_executor import TIMINGS, Failed, differs, execute, shuffled

pytestmark = pytest.mark.usefixtures("no_copies")

GRAPHS = fx_graphs(min_steps=4) | fx_graphs(min_steps=4, meta=False)
LENGTHS = pytest.mark.parametrize("examples", [50, pytest.param(1500, marks=pytest.mark.nightly)])
HALVES = {"top": (aten.slice.Tensor, "%x", 0, 0, 2), "rest": (aten.slice.Tensor, "%x", 0, 2, 4)}


def sampling(examples):
    """A short run is always seeded: its share of proved orders varies too much by chance."""
    return settings(max_examples=examples, derandomize=examples < 1000 or settings().derandomize)


def overlapped(module):
    return AutoOverlapPass().run(snapshot_graph(module), PassConfig())


def judge(after, before, tally):
    """Checks a new order on a lone rank, on one rank of two, and on both."""
    if order(after) == order(before):
        return
    for ranks in ([after], [after, before], [after, after]):
        baseline = [before] * len(ranks)
        proved = bool(check(ranks, baseline, engine="graph"))
        tally[proved] += 1
        assert not (proved and differs(ranks, baseline)), f"{before.code}\n{after.code}"


@LENGTHS
def test_a_proved_topological_order_keeps_every_bit(examples):
    tally = Counter()

    @sampling(examples)
    @given(GRAPHS, st.integers(0, 2**16))
    def holds(module, seed):
        for moves in (2, None):
            judge(shuffled(module, seed, moves=moves), module, tally)

    holds()
    assert min(tally[True], tally[False]) > examples


@LENGTHS
def test_a_proved_move_to_any_place_keeps_every_bit(examples):
    tally = Counter()

    @sampling(examples)
    @given(GRAPHS, st.data())
    def holds(module, data):
        for _ in range(2):
            judge(data.draw(fx_mutations(module, kinds=["move"])), module, tally)

    holds()
    assert min(tally[True], tally[False]) > examples / 2


@LENGTHS
def test_the_overlap_pass_is_proved_and_keeps_every_bit(examples):
    tally = Counter()

    @sampling(examples)
    @given(GRAPHS)
    def holds(module):
        # With no meta, inputs may share memory, so the drawn order may itself be in doubt.
        bare = not any("val" in node.meta for node in module.graph.nodes)
        doubted = bare and check([module], [module], engine="graph").verdict == "unknown"
        own = Counter()
        judge(overlapped(module), module, own)
        if not doubted:
            assert not own[False], module.code
            tally.update(own)

    holds()
    assert tally[True] > examples / 2


def tensors(bits):
    return [torch.frombuffer(bytearray(data), dtype=torch.float32).view(s) for s, data in bits]


@pytest.mark.parametrize("timing", TIMINGS)
def test_the_executor_computes_each_collective(timing):
    launches = {
        "a": reduce("%x"),
        "b": (c10d.all_gather_into_tensor.default, "%x", 2, "0"),
        "c": (c10d.reduce_scatter_tensor.default, "%x", "sum", 2, "1"),
        "d": (c10d.all_to_all_single.default, "%x", [2, 2], [2, 2], "0"),
        "e": (c10d.broadcast_.default, "%z", 0, "1"),
    }
    waits = {f"w{name}": wait(f"%{name}") for name in launches}
    module = graph(**launches, **waits, returns=" ".join(waits))
    (x0, z0), (x1, _) = (fx_inputs(module, seed=rank) for rank in range(2))
    results = [x0 + x1, torch.cat([x0, x1]), (x0 + x1)[2:], torch.cat([x0[2:], x1[2:]]), z0]
    found = tensors(execute([module, module], timing)[1])
    assert [t.tolist() for t in found] == [t.tolist() for t in (*results, x1, z0)]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "racer",
    [(aten.neg.default, "%y"), (aten.mul_.Tensor, "%x", 3.0)],
    ids=["read before the wait", "write in flight"],
)
def test_the_executor_shows_a_race_only_when_the_transfer_is_late(racer, ranks):
    before = graph(y=gather("%x"), w=wait("%y"), r=racer, returns="w r")
    old, new = [before] * ranks, [reordered(before, "y r w")] * ranks
    assert execute(old, "latest") == execute(old, "earliest") == execute(new, "earliest")
    assert execute(new, "latest") != execute(old, "latest")


def test_the_executor_shows_a_deadlock_and_swapped_sums():
    def pair(group):
        return graph(a=reduce("%x"), u=wait("%a"), b=reduce("%z", group), v=wait("%b"), returns="u")

    with pytest.raises(Failed, match="deadlock"):
        execute([pair("1"), reordered(pair("1"), "b v a u")], "earliest")
    assert differs([pair("0"), reordered(pair("0"), "b v a u")], [pair("0")] * 2)


def assert_wrong_and_not_proved(before, names):
    after = reordered(before, names)
    assert differs([after], [before])
    assert check(after, before).verdict != "proved"


def test_an_input_in_flight_keeps_its_strides():
    before = graph(y=gather("%x"), w=wait("%y"), t=(aten.t_.default, "%x"), returns="w")
    assert_wrong_and_not_proved(before, "y t w")


@pytest.mark.parametrize(
    "reach",
    [
        (aten.as_strided_copy.default, "%top", [4, 4], [4, 1], 0),
        (aten._reshape_alias_copy.default, "%top", [4, 4], [4, 1]),
        (aten.slice_inverse.default, "%top", "%x", 0, 0, 2),
    ],
    ids=lambda call: call[0].__name__,
)
def test_an_operator_that_restrides_reaches_outside_its_view(reach):
    before = graph(
        **HALVES,
        far=reach,
        seen=(aten.clone.default, "%far"),
        write=(aten.add_.Tensor, "%rest", 1.0),
        returns="seen",
    )
    assert_wrong_and_not_proved(before, "top rest write far seen")


@pytest.mark.parametrize(
    "scatter",
    [
        (aten.as_strided_scatter.default, "%top", "%top", [2, 4], [4, 1], 0),
        (aten.slice_scatter.default, "%top", "%top"),
    ],
    ids=lambda call: call[0].__name__,
)
def test_a_scatter_copies_the_whole_storage_of_its_view(scatter):
    before = graph(
        **HALVES,
        copied=scatter,
        whole=(aten.as_strided.default, "%copied", [4, 4], [4, 1], 0),
        write=(aten.add_.Tensor, "%rest", 1.0),
        returns="whole",
    )
    assert_wrong_and_not_proved(before, "top rest write copied whole")


class Cache(torch.nn.Module):
    """Fills its buffer, and returns it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("kept", torch.zeros(4, 4))

    def forward(self, x):
        return self.kept.copy_(x)


def test_a_submodule_may_return_its_own_buffer():
    g = fx.Graph()
    x, z = g.placeholder("x"), g.placeholder("z")
    first = g.create_node("call_module", "cache", (x,), name="first")
    seen = g.create_node("call_function", aten.neg.default, (first,), name="seen")
    second = g.create_node("call_module", "cache", (z,), name="second")
    g.output((seen,))
    before = fx.GraphModule({"cache": Cache()}, g)
    after = snapshot_graph(before)
    named = {node.name: node for node in after.graph.nodes}
    named[second.name].append(named[seen.name])
    report = check(after, before)
    assert differs([after], [before])
    assert report.verdict != "proved"
