"""The bodies of the MoE kernels that are not declared: batched experts, MXFP8 and SiTUGLU."""

from collections.abc import Iterator

import numpy as np

from schedproof.specs.megakernel.batching import WAITS_FOR_EACH_EXPERT, batched
from schedproof.specs.megakernel.config import NONE, Core, RuntimeConfigC, TaskType
from schedproof.specs.megakernel.moe_traps import first_trap
from schedproof.specs.megakernel.udma import uses_udma
from schedproof.specs.megakernel.undeclared.bodies import Bodies, TaskBody, described

_PULL_BIT, _SITU_BIT = 1, 2
_TRANSFERS = (TaskType.PUT, TaskType.GET)
_SITU = (TaskType.SITU_GLU, TaskType.SITU_GLU_GRAD)
_MX = (TaskType.MX_MATMUL, TaskType.MX_QUANTISE, TaskType.MX_SWIGLU, TaskType.MX_SWIGLU_GRAD)
_ON_CUBES = (TaskType.GROUPED_MATMUL, TaskType.MX_MATMUL)
MOE_BODIES: dict[int, TaskBody] = {
    TaskType.TERMINATE: TaskBody("terminate"),
    **{
        each: TaskBody(each.name.lower(), Core.CUBE if each in _ON_CUBES else Core.VECTOR)
        for each in (
            *(TaskType.GROUPED_MATMUL, TaskType.SWIGLU, TaskType.SWIGLU_GRAD),
            *(*_TRANSFERS, *_SITU, *_MX),
        )
    },
}


def moe_bodies(config: RuntimeConfigC, rank: int) -> Bodies:
    bodies = Bodies(
        kernel="MoE",
        by_type=MOE_BODIES,
        tasks=described(config),
        signalled=np.full(config.task_capacity, rank),
        lanes=(1,),
        assumptions=["the kernel is upstream's MoE kernel, without replicas of hot experts"],
        signal_doubts=list(_header_doubts(config)),
    )
    stages = _stages(config, bodies)
    for rows in stages:
        if batched(config.tasks[rows]).any():
            _batch(config, bodies, rows)
    transfers = [rows for rows in stages if config.tasks["task_type"][rows.start] in _TRANSFERS]
    _address(config, bodies, transfers)
    tasks = config.tasks[bodies.tasks]
    # MXFP8 is a kernel of its own, with other descriptors.
    if not np.isin(tasks["task_type"], _MX).any() and (trap := first_trap(tasks)):
        bodies.signal_doubts.append(f"task {bodies.tasks[trap[0]]} has {trap[1]}")
    return bodies


def _header_doubts(config: RuntimeConfigC) -> Iterator[str]:
    types, version = config.tasks["task_type"], config.protocol_version
    pull = bool((types == TaskType.GET).any())
    if version > _PULL_BIT | _SITU_BIT or bool(version & _PULL_BIT) != pull:
        yield f"protocol_version is {version}, but dispatch {'pulls' if pull else 'pushes'}"
    if bool(config.completion_event) != pull:
        state = "on" if pull else "off"
        yield f"completion_event is {config.completion_event}, but that barrier must be {state}"
    if np.isin(types, _SITU).any() and not version & _SITU_BIT:
        yield f"protocol_version is {version}, and SiTUGLU traps below 2"
    if np.isin(types, _MX).any() and not config.queue_layout:
        yield "queue_layout is 0, on which the MXFP8 kernel traps"


def _stages(config: RuntimeConfigC, bodies: Bodies) -> list[slice]:
    """Each task states its place in its stage, so one that was wiped from the table still shows."""
    table, stages, first = config.tasks, [], 0
    last = int(bodies.tasks[-1]) if len(bodies.tasks) else 0
    while first < last:
        rows = slice(first, first + int(table["task_split_num"][first]))
        tasks = table[rows]
        if not (
            first < rows.stop <= last
            and np.array_equal(tasks["task_index"], np.arange(len(tasks)))
            and (tasks["task_split_num"] == len(tasks)).all()
            and (tasks["task_type"] == tasks["task_type"][0]).all()
        ):
            break
        stages.append(rows)
        first = rows.stop
    if first != last or table["task_type"][last] != TaskType.TERMINATE:
        bodies.task_doubts.append(
            f"the tasks from {first} on are not whole stages and then one that terminates, so "
            "some may be missing from the table"
        )
    return stages


def _batch(config: RuntimeConfigC, bodies: Bodies, rows: slice) -> None:
    """Upstream keeps the first C tasks of a matmul stage, which then compute every expert, and
    leaves the other descriptors in the table. They are spare only if all C are of that mode."""
    tasks, cubes = config.tasks[rows], config.num_cube_cores
    local = int(config.dynamic_data.group_size)
    if len(tasks) != local * cubes or batched(tasks[cubes:]).any():
        bodies.task_doubts.append(
            f"the batched matmuls from task {rows.start} on are not the first {cubes} of a stage "
            f"of {local * cubes}, so what they compute is not known"
        )
        return
    kept = (bodies.tasks < rows.start + cubes) | (bodies.tasks >= rows.stop)
    if uses_udma(config):
        kept |= np.isin(bodies.tasks, config.cube_task_indices)  # that kernel may need them
        bodies.task_doubts.append(
            "its transfers go over UDMA, and in the kernel that has UDMA a batched matmul computes "
            "only one expert"
        )
    if batched(tasks[:cubes]).all():
        bodies.tasks = bodies.tasks[kept]
    bodies.assumptions.append(
        "the device has architecture 2201: on 3510, a batched matmul computes only one expert"
    )
    for index in np.flatnonzero(tasks["extra_1"] == WAITS_FOR_EACH_EXPERT).tolist():
        first = int(tasks["dependent_event"][index])
        bodies.inner_waits += [(rows.start + index, first + k & NONE) for k in range(1, local)]


def _address(config: RuntimeConfigC, bodies: Bodies, transfers: list[slice]) -> None:
    """A transfer stage has an equal run of tasks for each rank, and a PUT signals that rank. The
    device is told the number of experts apart from the image; here it is that of the entries in
    the table of sizes, of which the stage's last task has the last."""
    local = int(config.dynamic_data.group_size)
    counts = {int(config.tasks["inputs"]["offset"][rows.stop - 1, 3]) + 1 for rows in transfers}
    experts = counts.pop() if len(counts) == 1 else 0
    lengths = [rows.stop - rows.start for rows in transfers]
    if not experts or not local or experts % local or any(n % experts for n in lengths):
        bodies.signal_doubts.append(
            f"its transfers cannot be shared among ranks of {local} experts, so the ranks that "
            "they signal are not known"
        )
        return
    bodies.ranks = experts // local
    for rows, length in zip(transfers, lengths, strict=True):
        if config.tasks["task_type"][rows.start] == TaskType.PUT:
            bodies.signalled[rows] = np.arange(length) // (length // bodies.ranks)
