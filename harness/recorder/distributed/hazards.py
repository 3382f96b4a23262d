"""Faults of a single launch that no order among events can show. Each keeps a run from a proof."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor
from torch._prims_common import is_non_overlapping_and_dense_or_false

from schedproof.recorder.arrivals import bounds
from schedproof.recorder.blocks import block_of, on_device
from schedproof.recorder.distributed.calls import GroupCall
from schedproof.recorder.host import note_in_flight, note_reader
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled

_SHARDED = ("all_gather", "reduce_scatter")
_ELEMENTWISE = ("all_reduce", "reduce", "broadcast")
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)


def check_overlap(call: GroupCall, rank: int, size: int) -> None:
    """In place, a member's share must be its own part of the whole. An all-to-all has no such way.

    torch passes lists of parts through a buffer of its own, except in an all-to-all.
    """
    pairs: list[tuple[Tensor, Tensor]] = []
    if call.collective == "all_to_all":
        pairs = [(given, filled) for given in call.reads for filled in call.writes]
    elif call.collective in _SHARDED and len(call.reads) == len(call.writes):
        pairs = list(zip(call.reads, call.writes, strict=True))
    for pair in pairs if size > 1 else ():
        part, whole = sorted(pair, key=lambda tensor: tensor.nbytes)
        if block_of(part) is not block_of(whole):
            continue
        (start, end), (low, high) = bounds(part), bounds(whole)
        in_place = call.collective != "all_to_all" and start == low + rank * part.nbytes
        if max(start, low) < min(end, high) and not in_place:
            what = f"{call.collective} with an output that overlaps its input"
            trace.add(Unmodelled(what, site(), possible=True))
            return


def check_layout(call: GroupCall, *, nccl: bool) -> None:
    """A back end takes a tensor for one run of bytes. It refuses any other, or moves wrong ones.

    The order of the elements does not matter where each keeps its place. There gloo takes any
    tensor without gaps, and NCCL takes channels last. A list of parts is copied, and so may be any.
    """
    direct = [*call.reads, *call.writes]
    if call.collective in _SHARDED and len(call.reads) != len(call.writes):
        direct = list(call.reads if call.collective == "all_gather" else call.writes)
    for tensor in direct:
        if tensor.is_contiguous():
            continue
        if call.collective in _ELEMENTWISE and (
            any(tensor.is_contiguous(memory_format=each) for each in _CHANNELS_LAST)
            if nccl
            else is_non_overlapping_and_dense_or_false(tensor)
        ):
            continue
        what = f"{call.collective} of a tensor that is not contiguous"
        trace.add(Unmodelled(what, site(), possible=True))
        return


def watch_arrays(call: GroupCall, ended: Callable[[], bool]) -> None:
    """gloo is to use the call's tensors while the host goes on."""
    if _is_blocking_message():
        return
    for tensor in call.tensors:
        if not on_device(tensor):
            note_in_flight(tensor)
    for tensor in call.reads:
        if not on_device(tensor):
            note_reader(tensor, ended)


def _is_blocking_message() -> bool:
    """torch's `send` and `recv` start a work like any other, and wait for it at once."""
    frame = sys._getframe().f_back
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == "torch.distributed.distributed_c10d":
            if frame.f_code.co_name in ("send", "recv"):
                return True
        elif not module.startswith("schedproof.recorder."):
            break
        frame = frame.f_back
    return False
