"""The functional collectives, built on groups as torch's own are, for the dispatch mode to call.

torch's kernels find their back end and their works in C++, where nothing of ours can be seen.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives
from torch import Tensor
from torch._C._distributed_c10d import AllgatherOptions, _resolve_process_group
from torch._ops import OpOverload

from schedproof.recorder.blocks import block_of
from schedproof.recorder.distributed.futures import before_use
from schedproof.recorder.regions import note_functional_launch

__all__ = ["COLLECTIVES", "before_use"]

#: The works that `wait_tensor` has yet to wait for, by buffer.
_works: dict[int, list[dist.Work]] = {}


def _group(group: Any) -> Any:
    if isinstance(group, torch.ScriptObject):
        return dist.ProcessGroup.unbox(group)
    return _resolve_process_group(group) if isinstance(group, str) else group  # type: ignore[arg-type]


def _reducing(options: Any, reduce_op: str) -> Any:
    options.reduceOp = getattr(dist.ReduceOp, reduce_op.upper())
    return options


def _register(work: dist.Work, tensors: Sequence[Tensor]) -> list[Tensor]:
    note_functional_launch()
    for tensor in tensors:
        _works.setdefault(block_of(tensor).number, []).append(work)
    return list(tensors)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _with_rows(tensor: Tensor, rows: int) -> Tensor:
    return tensor.new_empty(rows, *tensor.shape[1:])


def wait_tensor(tensor: Tensor) -> Tensor:
    for work in _works.pop(block_of(tensor).number, ()):
        work.wait()
    return tensor


def all_reduce_(tensor: Tensor, reduce_op: str, group: Any) -> Tensor:
    work = _group(group).allreduce([tensor], _reducing(dist.AllreduceOptions(), reduce_op))
    return _register(work, [tensor])[0]


def all_reduce(tensor: Tensor, reduce_op: str, group: Any) -> Tensor:
    return all_reduce_(_copy(tensor), reduce_op, group)


def all_reduce_coalesced_(tensors: list[Tensor], reduce_op: str, group: Any) -> list[Tensor]:
    options = _reducing(dist.AllreduceCoalescedOptions(), reduce_op)
    return _register(_group(group).allreduce_coalesced(tensors, options), tensors)


def all_reduce_coalesced(tensors: list[Tensor], reduce_op: str, group: Any) -> list[Tensor]:
    return all_reduce_coalesced_([_copy(tensor) for tensor in tensors], reduce_op, group)


def all_gather_into_tensor_out(tensor: Tensor, size: int, group: Any, *, out: Tensor) -> Tensor:
    work = _group(group).all_gather_single(out, tensor.contiguous(), AllgatherOptions())
    return _register(work, [out])[0]


def all_gather_into_tensor(tensor: Tensor, size: int, group: Any) -> Tensor:
    return all_gather_into_tensor_coalesced([tensor], size, group)[0]


def all_gather_into_tensor_coalesced(tensors: list[Tensor], size: int, group: Any) -> list[Tensor]:
    inputs = [tensor.contiguous() for tensor in tensors]
    outputs = [_with_rows(tensor, size * (len(tensor) if tensor.ndim else 1)) for tensor in inputs]
    work = _group(group).all_gather_single_coalesced(outputs, inputs, AllgatherOptions())
    return _register(work, outputs)


def reduce_scatter_tensor_out(
    tensor: Tensor, reduce_op: str, size: int, group: Any, *, out: Tensor
) -> Tensor:
    options = _reducing(dist.ReduceScatterOptions(), reduce_op)
    work = _group(group).reduce_scatter_single(out, tensor.contiguous(), options)
    return _register(work, [out])[0]


def reduce_scatter_tensor(tensor: Tensor, reduce_op: str, size: int, group: Any) -> Tensor:
    return reduce_scatter_tensor_coalesced([tensor], reduce_op, size, group)[0]


def reduce_scatter_tensor_coalesced(
    tensors: list[Tensor], reduce_op: str, size: int, group: Any
) -> list[Tensor]:
    inputs = [tensor.contiguous() for tensor in tensors]
    outputs = [_with_rows(tensor, len(tensor) // size) for tensor in inputs]
    options = _reducing(dist.ReduceScatterOptions(), reduce_op)
    work = _group(group).reduce_scatter_single_coalesced(outputs, inputs, options)
    return _register(work, outputs)


def all_to_all_single(
    tensor: Tensor, rows_in: list[int], rows_out: list[int], group: Any
) -> Tensor:
    output = _with_rows(tensor, sum(rows_in))
    work = _group(group).all_to_all_single(output, tensor.contiguous(), rows_in, rows_out)
    return _register(work, [output])[0]


def broadcast_(tensor: Tensor, source: int, group: Any) -> Tensor:
    return _register(_group(group).broadcast(tensor, source), [tensor])[0]


def broadcast(tensor: Tensor, source: int, group: Any) -> Tensor:
    return broadcast_(_copy(tensor), source, group)


def isend(tensor: Tensor, peer: int, tag: int, group: Any) -> Tensor:
    """Gives an empty tensor to wait on."""
    return _register(_group(group).send([tensor], peer, tag), [tensor, tensor.new_empty(0)])[1]


def irecv(tensor: Tensor, peer: int, tag: int, group: Any) -> Tensor:
    return _register(_group(group).recv([tensor], peer, tag), [tensor])[0]


def batch_p2p_ops(
    kinds: list[str], peers: list[int], tags: list[int], tensors: list[Tensor], group: Any
) -> list[Tensor]:
    group, device = _group(group), tensors[0].device
    if coalesces := group._get_backend(device).supports_coalescing:
        group._start_coalescing(device)
    results = [
        {"isend": isend, "irecv": irecv}[kind](tensor, peer, tag, group)
        for kind, peer, tag, tensor in zip(kinds, peers, tags, tensors, strict=True)
    ]
    return _register(group._end_coalescing(device), results) if coalesces else results


def shard_dim_alltoall(tensor: Tensor, gather_dim: int, shard_dim: int, group: Any) -> Tensor:
    size = _group(group).size()
    parts = all_to_all_single(
        torch.stack(tensor.chunk(size, shard_dim)), [1] * size, [1] * size, group
    )
    return torch.cat(wait_tensor(parts).unbind(), gather_dim)


_FUNCTIONAL: tuple[Callable[..., Any], ...] = (
    wait_tensor,
    all_reduce,
    all_reduce_,
    all_reduce_coalesced,
    all_reduce_coalesced_,
    all_gather_into_tensor,
    all_gather_into_tensor_out,
    all_gather_into_tensor_coalesced,
    reduce_scatter_tensor,
    reduce_scatter_tensor_out,
    reduce_scatter_tensor_coalesced,
    all_to_all_single,
    broadcast,
    broadcast_,
    isend,
    irecv,
    batch_p2p_ops,
)
_DIFFERENTIABLE = all_gather_into_tensor, reduce_scatter_tensor, all_to_all_single
COLLECTIVES: dict[OpOverload, Callable[..., Any]] = {
    getattr(namespace, function.__name__).default: function
    for namespace, functions in (
        (torch.ops._c10d_functional, _FUNCTIONAL),
        (torch.ops._c10d_functional_autograd, _DIFFERENTIABLE),
        (torch.ops._dtensor, (shard_dim_alltoall,)),
    )
    for function in functions
}
