"""Fused kernels, defined and scheduled under nvFuser's Python names."""

from schedproof.core.fusion import idm, schedule
from schedproof.core.fusion.definition import FusionDefinition
from schedproof.core.fusion.domains import IterDomain
from schedproof.core.fusion.executor import CompileParams, KernelExecutor
from schedproof.core.fusion.idm import IdMappingMode
from schedproof.core.fusion.ops import DataType
from schedproof.core.fusion.profiler import PythonProfiler
from schedproof.core.fusion.schedulers import SchedulerType
from schedproof.core.fusion.values import BroadcastOp, ReshapeOp, SqueezeOp
from schedproof.core.fusion.view import LoadStoreOpType, TensorView
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import MemoryType, Merge, ParallelType, Split

__all__ = [
    "BroadcastOp",
    "CompileParams",
    "DataType",
    "FusionDefinition",
    "FusionError",
    "IdMappingMode",
    "IterDomain",
    "KernelExecutor",
    "LoadStoreOpType",
    "MemoryType",
    "Merge",
    "ParallelType",
    "PythonProfiler",
    "ReshapeOp",
    "SchedulerType",
    "Split",
    "SqueezeOp",
    "TensorView",
    "idm",
    "schedule",
]
