"""The shape of an input that is marked as a shard."""

import pytest
import torch
from torch import fx

from schedproof.specs.fx.shards import shard_shape


@pytest.mark.parametrize(
    ("rows", "whole", "expected"),
    [(8, None, [4, 3]), (8, 96, [4, 3]), (7, 84, [4, 3]), (4, 96, None), (1, None, None)],
)
def test_only_a_value_with_the_whole_parameters_size_is_cut(rows, whole, expected):
    weight = fx.Graph().placeholder("weight")
    weight.meta.update(fsdp_sharded=True, fsdp_degree=2, fsdp_unsharded_nbytes=whole)
    assert shard_shape(weight, [rows, 3], torch.float32) == expected


@pytest.mark.parametrize(
    ("marks", "shape"),
    [
        ({"fsdp_degree": 2}, [8, 3]),
        ({"fsdp_sharded": True}, [8, 3]),
        ({"fsdp_sharded": True, "fsdp_degree": 2}, []),
    ],
)
def test_a_shard_needs_both_marks_and_an_axis(marks, shape):
    weight = fx.Graph().placeholder("weight")
    weight.meta.update(marks)
    assert shard_shape(weight, shape, torch.float32) is None
