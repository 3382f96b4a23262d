"""Edits of an MSCCL algorithm's steps, as its file has them.

A step keeps its name through all the edits of a hint. No `deps` changes unless an edit says so,
although a move or a new `nop` changes the step that it counts up to.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from schedproof.proofs.hints.moves import inversions, moved, reversals
from schedproof.proofs.hints.search import LOWERED, Editor, with_edits
from schedproof.specs.edits import AddNop, Edit, Edits, MoveTask, SetFields
from schedproof.specs.errors import InputError
from schedproof.specs.evidence import Overtaking, Starvation, WaitCycle
from schedproof.specs.msccl.algorithm import Algorithm, BlockStep, ThreadBlock
from schedproof.specs.msccl.loading import as_run
from schedproof.specs.report import Finding, Report

#: The line of a step that an edit has added. The user has no name for it.
_ADDED = 0
_NO_DEPENDENCY = ("depid", -1), ("deps", -1)


def with_algorithm_edits(
    report: Report, algorithm: Algorithm, check: Callable[[Algorithm], Report]
) -> Report:
    forms = len(algorithm.placements) * (1 + len(algorithm.cuts()))
    size = forms * sum(len(block.steps) for block in algorithm.blocks)
    editor = Editor(candidates=_candidates, edited=_edited, check=check)
    return with_edits(report, algorithm, editor, tasks=LOWERED * size)


def _whole(task: str) -> str:
    return task.partition(".part")[0]


def _find(algorithm: Algorithm, task: str) -> tuple[ThreadBlock, BlockStep]:
    block = next(each for each in algorithm.blocks if task.startswith(f"{each.name}."))
    return block, next(step for step in block.steps if block.name_of(step) == _whole(task))


def _candidates(algorithm: Algorithm, finding: Finding) -> Iterator[Edits]:
    seen = finding.evidence
    for late, early in inversions(seen):
        yield from reversals(_whole(late), _whole(early))
    match seen:
        case Overtaking(held=held, other=other) if held.queue != other.queue:
            yield from _dependencies(algorithm, held.task, other.task)
            if seen.is_race:
                yield from _dependencies(algorithm, other.task, held.task)
        case Starvation(stops=stops):
            yield from _flags(algorithm, stops[0].task)
    if finding.code == "wrong-result" and finding.tasks:
        yield from _swaps(algorithm, finding.tasks[0])
    if isinstance(seen, Starvation | WaitCycle):
        waiting = (task for task in seen.tasks if _find(algorithm, task)[1].dependency)
        yield from ((SetFields(_whole(task), _NO_DEPENDENCY),) for task in waiting)


def _swaps(algorithm: Algorithm, writer: str) -> Iterator[Edits]:
    """Messages meet by position, so a wrong chunk may come from two steps that have changed places:
    in the writer's tb, or in the one that sends to it. The nearest go first."""
    own, step = _find(algorithm, writer)
    senders = [each for each in algorithm.blocks if own.incoming and each.outgoing == own.incoming]
    swaps = [
        (
            abs(late.position - step.position),
            MoveTask(block.name_of(late), "before", block.name_of(early)),
        )
        for block in (own, *senders)
        for early, late in pairwise(block.steps)
    ]
    yield from ((move,) for _, move in sorted(swaps, key=lambda swap: swap[0]))


def _dependencies(algorithm: Algorithm, first: str, then: str) -> Iterator[Edits]:
    """`then` waits for `first`: in its own fields, or else in those of a new nop."""
    block, giver = _find(algorithm, first)
    first, then = _whole(first), _whole(then)
    flag = () if giver.publishes else (SetFields(first, (("hasdep", 1),)),)
    dependency = _find(algorithm, then)[1].dependency
    if dependency == (block.id, giver.number) and flag:
        yield flag
    elif not dependency or dependency[0] == block.id:
        yield SetFields(then, (("depid", block.id), ("deps", giver.number))), *flag
    if dependency:
        yield AddNop(then, block.id, giver.number), *flag


def _flags(algorithm: Algorithm, task: str) -> Iterator[Edits]:
    """For a step whose dependency is never met."""
    own, waiter = _find(algorithm, task)
    if not waiter.dependency:
        return
    depid, deps = waiter.dependency
    for block in (each for each in algorithm.blocks if (each.gpu, each.id) == (own.gpu, depid)):
        for step in block.steps:
            if step.number == deps and not step.publishes:
                yield (SetFields(block.name_of(step), (("hasdep", 1),)),)
        for step in (step for step in reversed(block.steps) if step.publishes):
            yield (SetFields(_whole(task), (("deps", step.number),)),)


def _edited(algorithm: Algorithm, edit: Edit) -> Algorithm:
    assert isinstance(edit, MoveTask | SetFields | AddNop)
    task = edit.owner if isinstance(edit, SetFields) else edit.task
    block = _find(algorithm, task)[0]
    steps = list(block.written or block.steps)
    names = [block.name_of(step) if step.line != _ADDED else "" for step in steps]
    if task not in names or (isinstance(edit, MoveTask) and edit.anchor not in names):
        raise InputError("the file has no such step")
    at = names.index(task)
    match edit:
        case MoveTask():
            steps = [steps[index] for index in moved(names, edit)]
        case SetFields(fields=fields):
            steps[at] = _with_fields(steps[at], dict(fields))
        case AddNop(depid=depid, deps=deps):
            steps.insert(at, _nop((depid, deps), position=len(steps)))
    new = replace(block, steps=as_run(steps)[0], written=steps)
    return replace(algorithm, blocks=[new if each is block else each for each in algorithm.blocks])


def _with_fields(step: BlockStep, fields: dict[str, int]) -> BlockStep:
    depid, deps = step.dependency or (-1, -1)
    depid, deps = fields.get("depid", depid), fields.get("deps", deps)
    hasdep = fields.get("hasdep", step.hasdep)
    return replace(step, dependency=(depid, deps) if depid >= 0 else None, hasdep=hasdep)


def _nop(dependency: tuple[int, int], *, position: int) -> BlockStep:
    return BlockStep(
        type="nop",
        source=None,
        destination=None,
        count=0,
        dependency=dependency,
        hasdep=0,
        position=position,
        label=None,
        line=_ADDED,
    )
