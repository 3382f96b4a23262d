"""What two programs have in common, when a pass has added or removed operators."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec.structs import replace

from schedproof.specs.ranks.peers import delayed_launches, launches_of, same_launches
from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.program import (
    TRANSFER,
    Launch,
    Listed,
    Operator,
    Program,
    Return,
    Wait,
    touched,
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


def beyond_values(
    new: Program, old: Program, is_state: Callable[[str], bool]
) -> tuple[Program, Program]:
    """Both with only the launches that they share, the return, and what touches the state."""
    launches = same_launches(new, old).difference(delayed_launches(new, old))
    states = [
        {each.name: [a for a in touched(each) if is_state(a.place.buffer)] for each in operators}
        for operators in (new.operators(), old.operators())
    ]
    stateful = {name for side in states for name, accesses in side.items() if accesses}

    def left(program: Program, state: Mapping[str, list[Access]]) -> Program:
        operators: list[Operator] = []
        for each in program.operators():
            if isinstance(each, Launch) and each.name in launches:
                operators.append(replace(each, needs=(), accesses=state[each.name], transfer=()))
            elif each.name in stateful or isinstance(each, Return):
                bare = Operator(name=each.name, origin=each.origin, stream=each.stream)
                operators.append(replace(bare, accesses=state[each.name]))
        return replace(program, instructions=operators)

    return left(new, states[0]), left(old, states[1])


def without_transfers(program: Program) -> Program:
    """Each launch does its transfer's work at once, as it may in a program that has no race."""
    operators = [
        Operator(
            name=each.name,
            origin=each.origin,
            stream=each.stream,
            needs=each.needs,
            accesses=touched(each),
        )
        if isinstance(each, Launch | Wait)
        else replace(each, awaits=(), finds=())
        for each in program.operators()
    ]
    return replace(program, instructions=operators, opaque=())


def with_devices_of(new: Program, old: Program) -> Program:
    """A pass may drop what the trace says of a tensor."""
    devices = {name: launch.device for name, launch in launches_of(old).items()}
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
        spared, kept = set(_in_flight(under(old, rules))), same_launches(new, old)
        flying |= dict.fromkeys(
            launch + TRANSFER
            for launch in _in_flight(under(new, rules))
            if (launch not in spared if launch in kept else spared <= kept)
        )
    instructions = [
        replace(each, needs=[*each.needs, *flying]) if isinstance(each, Return) else each
        for each in new.instructions
    ]
    return replace(new, instructions=instructions)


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
