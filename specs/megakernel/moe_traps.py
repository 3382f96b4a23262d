"""Descriptors that the BF16 MoE kernel refuses. It traps, so the task never signals."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.megakernel.batching import WAITS_ONCE
from schedproof.specs.megakernel.compact import COMPACT
from schedproof.specs.megakernel.config import Tasks, TaskType
from schedproof.specs.megakernel.moe_options import CLAMP_AFTER_SILU
from schedproof.specs.megakernel.udma import UDMA_FLAG

#: The bits of `extra_1` by which a task also handles routing probabilities, or their gradients.
_PROBABILITIES, _THEIR_GRADIENTS = 4, 8
_BOTH = _PROBABILITIES | _THEIR_GRADIENTS
#: The argument slot of their workspace, and its first dimension.
_FORWARD_SLOT, _BACKWARD_SLOT, _PLANES = 16, 25, 4
_ACTIVATION = CLAMP_AFTER_SILU | COMPACT | _PROBABILITIES
_TRANSFER = COMPACT | _PROBABILITIES | UDMA_FLAG
#: Each type's number of inputs, and the bits that its `extra_1` may have.
_FORMS = {
    TaskType.GROUPED_MATMUL: (3, WAITS_ONCE),
    TaskType.SWIGLU: (1, _ACTIVATION),
    TaskType.SWIGLU_GRAD: (2, _ACTIVATION),
    TaskType.PUT: (4, _TRANSFER | _THEIR_GRADIENTS),
    TaskType.GET: (4, _TRANSFER),
}


def first_trap(tasks: Tasks) -> tuple[int, str] | None:
    """A row of `tasks` on which the device may trap, and what that task has."""
    for has, faulty in _faults(tasks):
        if faulty.any():
            return int(faulty.argmax()), f"{has}, on which the device may trap"
    return None


def _faults(tasks: Tasks) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    types, options, workspace = tasks["task_type"], tasks["extra_1"], tasks["outputs"][:, 1]
    weighted = (options & _BOTH) != 0
    backward = np.isin(types, (TaskType.SWIGLU_GRAD, TaskType.SITU_GLU_GRAD)).any()
    for kind, (inputs, bits) in _FORMS.items():
        own = types == kind
        unknown = ((options | bits) != bits) | ((options & _BOTH) == _BOTH)
        yield "an unknown extra_1", own & unknown
        yield f"a num_inputs other than {inputs}", own & (tasks["num_inputs"] != inputs)
        yield "the wrong num_outputs", own & (tasks["num_outputs"] != 1 + weighted)
        if kind is not TaskType.GROUPED_MATMUL:
            yield "task_split_value = 0", own & (tasks["task_split_value"] == 0)
        if bits == _ACTIVATION:
            unlimited = ((options & CLAMP_AFTER_SILU) != 0) & (tasks["extra_0"] == 0)
            yield "a clamp after SiLU but no limit", own & unlimited
    if weighted.any():
        sound = (
            (workspace["slot"] == (_BACKWARD_SLOT if backward else _FORWARD_SLOT))
            & ((workspace["list"] | workspace["offset"]) == 0)
            & (workspace["size"] == 4)
            & (workspace["dim"][:, 0] == _PLANES)
            & (workspace["dim"][:, 1] > 0)
        )
        yield "no workspace for its probabilities", np.isin(types, list(_FORMS)) & weighted & ~sound
