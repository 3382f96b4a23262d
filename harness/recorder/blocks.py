"""The identity of a storage, and where it claims to lie.

A `Block` is an attribute of the storage's Python object, which lasts as long as the storage does.
So views share it, addresses never matter, and its end is the free.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from schedproof.recorder.sites import site
from schedproof.recorder.trace import fresh_number, thread, trace
from schedproof.specs.ranks.region import strided
from schedproof.specs.recording.events import Allocated, Extent, Freed, Pool

_ATTRIBUTE = "_schedproof_block"


class Block:
    __slots__ = ("hollow", "memory", "number")

    def __init__(self, memory: Pool | None, size: int) -> None:
        self.number = fresh_number()
        #: None for pageable host memory.
        self.memory = memory
        #: Its values were not computed, so the host cannot read them without a guess.
        self.hollow = False
        if memory:
            trace.add(Allocated(self.number, memory, size, thread.stream, site()))

    def __del__(self) -> None:
        if self.memory:
            trace.add(Freed(self.number))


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
    block: Block | None = getattr(storage, _ATTRIBUTE, None)
    if block is None or (memory and not block.memory):
        block = Block(memory, storage.nbytes())
        setattr(storage, _ATTRIBUTE, block)
    return block


def renew_block(storage: torch.UntypedStorage) -> Block:
    """The storage has moved to other memory of the same pool."""
    block = Block(block_in(storage).memory, storage.nbytes())
    setattr(storage, _ATTRIBUTE, block)
    return block


def on_device(tensor: torch.Tensor) -> bool:
    plain = local(tensor)
    return torch._C._has_storage(plain) and block_of(plain).memory == "device"


def extent_of(tensor: torch.Tensor) -> Extent:
    """`tensor` is a plain one."""
    itemsize = tensor.element_size()
    start = int(tensor.storage_offset()) * itemsize
    region, exact = strided(start, itemsize, tensor.shape, tensor.stride())
    return Extent(block_of(tensor).number, *region, exact)


@contextmanager
def quietly() -> Iterator[None]:
    """For the recorder's own work on tensors: it leaves no event, and autograd does not see it."""
    was, thread.quiet = thread.quiet, True
    try:
        with torch.no_grad(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            yield
    finally:
        thread.quiet = was
