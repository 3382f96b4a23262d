"""The events of one operator: where its results lie, and what it reads and writes on which stream.

A wrong sync hides races, so the host is said to wait only where it surely does.
"""

from typing import Any

import torch
from torch import Tensor

from schedproof.recorder.blocks import ATTRIBUTE, Block, extent_in, renew_block
from schedproof.recorder.cuda.streams import sync_stream
from schedproof.recorder.operators.operands import Touched, operands_of, with_memory
from schedproof.recorder.operators.traits import Traits
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import HOST_STREAM, Extent, Pool, Ran

MASKED_PUTS = frozenset({"index_put", "index_put_", "_index_put_impl_"})
_MASKS = (torch.bool, torch.uint8)


def allocate(
    results: list[Tensor], memory: Pool | None, place: int, *, presumed: bool, hollow: bool
) -> list[Touched]:
    """Places the results that have new storages, and returns those."""
    fresh = []
    for tensor in with_memory(results):
        storage = tensor.untyped_storage()
        if not hasattr(storage, ATTRIBUTE):
            block = Block(memory, storage.nbytes(), place)
            block.presumed, block.hollow = presumed, hollow
            fresh.append((tensor, block))
    # Only now, since two results may share a storage.
    for tensor, block in fresh:
        tensor.untyped_storage().__dict__.setdefault(ATTRIBUTE, block)
    return fresh if len(fresh) < 2 else operands_of(tensor for tensor, _ in fresh)


def promoted(tensor: Tensor) -> Block:
    """A tensor that looked like the host's has turned out to be the device's."""
    storage = tensor.untyped_storage()
    block: Block = getattr(storage, ATTRIBUTE)
    return block if block.memory else renew_block(storage, "device")


def ran_on_host(name: str, place: int, reads: list[Touched], writes: list[Touched]) -> None:
    if reads or writes:
        trace.add(Ran(name, HOST_STREAM, place, _extents(reads), _extents(writes)))


def ran_on_device(name: str, place: int, reads: list[Touched], writes: list[Touched]) -> None:
    read: list[Extent] = []
    for tensor, block in reads:
        if block.memory != "device":
            # A kernel takes only scalars and indices from the host, and copies them at its launch.
            if not (block.presumed and tensor.dim() and "index" not in name):
                ran_on_host(name, place, [(tensor, block)], [])
                continue
            block = promoted(tensor)
        read.append(extent_in(block, tensor))
    written: list[Extent] = []
    for tensor, block in writes:
        if block.memory != "device" and not block.presumed and name.startswith("_foreach"):
            ran_on_host(name, place, [], [(tensor, block)])  # such a list may mix devices
        else:
            written.append(extent_in(block if block.memory else promoted(tensor), tensor))
    trace.add(Ran(name, thread.stream, place, tuple(read), tuple(written)))


def counted(traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Touched]:
    """The operands whose values the host must learn before it can size the operator's work."""
    if traits.name in ("index", *MASKED_PUTS):
        # One value put through a mask becomes `masked_fill_`, which counts nothing.
        if traits.name != "index" and args[2].numel() == 1:
            return []
        sizing = [index for index in args[1] if index is not None and index.dtype in _MASKS]
    elif traits.name == "linalg_lstsq" or kwargs.get("output_size") is not None:
        return []
    elif traits.name == "masked_select":
        sizing = [args[1]]
    elif traits.name == "_ctc_loss":
        sizing = [lengths for lengths in args[2:4] if isinstance(lengths, Tensor)]
    else:
        sizing = [args[0]]
    return operands_of(tensor for tensor in sizing if tensor.numel())


def compares_values(name: str, args: tuple[Any, ...]) -> bool:
    """`equal` answers at once if the shapes settle it, or if both sides are the same elements."""
    if name == "equal":
        one, other = args
        return bool(one.shape == other.shape and one.numel() and not one.is_set_to(other))
    return bool(args[0].numel())


def host_waits(operands: list[Touched]) -> None:
    if any(block.memory == "device" for _, block in operands):
        sync_stream(thread.stream)


def _extents(operands: list[Touched]) -> tuple[Extent, ...]:
    return tuple([extent_in(block, tensor) for tensor, block in operands])
