"""Small layers, and reorders that check nothing."""

from dataclasses import replace

from schedproof.core.megakernel import MoeLayer, plan_moe
from schedproof.specs.megakernel.config import NONE, Core, WaitMode, WorkerQueue
from schedproof.specs.megakernel.workers import set_worker_queues

TINY = MoeLayer(
    tp=1, ep=2, seq_size=128, experts=4, top_k=2, cube_cores=2, hidden=128, intermediate=128
)
UDMA = {"architecture": 3510, "transport": "udma"}


def tiny(**changes):
    return replace(TINY, **changes)


def unordered(**changes):
    return plan_moe(tiny(**changes), reorder=False)


def copies(configs):
    return [config.copy() for config in configs]


def on_worker_queues(configs, depth=0, wait_mode=WaitMode.RESCAN):
    """Changes configs to layout 2, with each queue dealt in turn to all the cores of its kind."""
    for config in configs:
        cubes = config.num_cube_cores
        queues = (config.cube_task_indices, cubes), (config.vector_task_indices, 2 * cubes)
        records = [
            WorkerQueue(min(core, len(queue)), len(queue), depth, cores, wait_mode, 5)
            for queue, cores in queues
            for core in range(cores)
        ]
        set_worker_queues(config, records)
    return configs


def edit(config, chance):
    """One random change to a queue, an event or a threshold."""
    queue = config.queue(chance.choice(list(Core)))
    here = chance.randrange(len(queue))
    task, other = config.tasks[queue[here]], config.tasks[chance.choice(queue)]
    match chance.randrange(4):
        case 0:
            there = min(here + chance.randint(1, 4), len(queue) - 1)
            queue[[here, there]] = queue[[there, here]]
        case 1:
            task["dependent_event"] = chance.choice([NONE, other["trigger_event"]])
        case 2:
            task["trigger_event"] = other["trigger_event"]
        case 3:
            config.thresholds[task["trigger_event"]] += chance.choice([-1, 1])


def reference_layer(config):
    """The layer that a reference file's `config` describes."""
    return MoeLayer(
        backward=config["direction"] == "bwd",
        tp=config["tp"],
        ep=config["ep"],
        seq_size=config["seq_size"],
        experts=config["all_expert_num"],
        top_k=config["top_k"],
        mode=config["dispatch_mode"],
        dispatch_tile=config["dispatch_split"],
        swiglu_tile=config["swiglu_split"],
        combine_tile=config["combine_split"],
        hidden=config["hidden_size"],
        intermediate=config["intermediate_size"],
        cube_cores=config["num_cube_cores"],
    )


def unchecked_ratr(queue, start, count, ep, experts, rank):
    old, tiles = list(queue), count // experts
    for expert in range(experts // ep):
        for tile in range(tiles):
            for step in range(ep):
                source = (rank + step) % ep * (count // ep) + expert * tiles + tile
                queue[start + (expert * tiles + tile) * ep + step] = old[start + source]


def unchecked_interleave(queue, act_grad_count, local_experts, cores):
    old = list(queue)
    for expert in range(local_experts):
        for core in range(cores):
            queue[2 * expert * cores + core] = old[act_grad_count + expert * cores + core]
            queue[(2 * expert + 1) * cores + core] = old[expert * cores + core]
