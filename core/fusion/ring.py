"""Circular buffering: turns the ring buffers of a plain kernel into rings."""

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.loops import Kernel


def with_rings(kernel: Kernel) -> Kernel:
    if kernel.rings:
        raise FusionError("circular buffering cannot be lowered yet")
    return kernel
