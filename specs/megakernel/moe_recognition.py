"""Reads the MoE kernel's sizes and options out of one rank's config.

Nothing here is trusted: every descriptor is then compared with the one that these declare.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.compact import is_compact
from schedproof.specs.megakernel.config import NONE, RuntimeConfigC, Tasks, TaskType
from schedproof.specs.megakernel.kernel import Kernel, KernelLayout, usual
from schedproof.specs.megakernel.moe import MoeSizes
from schedproof.specs.megakernel.moe_options import CLAMP_AFTER_SILU, MoeOptions, limit_in
from schedproof.specs.megakernel.moe_tiling import Tiling
from schedproof.specs.megakernel.udma import UDMA_FLAG, uses_udma


def _options(stages: list[Tasks], backward: bool) -> MoeOptions:
    matmul, swiglu = stages[1], stages[2 + backward]
    limit = limit_in(usual(swiglu["extra_0"]))
    # The first matmul takes its weight transposed: backward under EIO, and forward under EOI.
    transposed = usual(matmul["inputs"]["transpose"][:, 1]) == 1
    return MoeOptions(
        swiglu_limit=limit,
        clamp_after_silu=bool(limit and usual(swiglu["extra_1"]) & CLAMP_AFTER_SILU),
        weight_layout="EIO" if transposed == backward else "EOI",
        fp32_weight_grad=backward and usual(stages[2]["outputs"]["size"][:, 0]) == 4,
        element_size=4 if usual(matmul["inputs"]["size"][:, 0]) == 4 else 2,
        udma_flag=bool(usual(stages[0]["extra_1"]) & UDMA_FLAG),
    )


def sizes_of(config: RuntimeConfigC) -> MoeSizes:
    backward = bool((config.tasks["task_type"] == TaskType.SWIGLU_GRAD).any())
    stages, first = [], 0
    for _ in range(7 if backward else 5):
        count = int(config.tasks["task_split_num"][first]) if first < config.task_capacity else 0
        if not 0 < count < config.task_capacity - first:
            raise InputError(f"task {first} does not open a stage of the MoE kernel")
        stages.append(config.tasks[first : first + count])
        first += count
    dispatch, matmul, swiglu, combine = (stages[k] for k in (0, 1, 2 + backward, 4 + backward))
    local = int(config.dynamic_data.group_size)
    # A transfer's last task has the last entry in each of its three routing tables.
    entries = [tasks["inputs"]["offset"][-1, [0, 2, 3]] for tasks in (dispatch, combine)]
    experts = usual(np.concatenate(entries)) + 1

    def split(total: int, what: str, parts: int, each: str) -> int:
        if parts < 1 or total % parts:
            raise InputError(f"its {total} {what} cannot be shared among {parts} {each}")
        return total // parts

    def tiling(tasks: NDArray[np.void], name: str, parts: int) -> Tiling:
        tiles = split(len(tasks), f"{name} tasks", parts, "experts")
        if not (height := usual(tasks["task_split_value"])):
            raise InputError(f"its {name} tiles have no rows")
        return Tiling(tiles, height)

    rows, hidden = (usual(matmul["inputs"]["dim"][:, 0, k]) for k in (0, 1))
    width = usual(swiglu["outputs"]["dim"][:, 0, 1])
    intermediate = width // 2 if backward else width
    if 2 * intermediate > NONE:
        raise InputError(f"an intermediate size of {intermediate} does not fit a descriptor")
    sizes = MoeSizes(
        backward=backward,
        pull=usual(dispatch["task_type"]) == TaskType.GET,
        ranks=split(experts, "experts", local, "local experts"),
        local_experts=local,
        cube_cores=config.num_cube_cores,
        dispatch=tiling(dispatch, "dispatch", experts),
        swiglu=tiling(swiglu, "SwiGLU", local),
        combine=tiling(combine, "combine", experts),
        rows=rows,
        hidden=hidden,
        intermediate=intermediate,
        options=_options(stages, backward),
        compact=is_compact(dispatch),
    )
    for stage, tasks in zip(sizes.layout().stages, stages, strict=False):
        if stage.count != len(tasks):
            raise InputError(
                f"{stage.name} has {len(tasks)} tasks, but {local} local experts on "
                f"{config.num_cube_cores} cube cores need {stage.count}"
            )
    return sizes


def _layout_of(config: RuntimeConfigC) -> KernelLayout:
    sizes = sizes_of(config)
    if sizes.compact and uses_udma(config):
        doubt = (
            "the transfers are compact and go over UDMA, but the kernel that has UDMA keeps to "
            "fixed tiles, and would leave out the rows past them"
        )
        return replace(sizes.layout(), doubt=doubt)
    return sizes.layout()


MOE = Kernel(
    task_types=frozenset(
        {TaskType.TERMINATE, TaskType.PUT, TaskType.GET, TaskType.GROUPED_MATMUL}
        | {TaskType.SWIGLU, TaskType.SWIGLU_GRAD}
    ),
    layout_of=_layout_of,
)
