"""Stands in for NCCL and gloo: groups, works, futures and stores, with values from the relay."""

from schedproof.recorder.distributed.patches import install

__all__ = ["install"]
