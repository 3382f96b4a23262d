"""Programs that keep only launches and waits, with the most order that those may have.

A transport may impose order that it does not promise. Put in the plan that is checked for races,
that order would hide some. So it gets a small plan of its own, which is checked only for hangs.
"""

from itertools import groupby

from msgspec.structs import replace

from schedproof.specs.ranks.program import HOST, Launch, Operator, Program, Wait

#: What follows the name of a launch or a batch in the name of the wait that stands for its end.
END = "'s end"


def one_at_a_time(program: Program) -> Program:
    """Each launch, or batch, ends before the next one starts.

    Whatever else holds a launch up, be it a wait, an event or the order of one communicator, waits
    only for what the host has issued before it. So if this program ends, the real one does.
    """
    launches = (each for each in program.operators() if isinstance(each, Launch))
    instructions: list[Operator] = []
    for name, work in groupby(launches, lambda each: each.batch or each.name):
        parts = [replace(_bare(each), stream=HOST, awaits=()) for each in work]
        awaits = [part.name for part in parts]
        instructions += [*parts, Wait(name=name + END, origin=parts[0].origin, awaits=awaits)]
    return Program(instructions=instructions)


def with_doubtful_waits(program: Program) -> Program:
    """Each wait awaits all that it may. `program` is already under a transport's rules."""
    instructions = []
    for operator in map(_bare, program.operators()):
        if isinstance(operator, Wait):
            awaits = [*operator.awaits, *(each.launch for each in operator.finds)]
            operator = replace(operator, awaits=list(dict.fromkeys(awaits)), finds=())
        instructions.append(operator)
    return replace(program, instructions=instructions)


def _bare(operator: Operator) -> Operator:
    if isinstance(operator, Launch):
        operator = replace(operator, transfer=())
    return replace(operator, needs=(), accesses=())
