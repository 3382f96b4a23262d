"""Compiles a kernel's body, at one launch's sizes, to a Python generator that is one thread.

The generator yields None wherever another thread may cut in, and True once it has gone to sleep.
An undefined value is None, and spreads to whatever is computed from it. Every name in the source
is made here, and all else is passed in as a constant, so no text of the kernel is ever run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

from schedproof.specs.fusion import loops
from schedproof.specs.fusion.expr import OPERATORS, TRUE, Expr
from schedproof.specs.fusion.operators import COMBINER, CONVERT, ITEMSIZE, MEANING
from schedproof.specs.fusion.tensors import BLOCK, GRID, VECTOR_BYTES, MemoryType, ParallelType

ThreadProgram = Callable[..., Iterator[bool | None]]
#: Python compiles at most 20 nested loops in one function.
_NESTING = 16


def value_of(expr: Expr, parameters: Mapping[str, int]) -> int:
    """A divisor of 0, which only an empty tensor makes, counts as 1."""
    if expr.op in ("const", "var"):
        return int(expr.args[0] if expr.op == "const" else parameters[expr.args[0]])
    a, b = (value_of(arg, parameters) for arg in expr.args)
    return int(OPERATORS[expr.op](a, b or 1 if expr.op in ("//", "%") else b))


class _Scope:
    """A loop, with the expressions whose innermost variable it binds."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self.known: dict[Expr, str] = {}
        self.lines: list[str] = []


def _indented(lines: list[str]) -> list[str]:
    return [f" {line}" for line in lines or ["pass"]]


