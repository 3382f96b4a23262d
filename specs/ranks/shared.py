"""What two programs have in common, when a pass has added or removed operators."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.program import TRANSFER, Launch, Listed, Operator, Program, Return

_NOW = " as it is now"


def shared_parts(new: Program, old: Program, changed: Collection[str]) -> tuple[Program, Program]:
    """Both programs with only their shared operators, so that one is a reorder of the other.

    Each such operator touches what it touches in either program, since a conflict may show in only
    one. Unless it is `changed`, it also computes in both what it did in the old one.
    """
    now, then = ({each.name: each for each in side.operators()} for side in (new, old))
    twins = {name: (now[name], then[name]) for name in now if name in then}
    return _cut(new, twins, changed), _cut(old, twins, changed)


def with_transfers_ended(new: Program, old: Program) -> Program:
    """A caller that had no transfer to wait for is given none."""
    if _in_flight(old):
        return new
    flying = [launch + TRANSFER for launch in _in_flight(new)]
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
