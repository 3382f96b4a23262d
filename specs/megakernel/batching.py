"""Tells batched experts from the declared MoE kernel, whose task types they share."""

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.megakernel.config import Tasks, TaskType

#: A batched matmul's `extra_1`: its body waits on an event for each further expert, or on none.
WAITS_FOR_EACH_EXPERT, WAITS_ONCE = 2, 3


def batched(tasks: Tasks) -> NDArray[np.bool_]:
    """Which tasks are matmuls that compute all the experts of their rank."""
    matmuls: NDArray[np.bool_] = tasks["task_type"] == TaskType.GROUPED_MATMUL
    return matmuls & np.isin(tasks["extra_1"], (WAITS_FOR_EACH_EXPERT, WAITS_ONCE))
