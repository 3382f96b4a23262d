"""The operators with which Inductor and FSDP fill and empty buckets, as moves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from schedproof.specs.fx.records import Constant
from schedproof.specs.values.moves import (
    cat,
    copy,
    copy_each,
    narrowed,
    padded,
    require,
    reshaped,
    view_of,
)
from schedproof.specs.values.operators import name_of, thawed
from schedproof.specs.values.program import View, contiguous_strides
from schedproof.specs.values.tape import Tape

_ATEN = torch.ops.aten


def _pack_for_gather(
    tape: Tape,
    tensors: Sequence[View],
    group_size: int,
    dtype: Constant,
    out_dtype_ints: Sequence[int],
    rank: int,
    foreach_group_indices: Sequence[int] | None = None,
) -> View:
    """Inductor's bucket for all ranks, with this rank's tensors converted into its own part."""
    from torch._inductor.fx_passes.bucketing import _ALL_DTYPES

    bucket, types = thawed(dtype), [_ALL_DTYPES[index] for index in out_dtype_ints]
    sizes = [part.numel * own.itemsize for part, own in zip(tensors, types, strict=True)]
    require(tensors and 0 <= rank < group_size and not any(n % bucket.itemsize for n in sizes))
    like = tensors[0]._replace(dtype=name_of(bucket), itemsize=bucket.itemsize)
    result = tape.dense(like, [sum(sizes) // bucket.itemsize * group_size])
    copied = set(range(len(tensors)) if foreach_group_indices is None else foreach_group_indices)
    start = sum(sizes) * rank
    for index, (part, own, size) in enumerate(zip(tensors, types, sizes, strict=True)):
        require(start % own.itemsize == 0)
        if index in copied:
            strides, offset = contiguous_strides(part.shape), start // own.itemsize
            slot = View(result.storage, name_of(own), own.itemsize, part.shape, strides, offset)
            tape.move(part, slot._replace(device=result.device))
        start += size
    return result


def _pack_for_scatter(tape: Tape, tensors: Sequence[View], group_size: int) -> View:
    rows = cat(tape, [reshaped(tape, part, [group_size, -1]) for part in tensors], 1)
    return reshaped(tape, rows, [-1])


def _copy_in(
    tape: Tape, tensors: Sequence[View], out: View, sizes: Sequence[int], numel: int, rank: int
) -> tuple[View, View]:
    """FSDP's copy of this rank's shards into its part of a bucket."""
    require(len(out.shape) == 1 and sum(sizes) == numel)
    own = narrowed(out, 0, numel * rank, numel)
    copy_each(tape, view_of(_ATEN.split_with_sizes.default, own, list(sizes)), tensors)
    return own, out


def _copy_out(
    tape: Tape, source: View, sizes: Sequence[int], dim: int = 0, *, out: Sequence[View]
) -> None:
    copy_each(tape, out, view_of(_ATEN.split_with_sizes.default, source, list(sizes), dim))


def _chunk_cat(tape: Tape, tensors: Sequence[View], dim: int, chunks: int, *, out: View) -> None:
    """FSDP's bucket of gradients, each padded until the ranks can share its rows."""
    require(dim == 0 and len(out.shape) == 2 and len({part.dtype for part in tensors}) == 1)
    rows = []
    for part in tensors:
        flat = reshaped(tape, part, [-1])
        if missing := -part.shape[0] % chunks * math.prod(part.shape[1:]):
            flat = padded(tape, flat, [0, missing])
        rows.append(reshaped(tape, flat, [chunks, -1]))
    packed = cat(tape, rows, 1)
    require(packed.shape == out.shape)
    copy(tape, out, packed)


PACKING: dict[str, Callable[..., Any]] = {
    "bucketing._pre_bucket_all_gather": _pack_for_gather,
    "bucketing._pre_bucket_reduce_scatter": _pack_for_scatter,
    "fsdp.all_gather_copy_in": _copy_in,
    "fsdp.split_with_sizes_copy": _copy_out,
    "fsdp.chunk_cat": _chunk_cat,
}
