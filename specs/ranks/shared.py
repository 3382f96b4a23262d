"""What two programs have in common, when a pass has added or removed operators."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.program import (
    PEERS,
    TRANSFER,
    Launch,
    Listed,
    Operator,
    Program,
    Return,
    Wait,
)
from schedproof.specs.ranks.transports import Transport
from schedproof.specs.ranks.works import under

_NOW = " as it is now"


def shared_parts(new: Program, old: Program, changed: Collection[str]) -> tuple[Program, Program]:
    """Both programs with only their shared operators, so that one is a reorder of the other.

    Each such operator touches what it touches in either program, since a conflict may show in only
    one. Unless it is `changed`, it also computes in both what it did in the old one.
    """
    now, then = ({each.name: each for each in side.operators()} for side in (new, old))
    twins = {name: (now[name], then[name]) for name in now if name in then}
    return _cut(new, twins, changed), _cut(old, twins, changed)


def without_transfers(program: Program) -> Program:
    """Each launch does its transfer's work at once, as it may in a program that has no race."""
    operators = [
        Operator(
            name=each.name,
            origin=each.origin,
            stream=each.stream,
            needs=each.needs,
            accesses=[*each.accesses, *(each.transfer if isinstance(each, Launch) else ())],
        )
        if isinstance(each, Launch | Wait)
        else replace(each, awaits=(), finds=())
        for each in program.operators()
    ]
    return replace(program, instructions=operators, opaque=())


def with_devices_of(new: Program, old: Program) -> Program:
    """A pass may drop what the trace says of a tensor."""
    devices = {name: launch.device for name, launch in _launches(old).items()}
    instructions = [
        replace(each, device=devices.get(each.name))
        if isinstance(each, Launch) and each.device is None
        else each
        for each in new.instructions
    ]
    return replace(new, instructions=instructions)


def with_transfers_ended(new: Program, old: Program, transports: Sequence[Transport]) -> Program:
    """The caller is given no new transfer to wait for, unless one may stand for a removed one."""
    flying: dict[str, None] = {}
    for rules in transports:
        spared = set(_in_flight(under(old, rules)))
        if spared <= _launches(new).keys():
            launches = _in_flight(under(new, rules))
            flying |= dict.fromkeys(each + TRANSFER for each in launches if each not in spared)
    instructions = [
        replace(each, needs=[*each.needs, *flying]) if isinstance(each, Return) else each
        for each in new.instructions
    ]
    return replace(new, instructions=instructions)


def new_demand_on_peers(new: Program, old: Program) -> str:
    """Why ranks that kept up with the old program may hang with the new one, or nothing.

    Both programs are under one transport's rules.
    """
    now, then = _launches(new), _launches(old)
    for name, launch in (then | now).items():
        if launch.call.collective in PEERS and (name in now) != (name in then):
            return f"the pass {'adds' if name in now else 'removes'} {name}, which has a peer"
    shared = now.keys() & then.keys()
    due = dict(reversed(list(_ends(old, shared))))
    for (name, wait), made in _ends(new, shared):
        # A doubtful wait is no news if the same one stood no later in the old program.
        if all(made < due.get((name, each), made + 1) for each in (wait, "")):
            return f"{name} may now be awaited sooner than in the baseline"
    return ""


def _launches(program: Program) -> dict[str, Launch]:
    return {each.name: each for each in program.operators() if isinstance(each, Launch)}


def _ends(program: Program, shared: Collection[str]) -> Iterator[tuple[tuple[str, str], int]]:
    """Each wait for a shared launch, named only if doubtful, and how many of them stand above."""
    made = 0
    for operator in program.operators():
        sure = [(launch, "") for launch in operator.awaits]
        doubtful = [(each.launch, operator.name) for each in operator.finds]
        yield from ((end, made) for end in (*sure, *doubtful) if end[0] in shared)
        made += operator.name in shared


def _in_flight(program: Program) -> list[str]:
    """The launches that nothing awaits."""
    operators = program.operators()
    awaited = {launch for operator in operators for launch in operator.awaits}
    return [
        each.name for each in operators if isinstance(each, Launch) and each.name not in awaited
    ]


def _cut(
    program: Program, twins: Mapping[str, tuple[Operator, Operator]], changed: Collection[str]
) -> Program:
    operators = []
    #: What the operators that were cut out of each stream awaited. Its next one inherits that.
    inherited: dict[str, list[str]] = defaultdict(list)
    found: dict[str, list[Listed]] = defaultdict(list)
    for operator in program.operators():
        inherited[operator.stream] += [launch for launch in operator.awaits if launch in twins]
        found[operator.stream] += [each for each in operator.finds if each.launch in twins]
        if operator.name not in twins:
            continue
        needs = [name for name in operator.needs if name in twins]
        awaits = list(dict.fromkeys(inherited.pop(operator.stream)))
        operator = replace(operator, needs=needs, awaits=awaits, finds=found.pop(operator.stream))
        if operator.name not in changed:
            operator = _as_either(operator, *twins[operator.name])
        operators.append(operator)
    return replace(program, instructions=operators)


def _as_either(operator: Operator, new: Operator, old: Operator) -> Operator:
    operator = replace(operator, origin=old.origin, accesses=_both(new.accesses, old.accesses))
    if isinstance(operator, Launch) and isinstance(new, Launch) and isinstance(old, Launch):
        return replace(operator, call=old.call, transfer=_both(new.transfer, old.transfer))
    return operator


def _both(new: Collection[Access], old: Collection[Access]) -> list[Access]:
    """What one operator used to touch and another touches now is no conflict in either program."""
    return [*old, *(Access(place.renamed(_NOW), mode) for place, mode in new)]
