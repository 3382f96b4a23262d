import numpy as np
import pytest

from schedproof.specs.megakernel.config import TASK, TaskType
from schedproof.specs.megakernel.moe_options import CLAMP_AFTER_SILU
from schedproof.specs.megakernel.moe_traps import first_trap


def table(*tasks):
    made = np.zeros(len(tasks), TASK)
    made["num_outputs"] = made["task_split_value"] = 1
    for row, (kind, inputs) in zip(made, tasks, strict=True):
        row["task_type"], row["num_inputs"] = kind, inputs
    return made


def test_a_matmul_needs_no_split_value_and_a_clamp_only_its_limit():
    tasks = table((TaskType.GROUPED_MATMUL, 3), (TaskType.SWIGLU, 1))
    tasks["task_split_value"][0] = 0
    tasks["extra_1"][1], tasks["extra_0"][1] = CLAMP_AFTER_SILU, 7
    assert first_trap(tasks) is None


@pytest.mark.parametrize(
    ("activation", "slot", "other"),
    [((TaskType.SWIGLU, 1), 16, 25), ((TaskType.SWIGLU_GRAD, 2), 25, 16)],
)
def test_each_field_of_the_workspace_for_probabilities_matters(activation, slot, other):
    tasks = table(activation, (TaskType.PUT, 4))
    tasks["extra_1"][1], tasks["num_outputs"][1] = 4, 2
    workspace = tasks["outputs"][1, 1]
    workspace["slot"], workspace["size"], workspace["dim"] = slot, 4, (4, 1, 0, 0)
    assert first_trap(tasks) is None
    wrong = [("slot", other), ("list", 1), ("offset", 1), ("size", 2)]
    for field, value in [*wrong, ("dim", (3, 1, 0, 0)), ("dim", (4, 0, 0, 0))]:
        damaged = tasks.copy()
        damaged["outputs"][1, 1][field] = value
        row, cause = first_trap(damaged)
        assert (row, cause.startswith("no workspace")) == (1, True), field
