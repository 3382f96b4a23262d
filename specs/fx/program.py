"""A graph's records as a rank program. Its nodes run one at a time, in order, on the host."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec

from schedproof.specs.fx.assumptions import assumptions_of
from schedproof.specs.fx.batches import unbatched
from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.footprints import Footprint, footprints
from schedproof.specs.fx.memory import Memory, Storages
from schedproof.specs.fx.records import Constant, NodeRecord, Ref, TensorMeta, refs
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.ranks.program import (
    Allocate,
    Call,
    Computed,
    Free,
    Instruction,
    Launch,
    Operator,
    Payload,
    Program,
    Return,
    Wait,
)
from schedproof.specs.text.prose import listed


def program_of(nodes: Sequence[NodeRecord]) -> Program:
    found = footprints(unbatched(nodes))
    opaque = _operators(found, lambda effects: effects.opaque)
    assumptions = list(assumptions_of(found))
    return Program(
        instructions=list(_instructions(found)),
        opaque=opaque,
        unmodelled=_operators(found, lambda effects: effects.unmodelled),
        assumptions=assumptions,
    )


def with_allocations(
    program: Program, footprints: Sequence[Footprint], storages: Storages
) -> Program:
    """`footprints` are those of the graph that `program` was made from."""
    memory = Memory(footprints, storages)
    nodes = [footprint.node for footprint in footprints]
    made: dict[int, list[Instruction]] = {}
    freed: dict[int, list[Instruction]] = {}
    firsts, lasts = memory.lifetimes(range(len(nodes)))
    for name, size, first, last in zip(
        memory.names, memory.bytes, firsts.tolist(), lasts.tolist(), strict=True
    ):
        made.setdefault(first, []).append(Allocate(buffer=name, size=size, origin=nodes[first]))
        freed.setdefault(last, []).append(Free(buffer=name))
    positions = {node.name: position for position, node in enumerate(nodes)}

    def position_of(operator: Operator) -> int:
        assert isinstance(operator.origin, NodeRecord)
        return positions[operator.origin.step_of or operator.name]

    instructions: list[Instruction] = []
    for position, operators in groupby(program.operators(), position_of):
        instructions += [*made.get(position, ()), *operators, *freed.get(position, ())]
    held = "parameters" if memory.backward else "inputs"
    assumptions = [
        f"{held} stay live throughout, any other tensor is freed after its last use, "
        "and operators need no workspace",
        *storages.assumptions(),
    ]
    if program.opaque:
        assumptions.append(f"no storage is resized or kept by {listed(program.opaque)}")
    if memory.empty:
        assumptions.append(f"inputs are empty until they are resized: {listed(memory.empty)}")
    return msgspec.structs.replace(
        program,
        instructions=instructions,
        unsized=memory.doubt(),
        assumptions=[*program.assumptions, *assumptions],
    )


def _operators(found: Sequence[Footprint], chosen: Callable[[Effects], bool]) -> list[str]:
    return list(
        dict.fromkeys(each.effects.callee(each.node) for each in found if chosen(each.effects))
    )


def _instructions(found: Sequence[Footprint]) -> Iterator[Operator]:
    nodes = {footprint.node.name: footprint.node for footprint in found}
    awaited = awaited_launches(found)
    for index, (node, effects, accesses, transfer, _) in enumerate(found):
        name, needs = node.name, node.inputs
        if effects.launch is not None:
            call = _call(node, effects, nodes)
            yield Launch(
                name=name, origin=node, needs=needs, accesses=accesses, call=call, transfer=transfer
            )
            if effects.blocking:
                end = NodeRecord(
                    f"{name}'s return",
                    node.kind,
                    node.target,
                    stack_trace=node.stack_trace,
                    step_of=name,
                )
                yield Wait(name=end.name, origin=end, needs=[name], awaits=[name])
        elif effects.wait:
            launches = [found[launch].node.name for launch in awaited[index]]
            yield Wait(name=name, origin=node, needs=needs, accesses=accesses, awaits=launches)
        elif node.kind == "output":
            yield Return(name=name, origin=node, needs=needs, accesses=accesses)
        else:
            yield Operator(name=name, origin=node, needs=needs, accesses=accesses)


def _call(node: NodeRecord, effects: Effects, nodes: Mapping[str, NodeRecord]) -> Call:
    assert effects.launch is not None
    arguments = {parameter.name: _argument(parameter.of(node)) for parameter in effects.launch}
    metas = [
        nodes[name].meta if name in nodes else None for name in refs(effects.launch[0].of(node))
    ]
    payloads = [Payload(m.dtype, m.shape) if isinstance(m, TensorMeta) else None for m in metas]
    return Call(effects.collective, arguments, tuple(payloads))


def _argument(value: Any) -> object:
    if isinstance(value, tuple | list):
        return [_argument(item) for item in value]
    return Computed(repr(value)) if isinstance(value, Ref | Constant) else value