class _Compiler:
    def __init__(
        self, kernel: loops.LoopKernel, parameters: Mapping[str, int], memory: Mapping[str, Any]
    ) -> None:
        self.parameters, self.memory = parameters, memory
        self.inputs = {argument.buffer.name for argument in kernel.inputs}
        self.outputs = {argument.buffer.name for argument in kernel.outputs}
        self.constants: dict[str, Any] = {}
        self.buffers: dict[str, str] = {}
        self.numbers = count()
        self.scopes = [_Scope({each.name: each.name for each in BLOCK + GRID})]
        #: Inside a vectorized loop: the list of addresses of each global access, and its buffer.
        self.lanes: list[tuple[str, loops.LoopBuffer]] | None = None

    def fresh(self) -> str:
        return f"n{next(self.numbers)}"

    def constant(self, value: object) -> str:
        self.constants[name := self.fresh()] = value
        return name

    def expr(self, expr: Expr) -> str:
        binding = [scope for scope in self.scopes if not expr.variables.isdisjoint(scope.variables)]
        if not binding:
            return str(value_of(expr, self.parameters))
        scope = binding[-1]
        if expr.op == "var":
            return scope.variables[expr.args[0]]
        if expr not in scope.known:
            a, b = map(self.expr, expr.args)
            scope.known[expr] = name = self.fresh()
            divisor = f"({b} or 1)" if expr.op in ("//", "%") else b
            scope.lines.append(f"{name} = {a} {expr.op} {divisor}")
        return scope.known[expr]

    def variables(self) -> dict[str, str]:
        return {name: local for scope in self.scopes for name, local in scope.variables.items()}

    def place(self) -> str:
        return "{" + ", ".join(f"{k!r}: {v}" for k, v in self.variables().items()) + "}"

    def scoped(self, scope: _Scope, body: tuple[loops.Statement, ...]) -> list[str]:
        self.scopes.append(scope)
        lines = self.body(body)
        self.scopes.pop()
        return scope.lines + lines

    def body(self, body: tuple[loops.Statement, ...]) -> list[str]:
        return [line for statement in body for line in self.statement(statement)]

    def cell(self, access: loops.ElementAt, lines: list[str]) -> str:
        buffer, address = access.buffer, self.expr(access.address)
        if buffer.memory is MemoryType.global_:
            storage = self.constant(self.memory[buffer.name])
            if self.lanes is not None:
                self.lanes.append((self.fresh(), buffer))
                lines.append(f"{self.lanes[-1][0]}.append({address})")
        else:
            storage = self.buffers[buffer.name]
        if buffer.memory is not MemoryType.local and buffer.name not in self.inputs:
            lines.append("yield")
        size = self.expr(buffer.size)
        fail = f"me.out_of_range({self.constant(buffer.name)}, {address}, {size}, {self.place()})"
        lines.append(f"if not 0 <= {address} < {size}: {fail}")
        return f"{storage}[{address}]"

    def store(self, store: loops.Store) -> list[str]:
        lines: list[str] = []
        sources = (store.target, *store.sources) if store.accumulate else store.sources
        operands, defined = [], ["True"]
        for number, source in enumerate(sources):
            if isinstance(source, loops.ElementAt):
                cell = self.cell(source, lines)
                lines.append(f"x{number} = {cell}")
                operands.append(f"x{number}")
                defined.append(f"x{number} is not None")
            else:
                operands.append(self.constant(source))
        buffer = store.target.buffer
        meaning = self.constant(MEANING[COMBINER.get(store.op, store.op)])
        value = f"{self.constant(CONVERT[buffer.dtype])}({meaning}({', '.join(operands)}))"
        undefined = "None"
        if buffer.name in self.outputs:
            address = self.expr(store.target.address)
            undefined = f"me.undefined({self.constant(buffer.name)}, {address}, {self.place()})"
        cell = self.cell(store.target, lines)
        lines.append(f"{cell} = {value} if {' and '.join(defined)} else {undefined}")
        return (
            lines if store.guard is TRUE else [f"if {self.expr(store.guard)}:", *_indented(lines)]
        )

    def loop(self, loop: loops.For) -> list[str]:
        extent, index, outer = self.expr(loop.extent), self.fresh(), self.lanes
        vector = loop.kind is ParallelType.vectorize
        self.lanes = [] if vector else None
        inside = self.scoped(_Scope({loop.var: index}), loop.body)
        lines = [f"for {index} in range({extent}):", *_indented(inside)]
        for addresses, buffer in self.lanes or ():
            facts = (buffer.name, self.parameters.get(f"{buffer.name}_offset", 0))
            known = self.constant((*facts, VECTOR_BYTES // ITEMSIZE[buffer.dtype]))
            check = f"me.check_vector({addresses}, {extent}, *{known}, {self.place()})"
            lines = [f"{addresses} = []", *lines, check]
        self.lanes = outer
        if len(self.scopes) % _NESTING == 0:
            return ["def nest():", *_indented([*lines, "yield"]), "yield from nest()"]
        return lines

    def statement(self, statement: loops.Statement) -> list[str]:
        match statement:
            case loops.Store():
                return self.store(statement)
            case loops.For():
                return self.loop(statement)
            case loops.If(condition, then, otherwise):
                head = [f"if {self.expr(condition)}:", *_indented(self.body(then))]
                return [*head, "else:", *_indented(self.body(otherwise))]
            case loops.Alloc(buffer):
                name, size = self.buffers.setdefault(buffer.name, self.fresh()), buffer.size
                if buffer.memory is MemoryType.shared:
                    return [f"{name} = me.shared({name!r}, {self.expr(size)})"]
                local = buffer.memory is MemoryType.local
                return [f"{name} = [None] * {self.expr(size)}"] if local else []
            case loops.Barrier(grid):
                return [f"yield me.barrier({bool(grid)}, {self.place()})"]
            case loops.AllReduce(target):
                lines: list[str] = []
                cell = self.cell(target, lines)
                meet = f"yield me.all_reduce({self.constant(statement)}, {cell}, {self.place()})"
                return [*lines, meet, f"{cell} = me.received"]
            case loops.InitBarriers(name, slots, arrivals):
                declare = f"me.declare({self.constant(name)}, {slots:d}, {self.expr(arrivals)})"
                return ["yield", f"if block_x == block_y == block_z == 0: {declare}"]
            case loops.Arrive(name, slot):
                arrive = f"me.arrive({self.constant(name)}, {self.expr(slot)}, {self.place()})"
                return ["yield", arrive]
            case loops.PhaseWait(name, slot, parity):
                what = f"{self.constant(name)}, {self.expr(slot)}, {self.expr(parity)}"
                return ["yield", f"while me.must_wait({what}, {self.place()}): yield True"]
            case loops.AsyncCopy(body, arrival):
                frozen = self.variables()
                inside = _indented(self.scoped(_Scope(frozen), (*body, arrival)))
                names = ", ".join(frozen.values())
                return [f"def copy({names}):", *inside, f"me.issue(copy({names}))"]


def compile_thread(
    kernel: loops.LoopKernel, parameters: Mapping[str, int], memory: Mapping[str, Any]
) -> ThreadProgram:
    """The program takes the interpreter's thread, then its block and grid indices."""
    compiler = _Compiler(kernel, parameters, memory)
    lines = compiler.body(kernel.body)
    head = f"def thread(me, {', '.join(compiler.variables())}):"
    source = "\n".join([head, *_indented([*compiler.scopes[0].lines, *lines, "yield"])])
    exec(compile(source, "<kernel>", "exec"), compiler.constants)
    program: ThreadProgram = compiler.constants["thread"]
    return program
