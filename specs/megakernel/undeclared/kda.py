"""The bodies of the kernel for Kimi delta attention (KDA)."""

from itertools import pairwise

import numpy as np

from schedproof.specs.megakernel.config import Core, RuntimeConfigC, TaskType, WaitMode
from schedproof.specs.megakernel.undeclared.bodies import Bodies, TaskBody, described
from schedproof.specs.megakernel.workers import workers

KDA_BODIES: dict[int, TaskBody] = {
    TaskType.TERMINATE: TaskBody("terminate"),
    TaskType.PUT: TaskBody("put", Core.VECTOR, "group"),
    150: TaskBody("proj_batch", Core.CUBE),
    151: TaskBody("short_conv", Core.VECTOR, "head"),
    152: TaskBody("pre_gate", Core.VECTOR, "head"),
    153: TaskBody("intra_cube", Core.CUBE, "head"),
    154: TaskBody("tri_diag16", Core.VECTOR, "head"),
    155: TaskBody("wy_cube", Core.CUBE, "head"),
    156: TaskBody("fwd_h_aic", Core.CUBE, "head"),
    157: TaskBody("fwd_h_aiv", Core.VECTOR, "head"),
    158: TaskBody("finalize_o", Core.CUBE, "head"),
    159: TaskBody("gated_rmsnorm", Core.VECTOR, "group"),
    160: TaskBody("inter_summary_aic", Core.CUBE, "head"),
    161: TaskBody("inter_summary_aiv", Core.VECTOR, "head"),
    162: TaskBody("scan_merge_aic", Core.CUBE, "head"),
    163: TaskBody("scan_merge_aiv", Core.VECTOR, "head"),
}
#: The types that meet inside their bodies, each with the cube's type in its meeting.
_MEETS = {156: 156, 157: 156, 160: 160, 161: 160, 162: 162, 163: 162}
_SAME_IN_A_MEETING = ["task_index", "extra_0", "extra_1", "dependent_event"]
#: A PUT's `extra_0`. With a higher one it sends nothing, and so signals nobody.
_LAST_PUT_MODE = 6


def kda_bodies(config: RuntimeConfigC, rank: int) -> Bodies:
    table = config.tasks
    puts = table["task_type"] == TaskType.PUT
    bodies = Bodies(
        kernel="KDA",
        by_type=KDA_BODIES,
        tasks=described(config),
        signalled=np.where(puts, table["extra_1"].astype(np.int64), rank),
        lanes=(2,),
        assumptions=[
            "the kernel is upstream's KDA kernel, and follows this graph; with an even number of "
            "heads, some versions do so only in Ulysses mode on several ranks"
        ],
    )
    if len(mute := np.flatnonzero(puts & (table["extra_0"] > _LAST_PUT_MODE))):
        mode = table["extra_0"][mute[0]]
        bodies.signal_doubts.append(f"task {mute[0]} is a PUT of the unknown mode {mode}")
    _check_meetings(config, bodies)
    return bodies


def stray_meetings(config: RuntimeConfigC) -> list[str]:
    """An unknown kernel is taken to have no meetings. It cannot be, if it has KDA's."""
    types = config.tasks["task_type"]
    return [
        f"task {task} has the type {types[task]}, which in KDA meets two other cores in its body"
        for task in np.flatnonzero(np.isin(types, list(_MEETS)))[:1]
    ]


def _check_meetings(config: RuntimeConfigC, bodies: Bodies) -> None:
    """Cube core k and vector cores 2k and 2k + 1 run some tasks together, and each blocks until
    the other two have started theirs. A plan has no such meetings, so it stands for the device
    only if none can block for good. That holds if, on each such trio of cores:

    1. all three have the same meetings, and wait on the same event for each;
    2. a meeting's event is not reached until the cube has finished the meeting before it;
    3. each of these tasks is always in its worker's window, and the worker rescans.

    A core starts a meeting once its event is reached, so by 1 it is ready on the other two. By 2
    they are in no later meeting, and an earlier one no longer needs the cube. So they come free,
    by 3 they find it, and it ends. A device that hangs thus has no core inside a body, and is in
    a state in which the plan hangs too.
    """
    table, cubes = config.tasks, config.num_cube_cores
    types = table["task_type"].tolist()
    meetings = []
    for worker in workers(config, 2 * cubes):
        slots = [
            (task, slot)
            for slot, task in enumerate(worker.tasks.tolist())
            if 0 <= task < len(types) and types[task] in _MEETS
        ]
        meetings.append(sorted(task for task, _ in slots))
        bodies.blocking_doubts += [
            f"task {task} meets two other cores inside its body, and they may wait for ever: it "
            f"is not always in a window of {worker.name} with wait mode 1"
            for task, slot in slots
            if slot >= worker.depth or worker.wait_mode != WaitMode.RESCAN
        ]
    for cube in range(cubes):
        trio = [meetings[k] for k in (cube, cubes + 2 * cube, cubes + 2 * cube + 1)]
        own, *others = (
            [(_MEETS[types[task]], table[_SAME_IN_A_MEETING][task].tolist()) for task in tasks]
            for tasks in trio
        )
        if others != [own, own]:
            bodies.blocking_doubts.append(
                f"cube{cube}, vector{2 * cube} and vector{2 * cube + 1} meet inside the bodies of "
                "some tasks, but do not all have the same ones, with the same waits"
            )
        bodies.in_turn += pairwise(trio[0])
