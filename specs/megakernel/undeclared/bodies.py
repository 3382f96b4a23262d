"""What decides whether a kernel hangs, and is in its tasks' bodies and not in its image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from schedproof.specs.megakernel.config import Core, RuntimeConfigC, TaskType, words
from schedproof.specs.plan.columns import Ints
from schedproof.specs.text.prose import listed


class TaskBody(NamedTuple):
    name: str
    #: The only kind of core on which it does its work, if there is one.
    core: Core | None = None
    #: What its `task_index` counts, where that helps to name a task.
    counts: str = ""


@dataclass(kw_only=True)
class Bodies:
    """The bodies of one rank's tasks. A task is known by its row in the task table."""

    kernel: str
    by_type: Mapping[int, TaskBody]
    #: The rows that must run, ascending.
    tasks: Ints
    #: By row: the rank on which the trigger counts.
    signalled: Ints
    #: The vector lanes that layout 0 may have for each cube core, the fewest first.
    lanes: tuple[int, ...]
    assumptions: list[str]
    #: How many ranks the launch has, if the image tells.
    ranks: int | None = None
    #: Pairs of a row and an event that its body waits on, once the worker has started it.
    inner_waits: list[tuple[int, int]] = field(default_factory=list)
    #: Pairs of rows. The second must be unable to start until the first has signalled.
    in_turn: list[tuple[int, int]] = field(default_factory=list)
    #: Why `tasks` may not be all the work.
    task_doubts: list[str] = field(default_factory=list)
    #: Why the signals may be other than these, so that not even a hang is certain.
    signal_doubts: list[str] = field(default_factory=list)
    #: Why bodies may block in further ways. That takes nothing from a hang that is found.
    blocking_doubts: list[str] = field(default_factory=list)


def described(config: RuntimeConfigC) -> Ints:
    """The rows that hold tasks. `task_num` alone would miss the terminating task of some kernels,
    and any task that a wrong count has cut off."""
    written = words(np.ascontiguousarray(config.tasks)).any(axis=1)
    return np.flatnonzero(written | (np.arange(config.task_capacity) < config.task_num))


def unknown_bodies(config: RuntimeConfigC, rank: int) -> Bodies:
    """What upstream's worker loop does for every kernel: it waits, runs the body, and triggers on
    its own rank. For a PUT it leaves the trigger to the body, and its kernels differ in that."""
    tasks = described(config)
    types = config.tasks["task_type"][tasks]
    numbers = listed([str(number) for number in np.unique(types).tolist()], most=12)
    bodies = Bodies(
        kernel="an unknown kernel",
        by_type={},
        tasks=tasks,
        signalled=np.full(config.task_capacity, rank),
        lanes=(1, 2),
        assumptions=[
            f"the kernel with the task types {numbers} runs upstream's worker loop, and its "
            "bodies neither wait, nor signal, nor meet another core: an image cannot show that"
        ],
    )
    if len(puts := tasks[types == TaskType.PUT]):
        bodies.signal_doubts.append(
            f"task {puts[0]} is a PUT, and no known kernel has the task types {numbers}, so the "
            "rank that it signals is not known"
        )
    return bodies
