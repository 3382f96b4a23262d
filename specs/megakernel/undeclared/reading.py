"""Reads the ranks of an undeclared kernel, and finds what keeps their plan from being exact."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import naming
from schedproof.specs.megakernel.config import ADD_WORDS, NONE, RuntimeConfigC, words
from schedproof.specs.megakernel.reading import (
    BARRIERS,
    COMPUTES,
    Descriptors,
    check_form,
    launch_traps,
)
from schedproof.specs.megakernel.undeclared.bodies import Bodies, TaskBody, unknown_bodies
from schedproof.specs.megakernel.undeclared.kda import KDA_BODIES, kda_bodies, stray_meetings
from schedproof.specs.megakernel.undeclared.moe import MOE_BODIES, moe_bodies
from schedproof.specs.megakernel.workers import Worker, check_worker_count, workers
from schedproof.specs.plan.columns import Ints
from schedproof.specs.text.prose import counted


@dataclass(frozen=True, kw_only=True)
class RankEvents:
    """What is kept of one config. The columns have an entry for each row of its task table."""

    number: int
    bodies: Bodies
    #: The workers, for each number of vector lanes that the kernel may have.
    workers: list[list[Worker]]
    computes: Descriptors
    types: Ints
    indices: Ints
    waits: Ints
    triggers: Ints
    thresholds: Ints
    barriers: dict[str, int]

    def body(self, row: int) -> TaskBody:
        return self.bodies.by_type.get(int(self.types[row]), TaskBody(f"type{self.types[row]}"))

    def task_name(self, row: int) -> str:
        body = self.body(row)
        index = f"/{body.counts}{self.indices[row]}" if body.counts else ""
        return f"rank{self.number}/task{row}/{body.name}{index}"

    def all_waits(self) -> Ints:
        """The rows that wait, and the events that they wait on, in two lines."""
        rows = self.bodies.tasks[self.waits[self.bodies.tasks] != NONE]
        inner = np.array(self.bodies.inner_waits, np.int64).reshape(-1, 2).T
        return np.concatenate([[rows, self.waits[rows]], inner], axis=1)

    def has_events(self) -> bool:
        rows = self.bodies.tasks
        return bool((self.waits[rows] != NONE).any() or (self.triggers[rows] != NONE).any())


def read_ranks(configs: Iterable[RuntimeConfigC], *, complete: bool = False) -> list[RankEvents]:
    """Goes over `configs` once. Unless they must be `complete`, one rank may stand alone."""
    ranks: list[RankEvents] = []
    for number, config in enumerate(configs):
        with naming(f"rank {number}"):
            ranks.append(_rank(config, number, ranks[0] if ranks else None))
    _check_count(ranks, complete)
    supply = Counter(
        signal
        for rank in ranks
        for signal in zip(
            rank.bodies.signalled[rank.bodies.tasks].tolist(),
            rank.triggers[rank.bodies.tasks].tolist(),
            strict=True,
        )
    )
    for rank in ranks:
        rank.bodies.signal_doubts += [*_traps(rank), *_barrier_doubts(rank, ranks, supply)]
        rank.bodies.blocking_doubts += _blocking_doubts(rank, supply)
    return ranks


def _rank(config: RuntimeConfigC, number: int, first: RankEvents | None) -> RankEvents:
    check_form(config)
    check_worker_count(3 * config.num_cube_cores)
    if not config.task_capacity or config.task_num > config.task_capacity:
        raise InputError(f"task_num is {config.task_num}, and the table has {config.task_capacity}")
    table = np.ascontiguousarray(config.tasks)
    types = set(np.unique(table["task_type"]).tolist())
    known = ((MOE_BODIES, moe_bodies), (KDA_BODIES, kda_bodies))
    bodies_of = next((read for by_type, read in known if types <= by_type.keys()), unknown_bodies)
    bodies = bodies_of(config, number)
    if bodies_of is unknown_bodies:
        bodies.blocking_doubts += stray_meetings(config)
    bodies.signal_doubts += launch_traps(config)
    if (addend := tuple(config.atomic_add_values)) != RuntimeConfigC.atomic_add_values:
        bodies.signal_doubts.append(f"atomic_add_values is {addend}, so a trigger does not add 1")
    if first and bodies.kernel != first.bodies.kernel:
        bodies.signal_doubts.append(f"it runs {bodies.kernel}, and rank 0 {first.bodies.kernel}")
    computes = words(table) * COMPUTES
    lanes = bodies.lanes[:1] if config.queue_layout else bodies.lanes
    return RankEvents(
        number=number,
        bodies=bodies,
        workers=[workers(config, each * config.num_cube_cores) for each in lanes],
        computes=first.computes if first and np.array_equal(computes, first.computes) else computes,
        types=table["task_type"].astype(np.int64),
        indices=table["task_index"].astype(np.int64),
        waits=table["dependent_event"].astype(np.int64),
        triggers=table["trigger_event"].astype(np.int64),
        thresholds=np.array(config.thresholds, np.int64),
        barriers={name: int(getattr(config, name)) for name in BARRIERS},
    )


def _check_count(ranks: Sequence[RankEvents], complete: bool) -> None:
    given = len(ranks)
    for rank in ranks:
        needed = rank.bodies.ranks or max(given, int(rank.bodies.signalled.max()) + 1)
        if given == 1 < needed and not complete:
            rank.bodies.signal_doubts.insert(0, "it is one of several: pass a list of them all")
        elif given != needed:
            cause = f"{given} is missing" if given < needed else f"{needed} is one too many"
            raise InputError(
                f"rank {cause}: got {counted(given, 'runtime config')}, but rank {rank.number}'s "
                f"transfers are for {counted(needed, 'rank')}"
            )


def _traps(rank: RankEvents) -> Iterator[str]:
    """Tasks that stop the device, or that may end without their signal."""
    capacity, tasks = len(rank.thresholds), rank.bodies.tasks
    for verb, (rows, events), room in (
        ("waits on", rank.all_waits(), 1),
        ("triggers", (tasks, rank.triggers[tasks]), ADD_WORDS),
    ):
        for k in np.flatnonzero(events + room > capacity)[:1]:
            yield f"task {rows[k]} {verb} event {events[k]}, past the table of {capacity} events"
    for worker in rank.workers[0]:
        rows = worker.tasks[(worker.tasks >= 0) & (worker.tasks < len(rank.types))]
        for row in rows[np.unique(rank.types[rows], return_index=True)[1]].tolist():
            if (core := rank.body(row).core) not in (None, worker.core):
                yield f"task {row} needs a {core.name.lower()} core, but runs on {worker.name}"


def _barrier_doubts(
    rank: RankEvents, ranks: Sequence[RankEvents], supply: Counter[tuple[int, int]]
) -> Iterator[str]:
    """The plan leaves out the barriers before and after a launch. That is right only if all ranks
    come to them, they can be passed, and they share no counter with a task or with each other."""
    ready, completion = (rank.barriers[name] for name in BARRIERS)
    first = ranks[0]
    if (len(rank.thresholds), rank.barriers) != (len(first.thresholds), first.barriers):
        yield "its barriers or the size of its table of events differ from those of rank 0"
    if bool(ready) != (len(ranks) > 1):
        yield f"ready_event is {ready}, in a launch of {counted(len(ranks), 'rank')}"
    if ready and ready == completion:
        yield f"both barriers use event {ready}"
    for name, arrivals in zip(BARRIERS, ({1}, set(map(len, rank.workers))), strict=True):
        if not (event := rank.barriers[name]):
            continue
        if not 0 < event <= len(rank.thresholds) - ADD_WORDS:
            yield f"{name} is {event}, past the table of {len(rank.thresholds)} events"
        elif arrivals != {threshold := int(rank.thresholds[event])}:
            counts = " or ".join(map(str, sorted(arrivals)))
            yield f"{name} has the threshold {threshold}, and its count reaches {counts}"
        elif supply[rank.number, event] or event in rank.all_waits()[1]:
            yield f"a task uses event {event}, which is the {name}"


def _blocking_doubts(rank: RankEvents, supply: Counter[tuple[int, int]]) -> Iterator[str]:
    """A plan's task waits before it starts. For a worker in plain order that is the same as to
    wait inside, but one with a window would pass over a task that the device is already in."""
    waiting = [row for row, _ in rank.bodies.inner_waits]
    for worker in rank.workers[0]:
        if worker.depth > 1 and len(found := np.intersect1d(worker.tasks, waiting)):
            yield f"task {found[0]} waits inside its body, which blocks the window of {worker.name}"
    for earlier, later in rank.bodies.in_turn:
        event = int(rank.waits[later])
        held = event == rank.triggers[earlier] and event < len(rank.thresholds)
        if not held or rank.thresholds[event] < supply[rank.number, event]:
            yield (
                f"tasks {earlier} and {later} each meet two other cores inside their bodies, and "
                "no event keeps them in turn, so the cores may enter different ones"
            )
