"""A kernel as code for people to read. Nothing parses it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from schedproof.specs.fusion import loops
from schedproof.specs.fusion.expr import TRUE
from schedproof.specs.fusion.tensors import BLOCK, GRID, ParallelType

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _operand(source: loops.ElementAt | float) -> str:
    if isinstance(source, loops.ElementAt):
        return f"{source.buffer.name}[{source.address}]"
    return repr(source)


def _assignment(store: loops.Store) -> str:
    target, operands = _operand(store.target), [_operand(each) for each in store.sources]
    if store.accumulate and store.op == "sum":
        return f"{target} += {operands[0]}"
    if store.op in _INFIX:
        return f"{target} = {operands[0]} {_INFIX[store.op]} {operands[1]}"
    if store.op == "set":
        source, dtype = store.sources[0], store.target.buffer.dtype
        cast = isinstance(source, loops.ElementAt) and source.buffer.dtype != dtype
        return f"{target} = {dtype}({operands[0]})" if cast else f"{target} = {operands[0]}"
    if store.accumulate:
        operands = [target, *operands]
    return f"{target} = {store.op}({_listed(operands)})"


def _declaration(buffer: loops.LoopBuffer) -> str:
    return f"{buffer.name} = {buffer.memory.name.rstrip('_')}({buffer.dtype}, {buffer.size})"


def _block(head: str, body: tuple[loops.Statement, ...]) -> Iterator[str]:
    yield head
    lines = [line for statement in body for line in _lines(statement)]
    yield from (f"    {line}" for line in lines or ["pass"])


def _lines(statement: loops.Statement) -> Iterator[str]:
    match statement:
        case loops.Store(guard=guard):
            if guard is TRUE:
                yield _assignment(statement)
            else:
                yield f"if {guard}:"
                yield f"    {_assignment(statement)}"
        case loops.AllReduce(target, op, over):
            yield f"all_reduce({_operand(target)}, {op}, over=[{_listed(x.name for x in over)}])"
        case loops.Alloc(buffer):
            yield _declaration(buffer)
        case loops.For(name, extent, body, kind):
            how = "range" if kind is ParallelType.serial else kind.name
            yield from _block(f"for {name} in {how}({extent}):", body)
        case loops.If(condition, then, otherwise, hoisted):
            remark = "  # unswitched" if hoisted else ""
            yield from _block(f"if {condition}:{remark}", then)
            if otherwise:
                yield from _block("else:", otherwise)
        case loops.Barrier(grid):
            yield "grid_barrier()" if grid else "barrier()"
        case loops.InitBarriers(name, slots, arrivals):
            yield f"{name} = phase_barriers({slots}, arrivals={arrivals})"
        case loops.Arrive(name, slot):
            yield f"arrive({name}[{slot}])"
        case loops.PhaseWait(name, slot, parity):
            yield f"wait({name}[{slot}], parity={parity})"
        case loops.AsyncCopy(body, arrive):
            yield from _block("with async_copy():", (*body, arrive))


def code(kernel: loops.LoopKernel) -> str:
    """The launch, its checks, and the program of one thread."""
    lines = [
        f"# {role} {each.buffer.name}: {each.buffer.dtype}[{_listed(each.shape)}]"
        for role, arguments in (("input", kernel.inputs), ("output", kernel.outputs))
        for each in arguments
    ]
    used = [each for each in GRID + BLOCK if each in kernel.dimensions]
    launch = _listed(f"{each.name} < {kernel.dimensions[each]}" for each in used)
    lines.append(f"# launch: {launch or 'one thread'}")
    lines += [f"# requires: {check.sentence}" for check in kernel.checks]
    lines += [_declaration(each.buffer) for each in kernel.workspaces]
    names = dict.fromkeys(each.buffer.name for each in kernel.inputs + kernel.outputs)
    return "\n".join([*lines, *_block(f"def kernel({_listed(names)}):", kernel.body)]) + "\n"
