"""Small fusions for the automatic schedulers."""

import torch

from schedproof.core.fusion import FusionDefinition


def build(body, shapes):
    """`body(ops, *inputs)` gives the outputs. Every extent but 1 is symbolic."""
    with FusionDefinition() as fd:
        outputs = body(fd.ops, *map(fd.from_pytorch, meta(shapes)))
        for output in outputs if isinstance(outputs, list) else [outputs]:
            fd.add_output(output)
    return fd


def meta(shapes):
    return [torch.empty(shape, device="meta") for shape in shapes]
