"""Async TP's fused operators communicate, and have ended their transfers when they return."""

import operator

import pytest
import torch
import torch.distributed._symmetric_memory

from tests.support.fx import aten, check, graph, node, outcome, reordered

fused = torch.ops.symm_mem


def gathering(rows=4, dim=0, **keywords):
    module = graph(
        inputs={"x": torch.ones(rows, 4), "z": torch.ones(4, 4)},
        f=(fused.fused_all_gather_matmul.default, "%x", ["%z", "%z"], dim, "0", keywords),
        products=(operator.getitem, "%f", 1),
        p=(operator.getitem, "%products", 0),
        q=(operator.getitem, "%products", 1),
        bump=(aten.add_.Tensor, "%p", 1),
        n=(aten.neg.default, "%q"),
        edit=(aten.add_.Tensor, "%z", 1),
        returns="bump n",
    )
    whole, *products = (torch.ones(2 * rows, 4) for _ in range(3))
    node(module, "f").meta["val"] = whole, products
    return module


def scattering(inner=4, columns=4, op="sum", dim=0):
    module = graph(
        inputs={"x": torch.ones(4, inner), "z": torch.ones(inner, columns)},
        f=(fused.fused_matmul_reduce_scatter.default, "%x", "%z", op, dim, "0"),
        returns="f",
    )
    node(module, "f").meta["val"] = torch.ones(2, columns)
    return module


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ((gathering(), gathering()), "proved"),
        ((gathering(), gathering(rows=2)), "mismatched-message"),
        ((gathering(), gathering(dim=1)), "mismatched-message"),
        ((gathering(), gathering(return_A=False)), "mismatched-message"),
        ((gathering(), scattering()), "mismatched-message"),
        ((scattering(), scattering(inner=8)), "proved"),
        ((scattering(), scattering(columns=8)), "mismatched-message"),
        ((scattering(), scattering(op="avg")), "mismatched-message"),
        ((scattering(), scattering(dim=1)), "mismatched-message"),
    ],
)
def test_ranks_must_agree_on_what_travels(ranks, expected):
    assert outcome(check(list(ranks), engine="graph")) == expected


def test_a_rank_that_lacks_one_leaves_its_peer_waiting():
    report = check([scattering(), graph()], engine="graph", groups=[{"0": [0, 1]}] * 2)
    assert "deadlock" in outcome(report)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("f edit products p q n bump", "proved"),
        ("edit f products p q bump n", "broken-dependency"),
    ],
)
def test_it_reads_its_factors_and_its_products_are_apart(names, expected):
    assert outcome(check(reordered(gathering(), names), gathering(), engine="graph")) == expected
