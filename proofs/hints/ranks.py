"""Edits of rank programs: a node moves, or a launch gets a wait."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from schedproof.proofs.hints.moves import inversions, moved, reversals
from schedproof.proofs.hints.search import LOWERED, Editor, with_edits
from schedproof.specs.edits import AddWait, Edit, Edits, MoveTask, OnEveryRank
from schedproof.specs.errors import InputError
from schedproof.specs.evidence import Overtaking
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import HOST, Launch, Operator, Program, Wait
from schedproof.specs.report import Finding, Report

_Programs = Sequence[Program]
#: In the name of a wait that an edit has added. The user has no name for it.
_ADDED = "the new wait for "


def with_program_edits(
    report: Report, programs: _Programs, check: Callable[[_Programs], Report]
) -> Report:
    size = sum(len(program.instructions) for program in programs)
    editor = Editor(candidates=_candidates, edited=_edited, check=check)
    return with_edits(report, programs, editor, tasks=LOWERED * size)


def _split(programs: _Programs, task: str) -> tuple[int, str]:
    if len(programs) == 1:
        return 0, task
    rank, _, name = task.partition(":")
    return int(rank.removeprefix("rank")), name


def _candidates(programs: _Programs, finding: Finding) -> Iterator[Edits]:
    """Ranks that run the same code have the same fault, and a finding names it on one of them."""
    seen = finding.evidence
    pairs = list(inversions(seen))
    if isinstance(seen, Overtaking) and len(tasks := finding.tasks) == 2:
        pairs = [(tasks[0], tasks[1])]
    for first, then in pairs:
        (rank, first), (other, then) = _split(programs, first), _split(programs, then)
        start, race = prefix(rank, len(programs)), finding.code == "race"
        for edit in _orderings(programs[rank], first, then, race=race) if rank == other else ():
            if start and finding.count > 1 and isinstance(seen, Overtaking):
                yield (OnEveryRank(edit),)
            if isinstance(edit, MoveTask):
                yield (MoveTask(start + edit.task, edit.side, start + edit.anchor),)
            else:
                yield (AddWait(start + edit.launch, start + edit.task, edit.on_stream),)


def _orderings(
    program: Program, first: str, then: str, *, race: bool
) -> Iterator[MoveTask | AddWait]:
    """The ways to have `first` end before `then` starts."""
    operators = {each.name: each for each in program.operators() if _ADDED not in each.name}
    if first not in operators or then not in operators:
        return
    order = list(operators)
    if race:  # the program's order is the one that is meant, and the other changes the numbers
        first, then = sorted((first, then), key=order.index)
    if order.index(first) > order.index(then):
        yield from (move for (move,) in reversals(first, then))
    elif isinstance(operators[first], Launch):
        waits = [name for name, each in operators.items() if _waits_for(each, first)]
        for wait in dict.fromkeys(waits[:1] + waits[-1:]):
            yield from (move for (move,) in reversals(wait, then))
        yield AddWait(first, then, on_stream=operators[then].stream != HOST)


def _waits_for(operator: Operator, launch: str) -> bool:
    if not isinstance(operator, Wait):
        return False
    return launch in operator.awaits or any(each.launch == launch for each in operator.finds)


def _edited(programs: _Programs, edit: Edit) -> _Programs:
    if isinstance(edit, OnEveryRank):
        distinct = {program: _program(program, edit.edit) for program in dict.fromkeys(programs)}
        return [distinct[program] for program in programs]
    assert isinstance(edit, MoveTask | AddWait)
    rank, task = _split(programs, edit.task)
    own: MoveTask | AddWait
    if isinstance(edit, MoveTask):
        own = MoveTask(task, edit.side, _split(programs, edit.anchor)[1])
    else:
        own = AddWait(_split(programs, edit.launch)[1], task)
    return [*programs[:rank], _program(programs[rank], own), *programs[rank + 1 :]]


def _program(program: Program, edit: MoveTask | AddWait) -> Program:
    steps = list(program.instructions)
    names = [each.name if isinstance(each, Operator) else "" for each in steps]
    operators = {each.name: each for each in program.operators()}
    if (
        not {edit.task, edit.anchor if isinstance(edit, MoveTask) else edit.launch}
        <= operators.keys()
    ):
        raise InputError("some rank lacks these nodes")
    if isinstance(edit, MoveTask):
        steps = [steps[index] for index in moved(names, edit)]
    else:
        task = operators[edit.task]
        name = f"{_ADDED}{edit.launch} before {edit.task}"
        wait = Wait(name=name, origin=task.origin, stream=task.stream, awaits=[edit.launch])
        steps.insert(names.index(edit.task), wait)
    edited = replace(program, instructions=steps)
    _check_order(edited)
    return edited


def _check_order(program: Program) -> None:
    """A front end gives an operator only earlier ones to follow, and keeps each batch together."""
    earlier: set[str] = set()
    batches, batch = {""}, ""
    for each in program.operators():
        followed = {*each.after, *each.awaits, *(listed.launch for listed in each.finds)}
        own = each.batch if isinstance(each, Launch) else ""
        if (
            each.name in earlier
            or not followed <= earlier
            or (own != batch and own in batches - {""})
        ):
            raise InputError(f"{each.name} cannot stand there")
        earlier.add(each.name)
        batches.add(batch := own)
