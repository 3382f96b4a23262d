"""nvFuser's `schedule` module, which is `fd.sched`."""

from schedproof.core.fusion.directives import (
    bounded_transform_backward,
    inline_at,
    inline_most,
    parallelize_like,
    transform_like,
    warp_specialize,
)
from schedproof.core.fusion.schedulers import (
    SchedulerType,
    can_schedule,
    compute_heuristics,
    find_compatible_schedulers,
    schedule,
)

__all__ = [
    "SchedulerType",
    "bounded_transform_backward",
    "can_schedule",
    "compute_heuristics",
    "find_compatible_schedulers",
    "inline_at",
    "inline_most",
    "parallelize_like",
    "schedule",
    "transform_like",
    "warp_specialize",
]
