"""What each collective must leave in each GPU's output."""

from collections.abc import Iterator
from typing import NamedTuple

#: These have a root, which a file does not name.
ROOTED = ("broadcast", "reduce")
#: These split a buffer into one share for each GPU.
SHARED_OUT = ("allgather", "reducescatter", "alltoall")
#: In place, the smaller buffer of these is its gpu's share of the larger.
NESTED = ("allgather", "reducescatter", "gather", "scatter")
DEFINED = ("allreduce", *SHARED_OUT, *ROOTED)


class Due(NamedTuple):
    """Output chunk `start + n` is the sum, over `gpus`, of their input chunk `first + n`."""

    start: int
    length: int
    gpus: range
    first: int


def buffer_sizes(collective: str, gpus: int, chunks: int) -> dict[str, int]:
    """The chunks that the caller's input and output really have."""
    return {
        "i": chunks // gpus if collective == "allgather" else chunks,
        "o": chunks // gpus if collective == "reducescatter" else chunks,
    }


def due(collective: str, gpus: int, chunks: int, gpu: int, root: int) -> Iterator[Due]:
    share = chunks // gpus
    if collective == "allreduce" or (collective == "reduce" and gpu == root):
        yield Due(0, chunks, range(gpus), 0)
    elif collective == "broadcast":
        yield Due(0, chunks, range(root, root + 1), 0)
    elif collective == "reducescatter":
        yield Due(0, share, range(gpus), gpu * share)
    elif collective in ("allgather", "alltoall"):
        first = gpu * share if collective == "alltoall" else 0
        for peer in range(gpus):
            yield Due(peer * share, share, range(peer, peer + 1), first)
