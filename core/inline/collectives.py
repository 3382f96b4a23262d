"""Functional collectives, which FX can trace. Generated modules get a copy, as of `runtime`."""

from typing import Any

import torch


def all_reduce(tensor: torch.Tensor, group: Any) -> Any:
    ops = torch.ops._c10d_functional
    return ops.wait_tensor(ops.all_reduce(tensor.contiguous(), "sum", group.group_name))


def all_gather(tensor: torch.Tensor, group: Any) -> Any:
    ops = torch.ops._c10d_functional
    whole = ops.all_gather_into_tensor(tensor.contiguous(), group.size(), group.group_name)
    return ops.wait_tensor(whole)


def reduce_scatter(tensor: torch.Tensor, group: Any) -> Any:
    ops = torch.ops._c10d_functional
    part = ops.reduce_scatter_tensor(tensor.contiguous(), "sum", group.size(), group.group_name)
    return ops.wait_tensor(part)


def all_to_all(tensor: torch.Tensor, sent: list[int], received: list[int], group: Any) -> Any:
    ops = torch.ops._c10d_functional
    rows = ops.all_to_all_single(tensor.contiguous(), received, sent, group.group_name)
    return ops.wait_tensor(rows)
