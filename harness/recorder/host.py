"""The host's own look at memory, which no operator shows."""

from collections.abc import Callable
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import torch

from schedproof.recorder.arrivals import bounds, land_results
from schedproof.recorder.blocks import Block, block_in, block_of, extent_of
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import HOST_STREAM, Guessed, Ran, Unmodelled

#: The living NumPy arrays over tensors, by their block's number and their own `id`.
_arrays: WeakValueDictionary[tuple[int, int], object] = WeakValueDictionary()
_exported: WeakSet[Block] = WeakSet()
#: The bounds of what transfers read, each with a test of whether the host knows that it has ended.
_readers: WeakKeyDictionary[Block, list[tuple[int, int, Callable[[], bool]]]] = WeakKeyDictionary()


def host_reads(tensor: torch.Tensor, operator: str) -> None:
    """`tensor` is a plain one, in pageable or pinned memory."""
    if tensor.numel():
        trace.add(Ran(operator, HOST_STREAM, site(), (extent_of(tensor),)))
        land_results([tensor])
        if block_of(tensor).hollow:
            guessed(operator)


def guessed(operator: str) -> None:
    trace.add(Guessed(f"{operator} read a tensor that was not computed", site()))


def note_array(tensor: torch.Tensor, array: object) -> None:
    """The array shares the tensor's memory, and nothing shows when the host uses it, or how."""
    block = block_of(tensor)
    _arrays[block.number, id(array)] = array
    _exported.add(block)
    start, end = bounds(tensor)
    for low, high, ended in _readers.get(block, ()):
        if max(start, low) < min(end, high) and not ended():
            what = "a NumPy array over memory that a transfer may still be reading"
            trace.add(Unmodelled(what, site(), possible=True))
            return


def note_reader(tensor: torch.Tensor, ended: Callable[[], bool]) -> None:
    """A transfer reads the tensor until `ended`, so a write through a later array would race."""
    block = block_of(tensor)
    _readers[block] = [each for each in _readers.get(block, ()) if not each[2]()]
    _readers[block].append((*bounds(tensor), ended))


def note_in_flight(tensor: torch.Tensor) -> None:
    """A stream or gloo is to touch the host's tensor while the host goes on."""
    storage = tensor.untyped_storage()
    if _has_array(storage):
        pinned = block_in(storage).memory
        memory = "pinned memory that a stream" if pinned else "memory that a transfer"
        trace.add(Unmodelled(f"a NumPy array over {memory} then uses", site(), possible=True))


def note_hollow(storage: torch.UntypedStorage) -> None:
    """It has just been given values that were not computed."""
    if block_in(storage).memory != "device" and _has_array(storage):
        guessed("a NumPy array")


def _has_array(storage: torch.UntypedStorage) -> bool:
    block = block_in(storage)
    # Torch cannot resize what it has borrowed, as by `from_numpy`, nor what it has ever lent.
    own = block.memory or storage.resizable() or storage.is_shared() or block in _exported
    return not own or any(number == block.number for number, _ in _arrays)
