"""Small configs of kernels that are not declared, wired as upstream's planners wire them."""

from collections import Counter
from pathlib import Path

import numpy as np

from schedproof.core.megakernel import RuntimeConfigC
from schedproof.specs.megakernel.config import NONE, TASK, DynamicData, WorkerQueue, round_up
from schedproof.specs.megakernel.image_folder import ImageFolder
from schedproof.specs.megakernel.workers import set_worker_queues
from tests.support.megakernel import unordered

UPSTREAM = Path(__file__).parents[1] / "data" / "upstream"


def reference(name):
    return [config.copy() for config in ImageFolder.at(UPSTREAM / name)]


def task(kind, wait=NONE, trigger=100, **fields):
    return {"task_type": kind, "dependent_event": wait, "trigger_event": trigger, **fields}


def config_of(tasks, *, cubes=1):
    """Layout 0, with all tasks in the vector queue. A wait needs every trigger of its event."""
    table, thresholds = np.zeros(round_up(len(tasks), 16), TASK), np.zeros(1024, np.int32)
    for row, fields in enumerate(tasks):
        for name, value in fields.items():
            table[name][row] = value
    for event, count in Counter(each["trigger_event"] for each in tasks).items():
        thresholds[event] = count
    return RuntimeConfigC(
        task_num=len(tasks),
        num_workers=2 * cubes,
        tasks=table,
        thresholds=thresholds,
        vector_task_indices=np.arange(len(tasks), dtype=np.int32),
    )


def deal(config, queues, *, depth=0, wait_mode=1):
    """Layout 2, from the task ids of each cube core and then of each vector core."""
    cubes, records = config.num_cube_cores, []
    for name, part in (("cube", queues[:cubes]), ("vector", queues[cubes:])):
        ids = []
        for queue in part:
            records.append(WorkerQueue(len(ids), len(ids) + len(queue), depth, 1, wait_mode, 1))
            ids += list(queue)
        setattr(config, f"{name}_task_indices", np.array(ids, np.int32))
    set_worker_queues(config, records)
    return config


def situ(**changes):
    configs = unordered(**changes)
    for config in configs:
        types = config.tasks["task_type"]
        types[types == 102], types[types == 106] = 147, 148
        config.protocol_version |= 2
    return configs


def batched_backward():
    """Two cube cores and two local experts, so each matmul stage keeps two of its four tasks."""
    configs = unordered(backward=True)
    for config in configs:
        tasks, cube = config.tasks, config.cube_task_indices
        kept = tasks["task_index"][cube] < 2
        triggers = tasks["trigger_event"][cube]
        moved = dict(zip(triggers.tolist(), triggers[::4].repeat(4).tolist(), strict=True))
        np.subtract.at(config.thresholds, triggers[~kept], 1)
        config.cube_task_indices = cube[kept]
        tasks["extra_1"][cube[kept]] = 2
        for row in (*cube[kept], *config.vector_task_indices):
            tasks["dependent_event"][row] = moved.get(*[int(tasks["dependent_event"][row])] * 2)
    return configs


def mxfp8(rank, *, backward=False):
    """One of two ranks, with two local experts and one cube core: a chain of stages, with an
    event for each expert and stage. The queues are still in the order of the table."""
    chain = (143, 142, 142, 146, 142, 142) if backward else (143, 142, 145, 142)
    final = 5 + 2 * len(chain)
    tasks = [task(105, 0, 1 + expert, task_index=expert, task_split_num=4) for expert in range(4)]
    for stage, kind in enumerate(chain):
        each, waits = 1 if kind == 142 else 2, 3 + 2 * stage if stage else 1 + 2 * rank
        tasks += [
            task(kind, waits + k // each, 5 + 2 * stage + k // each, task_index=k)
            | {"task_split_num": 2 * each}
            for k in range(2 * each)
        ]
    tasks += [task(105, final - 2 + k % 2, final, task_index=k, task_split_num=4) for k in range(4)]
    config = config_of([*tasks, task(0, final, final + 1)])
    types = config.tasks["task_type"][: len(tasks) + 1]
    config.tasks["inputs"]["offset"][np.flatnonzero(types == 105), 3] = [0, 1, 2, 3] * 2
    config.cube_task_indices = np.flatnonzero(types == 142).astype(np.int32)
    config.vector_task_indices = np.flatnonzero(types != 142).astype(np.int32)
    config.task_num, config.dynamic_data = len(tasks), DynamicData(101, 6, 2, -1)
    config.ready_event = final + 3
    config.thresholds[1:5], config.thresholds[config.ready_event] = 2, 1
    return config
