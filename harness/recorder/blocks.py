"""The identity of a storage, and where it claims to lie.

A `Block` is an attribute of the storage's Python object, which lasts as long as the storage does.
So views share it, addresses never matter, and its end is the free.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch

from schedproof.recorder.sites import site
from schedproof.recorder.trace import fresh_number, thread, trace
from schedproof.specs.ranks.region import Region, strided
from schedproof.specs.recording.events import Allocated, Extent, Freed, Pool

ATTRIBUTE = "_schedproof_block"
#: Under `--hollow`, a floating-point tensor with more elements is neither computed nor relayed.
#: Size alone never hollows integers, since they carry sizes, indices and pickles.
LARGE = 1 << 14


class Block:
    __slots__ = ("__weakref__", "hollow", "memory", "number", "presumed", "replaced", "shelved")

    def __init__(self, memory: Pool | None, size: int, place: int | None = None) -> None:
        self.number = fresh_number()
        #: None for pageable host memory.
        self.memory = memory
        #: Its values were not computed, so the host cannot read them without a guess.
        self.hollow = False
        #: C++ may have made it from a device tensor's `options()`, which say "cpu". It counts as
        #: the host's until an operator on the device shows otherwise.
        self.presumed = False
        #: Its storage has been given other memory.
        self.replaced = False
        #: Weak references to the tensors over it that unawaited works hold, by the work's number.
        self.shelved: dict[int, list[Any]] | None = None
        if memory:
            trace.add(Allocated(self.number, memory, size, thread.stream, place or site()))

    def __del__(self) -> None:
        if self.memory:
            # A tensor outlives its memory after `resize_(0)`, `set_` or `tensor.data = other`.
            held = [tensor for tensors in (self.shelved or {}).values() for tensor in tensors]
            trace.add(Freed(self.number, any(self.replaced or not t.expired() for t in held)))


def local(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor inside a wrapper such as a DTensor."""
    wrapper: Any = tensor
    while hasattr(wrapper, "__tensor_flatten__"):
        wrapper = getattr(wrapper, wrapper.__tensor_flatten__()[0][0])
    return wrapper  # type: ignore[no-any-return]


def block_of(tensor: torch.Tensor, memory: Pool | None = None) -> Block:
    """With `memory`, a storage that is new or looks like the host's is placed there."""
    with torch._C.DisableTorchFunction():
        storage = local(tensor).untyped_storage()
    return block_in(storage, memory)


def block_in(storage: torch.UntypedStorage, memory: Pool | None = None) -> Block:
    block: Block | None = getattr(storage, ATTRIBUTE, None)
    if block is None or (memory and not block.memory):
        return renew_block(storage, memory)
    return block


def renew_block(storage: torch.UntypedStorage, memory: Pool | None) -> Block:
    """Gives the storage other memory. What it had is freed afterwards, as by a `resize_`."""
    block = Block(memory, storage.nbytes())
    if (old := getattr(storage, ATTRIBUTE, None)) is not None:
        block.hollow, old.replaced = old.hollow, True
    setattr(storage, ATTRIBUTE, block)
    return block


def on_device(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        plain = local(tensor)
        if plain.is_sparse:
            with torch._C._DisableTorchDispatch():
                plain = plain._values()
        if not torch._C._has_storage(plain):
            return False
        block = getattr(plain.untyped_storage(), ATTRIBUTE, None)
    return block is not None and block.memory == "device"


def extent_of(tensor: torch.Tensor) -> Extent:
    """`tensor` is a plain one."""
    with torch._C.DisableTorchFunction():
        return extent_in(block_in(tensor.untyped_storage()), tensor)


def extent_in(block: Block, tensor: torch.Tensor) -> Extent:
    itemsize = tensor.itemsize
    start = int(tensor.storage_offset()) * itemsize
    if tensor.is_contiguous():
        return Extent(block.number, start, tensor.nbytes)
    region, exact = _region(itemsize, tensor.shape, tensor.stride())
    return Extent(block.number, start, region.length, region.repeats, exact)


@lru_cache(maxsize=4096)
def _region(itemsize: int, shape: torch.Size, strides: tuple[int, ...]) -> tuple[Region, bool]:
    return strided(0, itemsize, shape, strides)


@contextmanager
def quietly() -> Iterator[None]:
    """For the recorder's own work on tensors: it leaves no event, and autograd does not see it."""
    was, thread.quiet = thread.quiet, True
    try:
        with torch.no_grad(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            yield
    finally:
        thread.quiet = was
