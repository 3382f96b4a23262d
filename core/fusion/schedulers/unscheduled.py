"""`expr_eval` and `no_op`: the fusions that are not worth a schedule."""

from __future__ import annotations

from schedproof.core.fusion.schedulers.dimensions import Dimensions, Unsuited
from schedproof.specs.fusion.expr import ZERO
from schedproof.specs.fusion.tensors import FusionTensor


def check_views(dimensions: Dimensions) -> None:
    for tensor in dimensions.tensors:
        if tensor.definition and not (
            tensor.definition.name == "set"
            and [each.dtype for each in tensor.producers] == [tensor.dtype]
        ):
            raise Unsuited(f"not_a_view: {tensor.name} is computed by {tensor.definition.call}")


def check_no_loops(dimensions: Dimensions) -> None:
    outputs = dimensions.outputs
    if all(map(_is_empty, outputs)):
        return
    for tensor in dimensions.reductions:
        if not _is_empty(tensor):
            raise Unsuited(f"has_reduction: {tensor.name} is a reduction")
    for tensor in outputs:
        if dimensions.of(tensor.elements) and not _is_empty(tensor):
            raise Unsuited(f"has_axes: the output {tensor.name} can hold more than one element")


def _is_empty(tensor: FusionTensor) -> bool:
    return any(axis.extent is ZERO for axis in tensor.elements)
