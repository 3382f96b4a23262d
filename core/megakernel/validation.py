"""The checks that upstream makes before it hands a config to the device."""

import numpy as np

from schedproof.core.megakernel.topology import TaskSplitValue, check_sizes
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import ADD_WORDS, NONE, RuntimeConfigC, TaskType
from schedproof.specs.megakernel.live import AnyConfig, view

_ACTIVATIONS = (TaskType.SWIGLU, TaskType.SWIGLU_GRAD, TaskType.SITU_GLU, TaskType.SITU_GLU_GRAD)
_TRANSFERS = (TaskType.PUT, TaskType.GET)


def validate_runtime_config(
    cfg: AnyConfig, tsv: TaskSplitValue | None = None, num_cube_cores: int | None = None
) -> None:
    """Refuses a config on which the device would trap. This checks bounds and nothing else: a
    config that passes may still lose tasks, hang or race, which is for `verify` to say.

    With `tsv`, the config is an MoE layer's, and its stages must divide among that layer's experts.
    """
    config = view(cfg)
    if num_cube_cores is not None:
        check_sizes(num_cube_cores=num_cube_cores)
        if config.num_workers != 2 * num_cube_cores:
            raise InputError(
                f"num_workers is {config.num_workers}, not twice num_cube_cores ({num_cube_cores})"
            )
    _check_queues(config)
    if tsv is not None:
        _check_splits(config, tsv)


def _check_queues(cfg: RuntimeConfigC) -> None:
    for kind in ("cube", "vector", "mix"):
        queue = np.asarray(getattr(cfg, f"{kind}_task_indices"), np.int64)
        name = f"the {kind} queue"
        if len(queue) > cfg.task_capacity:
            raise InputError(f"{name} has {len(queue)} entries, and room for {cfg.task_capacity}")
        if len(strays := queue[(queue < 0) | (queue >= cfg.task_capacity)]):
            task = strays[0]
            raise InputError(f"{name} holds task {task}, but the table has {cfg.task_capacity}")
        waits, triggers = cfg.tasks["dependent_event"][queue], cfg.tasks["trigger_event"][queue]
        past = (waits != NONE) & (waits >= cfg.event_capacity)
        if len(trapping := queue[past | (triggers > cfg.event_capacity - ADD_WORDS)]):
            task = trapping[0]
            raise InputError(f"task {task} uses an event past the table of {cfg.event_capacity}")


def _check_splits(cfg: RuntimeConfigC, tsv: TaskSplitValue) -> None:
    """The device divides by these counts, and indexes its routing tables with the quotients."""
    local, experts = tsv.single_rank_expert_num, tsv.all_expert_num
    if cfg.task_num > cfg.task_capacity:
        raise InputError(f"task_num is {cfg.task_num}, but the table has {cfg.task_capacity}")
    if (size := cfg.dynamic_data.group_size) != local:
        raise InputError(f"dynamic_group_size is {size}, but a rank has {local} experts")
    tasks, matmuls = cfg.tasks[: cfg.task_num], local * cfg.num_cube_cores
    index, split = (tasks[name].astype(np.int64) for name in ("task_index", "task_split_num"))
    matmul = (TaskType.GROUPED_MATMUL,)
    for types, wrong, cause in (
        ((*_ACTIVATIONS, *matmul, *_TRANSFERS), index >= split, "the index must be the smaller"),
        (_ACTIVATIONS, split % local != 0, f"that cannot be partitioned over {local} experts"),
        (matmul, split != matmuls, f"expected {matmuls} tasks, one for each expert and cube core"),
        (
            _TRANSFERS,
            split % experts != 0,
            f"that cannot be partitioned over {experts} experts",
        ),
    ):
        if len(found := np.flatnonzero(np.isin(tasks["task_type"], types) & wrong)):
            task = found[0]
            raise InputError(
                f"task {task} has task_index/task_split_num {index[task]}/{split[task]}: {cause}"
            )
