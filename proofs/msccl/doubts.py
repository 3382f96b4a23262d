"""Why the runtime may run something other than an algorithm's plans."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, combinations

from schedproof.proofs.msccl.limits import overflows
from schedproof.specs.msccl.algorithm import Algorithm, Chunk
from schedproof.specs.msccl.lowering import Lowering, Need, Piece

#: Under `Simple`, a message of up to this many bytes moves at once, and a larger one in two halves.
_ONE_SLICE = 32 * 2**10


def doubt_about(algorithm: Algorithm) -> str | None:
    remarks = chain(algorithm.misreadings, overflows(algorithm))
    doubts = chain(map(str, remarks), _unconnected(algorithm), _unaligned(algorithm))
    return next(doubts, None)


def _unconnected(algorithm: Algorithm) -> Iterator[str]:
    """A block opens its connections when it starts, even if no step uses them."""
    outgoing = {block.outgoing for block in algorithm.blocks}
    incoming = {block.incoming for block in algorithm.blocks}
    for block in algorithm.blocks:
        for link in filter(None, (block.outgoing, block.incoming)):
            if algorithm.channels is not None and link.channel >= algorithm.channels:
                yield (
                    f"{block.name} uses chan={link.channel}, but the runtime connects only the "
                    f"channels below nchannels={algorithm.channels}; raise nchannels"
                )
            elif link not in outgoing or link not in incoming:
                yield (
                    f"only {block.name} asks for the connection {link}, so the runtime may hang "
                    "as it connects; give the other gpu a tb for it, or set the peer to -1"
                )


def _unaligned(algorithm: Algorithm) -> Iterator[str]:
    nested = algorithm.collective in ("allgather", "reducescatter") and True in algorithm.placements
    if nested and algorithm.chunks % algorithm.gpus:
        yield (
            f"ngpus={algorithm.gpus} does not divide {algorithm.chunks} chunks, so in place a "
            "gpu's share starts inside a chunk"
        )


def doubt_about_streams(lowering: Lowering) -> str | None:
    """A step that receives and sends passes on the start of a message before its end has come.

    So the steps that one message flows through all run at once, and only the same element of it is
    ordered from one to the next. The plan orders them as wholes. That matters only if the message
    comes back to a gpu, and touches there what it touched before, at another alignment.
    """
    algorithm = lowering.algorithm
    receivers = {piece.waits.get(Need.MESSAGE): piece for piece in lowering.pieces}
    for first in lowering.pieces:
        size = first.count * algorithm.max_bytes
        whole = algorithm.protocol == "Simple" and 0 < size <= _ONE_SLICE * algorithm.chunks
        if first.count < 2 or whole or first.step.receives:
            continue
        streams: dict[int, list[Piece]] = defaultdict(list)
        piece: Piece | None = first
        while piece:
            streams[piece.block.gpu].append(piece)
            piece = receivers.get(piece)
        for a, b in chain.from_iterable(combinations(each, 2) for each in streams.values()):
            pairs = (
                (a.source, b.destination),
                (a.destination, b.source),
                (a.destination, b.destination),
            )
            if a.block is not b.block and any(overlap_in_part(*pair, a.count) for pair in pairs):
                return (
                    f"{b.name} (line {b.step.line}) may get the start of a message while {a.name} "
                    f"(line {a.step.line}) still sends it, and their chunks overlap in part"
                )
    return None


def overlap_in_part(ours: Chunk | None, theirs: Chunk | None, count: int) -> bool:
    if ours is None or theirs is None:
        return False
    return ours.buffer == theirs.buffer and 0 < abs(ours.offset - theirs.offset) < count
