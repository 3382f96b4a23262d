"""The automatic schedulers."""

from schedproof.core.fusion.schedulers.parameters import (
    DeviceProfile,
    HeuristicParams,
    LaunchParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
    TransposeParams,
)
from schedproof.core.fusion.schedulers.registry import (
    can_schedule,
    compute_heuristics,
    find_compatible_schedulers,
    schedule,
)

__all__ = [
    "DeviceProfile",
    "HeuristicParams",
    "LaunchParams",
    "PointwiseParams",
    "ReductionParams",
    "SchedulerType",
    "TransposeParams",
    "can_schedule",
    "compute_heuristics",
    "find_compatible_schedulers",
    "schedule",
]
