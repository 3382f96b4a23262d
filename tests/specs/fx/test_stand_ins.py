"""Running an operator on fake tensors: what it is given, and what is left as it was."""

import pytest
import torch

from schedproof.specs.fx.stand_ins import StandIn, _mode, disagreement, faking
from tests.support.fx import aten


def like(tensor):
    return StandIn(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


X = like(torch.ones(2, 3))


def test_a_stand_in_has_its_device_and_on_request_its_strides():
    columns = like(torch.ones(2, 3, dtype=torch.half, device="meta").t())
    with faking():
        strided, dense = columns.tensor(), columns.tensor(strided=False)
    assert like(strided) == columns
    assert like(dense) == like(torch.ones(3, 2, dtype=torch.half, device="meta"))


def test_a_string_names_a_method():
    assert disagreement("sum", (X, 0), {}, like(torch.ones(3))) == ""
    assert disagreement("sum", (X, 0), {}, X).endswith("but its inputs give float32[3]")


def test_strides_are_tried_as_traced_then_dense_then_under_autocast():
    seen = []

    def spy(x):
        seen.append((x.stride(), torch.is_autocast_enabled("cpu")))
        return x.new_empty(len(seen))

    fault = disagreement(spy, (like(torch.ones(3, 2).t()),), {}, X)
    assert seen == [((1, 2), False), ((3, 1), False), ((1, 2), True)]
    assert fault == "it is traced as float32[2, 3], but its inputs give float32[1]"


def test_the_callers_autocast_is_set_aside_and_restored():
    seen = []

    def spy(x):
        seen.append(torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"))
        return x.sum()

    def mode():
        return torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")

    with torch.autocast("cpu", torch.half, enabled=False):
        disagreement(spy, (X,), {}, X)
        assert mode() == (False, torch.half)
    with torch.autocast("cpu", torch.half):
        disagreement(spy, (X,), {}, like(torch.ones(7)))
        assert mode() == (True, torch.half)
    assert seen == [False, False, torch.bfloat16] * 2


def test_a_device_that_has_no_autocast_is_checked_too():
    x = like(torch.ones(2, 3, device="meta"))
    assert disagreement(aten.neg.default, (x,), {}, x) == ""


@pytest.mark.parametrize("result", [lambda x: 1, lambda x: torch.empty(1, layout=torch.sparse_coo)])
def test_a_result_that_is_no_dense_tensor_contradicts_nothing(result):
    assert disagreement(result, (X,), {}, X) == ""


def test_a_refusal_is_not_logged(monkeypatch):
    logged = []
    monkeypatch.setattr("torch._subclasses.fake_tensor.log.callHandlers", logged.append)
    assert "do not suit" in disagreement(aten.mm.default, (X, X), {}, X)
    assert logged == []


def test_an_operator_with_no_fake_kernel_is_not_run_on_real_tensors():
    _mode.cache_clear()
    assert disagreement(aten.histogram.bin_ct, (X, 4), {}, [X]) == ""
