"""The bytes that the tasks of a graph touch, in the tensors that some task writes.

Which rows and pages a request owns is decided at run time, and two requests never own the same.
So a tensor that tasks write by request becomes one buffer for each request. Such a task touches its
whole view in its own request's buffer, and any other task touches its view in all of them. Two
tasks then conflict just if they would for some choice of rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from schedproof.specs.mirage.file import TaskRecord, TensorRecord
from schedproof.specs.mirage.graph import BEGIN, TaskGraph
from schedproof.specs.mirage.layouts import Overreach, first_overreach
from schedproof.specs.mirage.strides import (
    MOST_PAIRS,
    MOST_RANGES,
    Quota,
    UnlistedError,
    telling_ranges,
)
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Ragged

_ABSENT = "nullptr"
_EVERY_REQUEST = -1


class TensorBytes(NamedTuple):
    buffers: list[str]
    #: For each graph. A task is its position less `BEGIN`.
    accesses: list[Accesses]
    #: For each graph, a task that may touch more than its views.
    overreaches: list[Overreach | None]
    by_request: bool = False


class _Uses(NamedTuple):
    """Layers use the same tensors over and over, so most tasks differ from an earlier one, their
    *model*, only in their events and weights. This has a row for each tensor of each model."""

    #: The position of each task's model.
    model_of: list[int]
    models: list[int]
    views: list[TensorRecord]
    modes: list[Mode]
    requests: list[int]


def touched(graphs: Sequence[TaskGraph]) -> TensorBytes:
    """Graphs that are to be compared need the same buffers, and the same rows of equal views."""
    written = {
        task.tensors[at].base_ptr
        for graph in graphs
        for task, known in zip(graph.tasks, graph.declarations, strict=True)
        if known
        for at in known.writes
    } - {_ABSENT}
    uses = [_uses(graph, written) for graph in graphs]
    requests: dict[str, set[int]] = defaultdict(set)
    for each in uses:
        for view, request in zip(each.views, each.requests, strict=True):
            requests[view.base_ptr].add(request)

    # A part is a view as one request, or as all of them, touch it. Most are used by many tasks.
    parts: dict[tuple[TensorRecord, int], int] = {}
    numbered = [
        np.array(
            [
                parts.setdefault((view, request), len(parts))
                for view, request in zip(each.views, each.requests, strict=True)
            ],
            np.int64,
        )
        for each in uses
    ]
    buffers, table = _ranges(list(parts), requests)
    rows_of = Ragged.grouped(table[0], np.arange(table.shape[1]), len(parts))
    accesses, overreaches = [], []
    for graph, each, part in zip(graphs, uses, numbered, strict=True):
        by_model = Ragged.grouped(
            np.array(each.models, np.int64), np.arange(len(part)), len(graph.tasks)
        )
        by_task = by_model.take(np.array(each.model_of, np.int64))
        Quota(MOST_RANGES, "ranges").spend(int(rows_of.sizes()[part[by_task.values]].sum()))
        rows = rows_of.take(part[by_task.values])
        use, (_, buffer, start, stop) = rows.owners(), table[:, rows.values]
        modes = np.array(each.modes, np.int64)[by_task.values]
        accesses.append(Accesses(by_task.owners()[use], buffer, start, stop, modes[use]))
        models = [(at, graph.tasks[at]) for at in dict.fromkeys(each.models)]
        overreaches.append(first_overreach(models, written))
    by_request = any(max(each) >= 0 for each in requests.values())
    return TensorBytes(buffers, accesses, overreaches, by_request)


def _uses(graph: TaskGraph, written: set[str]) -> _Uses:
    """Tasks of a type that is not declared touch nothing here, so no race of theirs is made up."""
    uses = _Uses([], [], [], [], [])
    models: dict[tuple[object, ...], int] = {}
    for position, task in enumerate(graph.tasks[BEGIN:], BEGIN):
        views = [view if view.base_ptr in written else None for view in task.tensors]
        known = graph.declarations[position]
        form = task.task_type, task.variant_id, task.request_id, task.task_offset, *views
        model = models.setdefault(form, position) if known else position
        uses.model_of.append(model)
        if known and model == position:
            for view, use in zip(views, known.uses, strict=True):
                if view and use:
                    uses.models.append(position)
                    uses.views.append(view)
                    uses.modes.append(use.mode)
                    uses.requests.append(_request(task) if use.by_request else _EVERY_REQUEST)
    return uses


def _request(task: TaskRecord) -> int:
    """The runtime keeps both fields in one union, and stores `task_offset` last."""
    request = task.request_id
    if request is UNSET or request < 0:
        raise UnlistedError("a task of paged attention names no request")
    if request >= 2**15:
        raise UnlistedError(f"a task's request_id is {request}, and the runtime keeps only 16 bits")
    if task.task_offset is not UNSET and task.task_offset & 0xFFFF != request:
        raise UnlistedError(
            f"a task's request_id is {request}, but its task_offset {task.task_offset} overwrites "
            "that with another"
        )
    return request


def _ranges(
    parts: list[tuple[TensorRecord, int]], requests: dict[str, set[int]]
) -> tuple[list[str], Ints]:
    """The buffers, and the four columns (part, buffer, start, stop)."""
    by_tensor = defaultdict(list)
    for index, (view, _) in enumerate(parts):
        if 0 not in view.dims:
            by_tensor[view.base_ptr].append(index)
    ranges, copies = Quota(MOST_RANGES, "ranges"), Quota(MOST_RANGES, "ranges")
    pairs = Quota(MOST_PAIRS, "comparisons of strided views")
    buffers: list[str] = []
    blocks = [np.zeros((4, 0), np.int64)]
    for name, members in by_tensor.items():
        owner, start, stop = telling_ranges([parts[each][0] for each in members], ranges, pairs)
        asker = np.array([parts[each][1] for each in members])[owner]
        table = np.stack([np.array(members)[owner], np.zeros_like(owner), start, stop])
        owners = sorted(requests[name] - {_EVERY_REQUEST}) or [_EVERY_REQUEST]
        pairs.spend(len(owners) * len(owner))
        for request in owners:
            block = table[:, (asker == request) | (asker == _EVERY_REQUEST)]
            copies.spend(block.shape[1])
            block[1] = len(buffers)
            blocks.append(block)
            buffers.append(f"{name} (request {request})" if len(owners) > 1 else name)
    if len(set(buffers)) < len(buffers):
        raise UnlistedError("a tensor has the name that we give to one request's part of another")
    return buffers, np.concatenate(blocks, axis=1)
