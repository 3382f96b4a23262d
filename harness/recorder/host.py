"""The host's own look at memory, which no operator shows."""

import torch

from schedproof.recorder.blocks import block_of, extent_of
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import HOST_STREAM, Guessed, Ran


def host_reads(tensor: torch.Tensor, operator: str) -> None:
    """`tensor` is a plain one, in pageable or pinned memory."""
    if tensor.numel():
        trace.add(Ran(operator, HOST_STREAM, site(), (extent_of(tensor),)))
        if block_of(tensor).hollow:
            guessed(operator)


def guessed(operator: str) -> None:
    trace.add(Guessed(f"{operator} read a tensor that was not computed", site()))
