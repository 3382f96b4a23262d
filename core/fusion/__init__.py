"""Fused kernels, defined and scheduled under nvFuser's Python names."""

from schedproof.core.fusion.definition import FusionDefinition
from schedproof.core.fusion.domains import IterDomain
from schedproof.core.fusion.ops import DataType
from schedproof.core.fusion.view import LoadStoreOpType, TensorView
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import MemoryType, ParallelType

__all__ = [
    "DataType",
    "FusionDefinition",
    "FusionError",
    "IterDomain",
    "LoadStoreOpType",
    "MemoryType",
    "ParallelType",
    "TensorView",
]
