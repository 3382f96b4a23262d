"""Graphs as the overlap pass times them: a row of compute for a rank, and one for each group.

Each rank is timed alone. Nodes that take no time are left out, and a wait is as long as it holds
up the compute.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from torch import fx

from schedproof.core.overlap.gain import Gain, Simulated, described
from schedproof.core.overlap.step import Cost, Step
from schedproof.pictures.comparison import TRANSFER, with_moves
from schedproof.pictures.layout import Chart, Picture, lay_out
from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import Footprint, footprints
from schedproof.specs.fx.memory import Memory
from schedproof.specs.fx.saved_costs import estimate_saved
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import Task
from schedproof.specs.text.prose import counted, ranks_named

_COMPUTE, _LAUNCH, _WAIT = "compute", "launch", "exposed wait"


class _Timed(NamedTuple):
    """One rank's graph."""

    footprints: Sequence[Footprint]
    #: For each node, its time. For a launch, that of its transfer.
    times: list[float]
    awaited: Mapping[int, Sequence[int]]
    memory: Memory


def step_picture(panes: Mapping[str, Sequence[Any]], cost: Cost | None) -> Picture | None:
    """Each pane has a graph for each rank. None if some communication cannot be timed."""
    timed = {title: [_timed(graph, cost) for graph in graphs] for title, graphs in panes.items()}
    ranks = [rank for each in timed.values() for rank in each]
    if any(each.effects.unmodelled for rank in ranks for each in rank.footprints):
        return None
    if not all(any(rank.times) for rank in ranks):
        return None
    unit = "us" if cost is None else ""
    drawn = {title: _chart(each, unit) for title, each in timed.items()}
    *earlier, after = (run for _, run in drawn.values())
    headline = str(Gain(before=earlier[0], after=after, unit=unit)) if earlier else ""
    return Picture(with_moves({title: chart for title, (chart, _) in drawn.items()}), headline)


def _timed(graph: Any, cost: Cost | None) -> _Timed:
    if isinstance(graph, fx.GraphModule):
        step = Step(graph, cost)
        times = [work + step.transfers.get(at, ("", 0))[1] for at, work in enumerate(step.work)]
        return _Timed(step.footprints, times, step.awaited, step.memory)
    if cost is not None:
        raise InputError("cost takes the nodes of a live graph, and an archive has none")
    nodes = footprints(graph.records)
    awaited = awaited_launches(nodes)
    times = [
        estimate_saved(each, graph.sizes)
        if each.node.kind.startswith("call") and at not in awaited
        else 0.0
        for at, each in enumerate(nodes)
    ]
    return _Timed(nodes, times, awaited, Memory(nodes, graph.sizes))


def _chart(ranks: Sequence[_Timed], unit: str) -> tuple[Chart, Simulated]:
    """The figures are those of the slowest rank, and the highest peak."""
    alike: dict[object, list[int]] = {}
    for number, rank in enumerate(ranks):
        calls = tuple((each.node.name, _group(each)) for each in rank.footprints)
        alike.setdefault((calls, *rank.times), []).append(number)
    tasks: list[Task] = []
    queues: dict[str, list[Any]] = {}
    for numbers in alike.values():
        prefix = f"rank{numbers[0]}:" if len(alike) > 1 else ""
        owner = f"{ranks_named(numbers)}: " if len(ranks) > 1 else ""
        queues[owner + _COMPUTE] = []
        for row, task in _tasks(ranks[numbers[0]], prefix):
            tasks.append(task)
            queues.setdefault(owner + row, []).append(task.id)
    chart = lay_out(Plan.from_tasks(tasks, queues))

    stages = np.array([task.stage for task in tasks])[chart.task]
    # A wait stands where it ends. It began when the bar before it, its launch at least, ended.
    waits = np.flatnonzero(stages == _WAIT)
    follows = (waits > 0) & (chart.row[waits] == chart.row[waits - 1])
    chart.left[waits[follows]] = chart.right[waits[follows] - 1]

    firsts = [row for row, name in enumerate(chart.rows) if name.endswith(_COMPUTE)]
    slowest = max(first for first in firsts if first <= chart.row[chart.right.argmax()])
    lengths = (chart.right - chart.left)[(chart.row == slowest) & (stages == _COMPUTE)]
    end, exposed = chart.timeline.end, chart.timeline.end - float(lengths.sum())
    peak = max(int(rank.memory.profile(range(len(rank.times))).max()) for rank in ranks)
    run = Simulated(step=end, exposed=exposed * (exposed > 1e-9 * end), peak=peak)
    summary = f"simulated: {described(run, unit)}" + (f" · the axis is in {unit}" if unit else "")
    if unsized := max(len(rank.memory.unsized) for rank in ranks):
        summary += f" · the size of {counted(unsized, 'node')} is guessed"
    return replace(chart, summary=summary), run


def _tasks(rank: _Timed, prefix: str) -> Iterator[tuple[str, Task]]:
    """Each with its row."""
    ids = [prefix + each.node.name for each in rank.footprints]
    for index, (footprint, time) in enumerate(zip(rank.footprints, rank.times, strict=True)):
        node, id = footprint.node, ids[index]
        operator = node.target.removeprefix("torch.ops.")
        task = Task(id, op=operator, stage=_COMPUTE, cost=time, where=node.source_line() or None)
        if index in rank.awaited:
            ends = {f"{ids[launch]} has ended": 1 for launch in rank.awaited[index]}
            yield _COMPUTE, structs.replace(task, stage=_WAIT, waits=ends)
        elif footprint.effects.launch is not None:
            began, ended = f"{id} has begun", f"{id} has ended"
            # A blocking collective holds the compute for as long as it takes.
            held = time * footprint.effects.blocking
            stage = "blocking collective" if held else _LAUNCH
            yield _COMPUTE, structs.replace(task, stage=stage, cost=held, signals=[began])
            transfer = structs.replace(
                task,
                id=id + TRANSFER,
                stage="transfer",
                cost=time - held,
                waits={began: 1},
                signals=[ended],
            )
            yield f"group {_group(footprint)}", transfer
        elif time:
            yield _COMPUTE, task


def _group(footprint: Footprint) -> str:
    named = (each for each in footprint.effects.launch or () if "group_name" in each.name)
    return ", ".join(repr(each.of(footprint.node)) for each in named)
