"""Tells batched experts from the declared MoE kernel, whose task types they share."""

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.megakernel.config import RuntimeConfigC, Tasks, TaskType

#: A batched matmul's `extra_1`: its body waits on an event for each further expert, or on none.
WAITS_FOR_EACH_EXPERT, WAITS_ONCE = 2, 3


def batched(tasks: Tasks) -> NDArray[np.bool_]:
    """Which tasks are matmuls that compute all the experts of their rank."""
    matmuls: NDArray[np.bool_] = tasks["task_type"] == TaskType.GROUPED_MATMUL
    return matmuls & np.isin(tasks["extra_1"], (WAITS_FOR_EACH_EXPERT, WAITS_ONCE))


def has_batched_stage(config: RuntimeConfigC) -> bool:
    """Whether every cube core has a batched task at the start of some stage. Fewer are odd
    descriptors of the declared kernel, and must not cost it the claims that it can still decide."""
    marked, cubes = batched(config.tasks), config.num_cube_cores
    starts = np.flatnonzero(marked & (config.tasks["task_index"] == 0))
    return any(marked[start : start + cubes].sum() == cubes for start in starts)
