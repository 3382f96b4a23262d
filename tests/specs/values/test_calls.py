"""What tells two calls apart, and what does not."""

from types import MappingProxyType

import pytest
import torch

from schedproof.specs.fx.live import read_graph
from schedproof.specs.values.reader import read_values
from tests.support.fx import aten, graph, node
from tests.support.values import compared, judged, said, traced


@pytest.mark.parametrize("name", ["__xor__", "__lshift__", "__rshift__"])
def test_an_operator_that_is_only_named_like_an_in_place_one_has_a_result(name):
    def shifted(by):
        return lambda x: getattr(aten, name).Scalar(x.int(), by).float()

    assert compared(shifted(1), shifted(2)).verdict != "proved"
    assert said(compared(shifted(1), shifted(1))) == "proved"


def test_only_a_pointwise_call_may_write_a_tensor_that_it_also_reads():
    def verdicts(plain, in_place):
        before = traced(lambda x, y: plain(z := x * 2, z, y))
        copied = traced(lambda x, y: in_place(z := x * 2, z.clone(), y))
        itself = traced(lambda x, y: in_place(z := x * 2, z, y))
        return [judged(after, before).verdict == "proved" for after in (copied, itself)]

    assert verdicts(torch.addmm, torch.Tensor.addmm_) == [True, False]
    assert verdicts(torch.addcmul, torch.Tensor.addcmul_) == [True, True]


def test_a_default_may_be_spelt_out_and_an_argument_may_be_named():
    def verdict(*call):
        plain = graph(y=(aten.sum.dim_IntList, "%x", [0]), returns="y")
        return judged(graph(y=(aten.sum.dim_IntList, "%x", *call), returns="y"), plain).verdict

    assert verdict([0], False) == verdict({"keepdim": False, "dim": [0], "dtype": None}) == "proved"
    assert verdict([0], True) == verdict({"dim": [1]}) == "refuted"
    assert verdict([0], {"dtype": torch.float64}) == "refuted"


@pytest.mark.parametrize(("one", "other"), [(1, 1.0), (1, True), (0.0, -0.0)])
def test_numbers_that_python_holds_equal_differ(one, other):
    assert compared(lambda x: (x > 0) * one, lambda x: (x > 0) * other).verdict != "proved"


def test_a_meta_that_an_earlier_pass_left_stale_hides_no_cast():
    before = traced(lambda x: aten._to_copy(x.sum(), dtype=torch.float32))
    after = traced(lambda x: x.sum())
    for module in (before, after):
        node(module, "sum_1").update_kwarg("dtype", torch.float64)
    assert said(judged(after, before)).startswith("refuted: output 0 is float64[]")


def test_an_added_call_that_cannot_run_is_not_proved_though_it_is_dead():
    before, after = (traced(lambda x: x + 1, (4, 3)) for _ in range(2))
    x, *_, output = after.graph.nodes
    with after.graph.inserting_before(output):
        after.graph.call_function(aten.mm.default, (x, x))
    assert judged(after, before).verdict == "unknown"


def on_gpu(index):
    return lambda: torch.empty(4, device=f"cuda:{index}")


def test_a_result_may_not_move_to_another_accelerator():
    def zeros(index):
        return lambda x: torch.zeros(4, device=f"cuda:{index}")

    def like(x):
        return torch.zeros_like(x)

    assert said(compared(like, zeros(1), on_gpu(1))) == "proved"
    for report in (
        compared(like, zeros(0), on_gpu(1)),
        compared(zeros(0), zeros(1)),
        compared(lambda x, y: like(x), lambda x, y: like(y), on_gpu(0), on_gpu(1)),
    ):
        assert said(report) == "unknown: the graphs use more than one accelerator on a rank"


def test_a_copy_to_the_host_may_not_stop_blocking():
    def fetched(non_blocking):
        return lambda x: aten.copy_(torch.empty(4), x, non_blocking) + 1

    assert compared(fetched(False), fetched(True), on_gpu(0)).verdict == "unknown"
    assert compared(fetched(False), fetched(True), (4,)).verdict == "proved"


@pytest.mark.parametrize(("stale", "verdict"), [(False, "proved"), (True, "unknown")])
def test_the_baselines_meta_speaks_for_other_calls_only_if_no_argument_is_stale(stale, verdict):
    def product(**dead):
        inputs = {"m": torch.ones(4, 4), "v": torch.ones(4)}
        nodes = {"n": (aten.neg.default, "%v"), "y": (aten.addmv.default, "%n", "%m", "%v")}
        return graph(inputs=inputs, **dead, **nodes, returns="y")

    before, after = product(), product(d=(aten.addmv.default, "%v", "%m", "%v"))
    if stale:
        node(before, "n").meta["val"] = torch.ones(4).half()
    assert judged(after, before).verdict == verdict


def test_keywords_may_be_held_in_any_mapping():
    plain = read_graph(graph(y=(aten.add.Tensor, "%x", {"other": "%z"}), returns="y"))
    frozen = [each._replace(kwargs=MappingProxyType(each.kwargs)) for each in plain]
    new, old = read_values(frozen, plain)
    assert new.steps == old.steps
