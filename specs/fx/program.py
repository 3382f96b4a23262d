"""A graph's records as a rank program. Its nodes run one at a time, in order, on the host."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec

from schedproof.specs.fx.assumptions import assumptions_of
from schedproof.specs.fx.batches import unbatched
from schedproof.specs.fx.effects import Effects, Result
from schedproof.specs.fx.footprints import Footprint, footprints
from schedproof.specs.fx.memory import Memory, Storages
from schedproof.specs.fx.overrides import SCATTERS_A_PRODUCT
from schedproof.specs.fx.records import Constant, NodeRecord, Ref, TensorMeta, refs
from schedproof.specs.fx.waits import WorkLists
from schedproof.specs.ranks.program import (
    Allocate,
    Call,
    Computed,
    Free,
    Instruction,
    Launch,
    Listed,
    Operator,
    Payload,
    Program,
    Return,
    Wait,
)
from schedproof.specs.text.prose import listed

_ON_ONE_DEVICE = (Result.SAME, Result.VIEW, Result.RESTRIDED, Result.ITEM)


def program_of(nodes: Sequence[NodeRecord]) -> Program:
    found = footprints(unbatched(nodes))
    opaque = _operators(found, lambda effects: effects.opaque)
    lists = WorkLists(found)
    assumptions = [*assumptions_of(found), *lists.assumptions()]
    return Program(
        instructions=list(_instructions(found, lists)),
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


def _instructions(found: Sequence[Footprint], lists: WorkLists) -> Iterator[Operator]:
    nodes = {footprint.node.name: footprint.node for footprint in found}
    devices = _devices(found)
    for index, (node, effects, accesses, transfer, _) in enumerate(found):
        name, needs = node.name, node.needs
        if effects.launch is not None:
            yield Launch(
                name=name,
                origin=node,
                needs=needs,
                accesses=accesses,
                call=_call(node, effects, nodes),
                transfer=transfer,
                device=devices.get(name),
                batch=node.step_of or "",
                differentiable=effects.differentiable,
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
            finds = [
                Listed(found[launch].node.name, by_input, doubt)
                for launch, by_input, doubt in lists.found[index]
            ]
            yield Wait(name=name, origin=node, needs=needs, accesses=accesses, finds=finds)
        elif node.kind == "output":
            yield Return(
                name=name,
                origin=node,
                needs=needs,
                accesses=accesses,
                stale_sends=lists.stale_sends(),
                returned_sends=lists.returned_sends(node),
            )
        else:
            yield Operator(name=name, origin=node, needs=needs, accesses=accesses)


def _devices(found: Sequence[Footprint]) -> dict[str, str | None]:
    """A launch, a wait or a view has the device of its first input, unless it shows its own."""
    devices: dict[str, str | None] = {}
    for footprint in found:
        node, effects = footprint.node, footprint.effects
        if isinstance(node.meta, TensorMeta):
            devices[node.name] = node.meta.device
        elif node.inputs and (effects.launch is not None or effects.result in _ON_ONE_DEVICE):
            devices[node.name] = devices.get(node.inputs[0])
    return devices


def _call(node: NodeRecord, effects: Effects, nodes: Mapping[str, NodeRecord]) -> Call:
    assert effects.launch is not None
    arguments = {parameter.name: _argument(parameter.of(node)) for parameter in effects.launch}
    metas = [
        nodes[name].meta if name in nodes else None for name in refs(effects.launch[0].of(node))
    ]
    if effects.collective in SCATTERS_A_PRODUCT:
        metas = [node.meta]
    payloads = [Payload(m.dtype, m.shape) if isinstance(m, TensorMeta) else None for m in metas]
    return Call(effects.collective, arguments, tuple(payloads))


def _argument(value: Any) -> object:
    if isinstance(value, tuple | list):
        return [_argument(item) for item in value]
    return Computed(repr(value)) if isinstance(value, Ref | Constant) else value
