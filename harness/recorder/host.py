"""The host's own look at memory, which no operator shows."""

from weakref import WeakValueDictionary

import torch

from schedproof.recorder.arrivals import land_results
from schedproof.recorder.blocks import Block, block_of, extent_of
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import HOST_STREAM, Guessed, Ran, Unmodelled

#: The living NumPy arrays over pinned memory, by their block's number and their own `id`.
_arrays: WeakValueDictionary[tuple[int, int], object] = WeakValueDictionary()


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
    """The array shares the tensor's memory, and nothing shows when the host uses it."""
    if (block := block_of(tensor)).memory == "pinned":
        _arrays[block.number, id(array)] = array


def note_in_flight(block: Block) -> None:
    """A stream is to touch the pinned block while the host goes on."""
    if any(number == block.number for number, _ in _arrays):
        trace.add(Unmodelled("a NumPy array over pinned memory that a stream then uses", site()))
