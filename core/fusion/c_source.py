"""A kernel as C. Buffers and variables are numbered, so no text of the kernel is in the source."""

from __future__ import annotations

import math
from itertools import count

from schedproof.core.fusion import c_runtime
from schedproof.specs.fusion import loops
from schedproof.specs.fusion.expr import Expr, all_of, conjuncts, const
from schedproof.specs.fusion.interpreter import spans_grid
from schedproof.specs.fusion.operators import COMBINER, COMPARISONS, FLOATING, REAL_VALUED
from schedproof.specs.fusion.tensors import BLOCK, GRID, MemoryType, ParallelType

_SPACES = (MemoryType.global_, MemoryType.local, MemoryType.shared)
_INDEX = {"//": "quot({}, {})", "%": "rest({}, {})"} | {
    sign: f"{{}} {sign} {{}}" for sign in ("+", "-", "*", "<", "==", "&")
}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "ne": "!="} | {
    "lt": "<", "le": "<=", "gt": ">", "ge": ">="
}  # fmt: skip
_IN_LIBM = ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "erf", "floor", "ceil")
#: In terms of the operands x0, x1 and x2.
_REAL = {
    **{name: f"x0 {sign} x1" for name, sign in _INFIX.items()},
    **{name: f"{name}(x0)" for name in _IN_LIBM},
    "set": "x0",
    "neg": "-x0",
    "abs": "fabs(x0)",
    "relu": "x0 > 0 || x0 != x0 ? x0 : 0",
    "rsqrt": "1 / sqrt(x0)",
    "reciprocal": "1 / x0",
    "sigmoid": "1 / (1 + exp(-x0))",
    "silu": "x0 / (1 + exp(-x0))",
    "gelu": "0.5 * x0 * (1 + erf(x0 * sqrt(0.5)))",
    "pow": "pow(x0, x1)",
    "maximum": "x0 > x1 || x0 != x0 ? x0 : x1",
    "minimum": "x0 < x1 || x0 != x0 ? x0 : x1",
    "where": "x0 ? x1 : x2",
}
_WHOLE = _REAL | {"abs": "x0 < 0 ? -x0 : x0", "floor": "x0", "ceil": "x0", "pow": "power(x0, x1)"}
_ROUND = {
    "bool": "({}) != 0",
    "float16": "narrow({}, 11, -13, 65504)",
    "bfloat16": "narrow((float)({}), 8, -125, 0x1.fep127)",
    "float32": "(float)({})",
    "float64": "{}",
}


def _literal(number: float) -> tuple[str, bool]:
    if isinstance(number, int) and -(1 << 63) <= number < 1 << 63:
        return f"(I){number % (1 << 64):d}ULL", False
    if math.isfinite(number):
        return float(number).hex(), True
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY", True


def _assign(target: str, dtype: str, op: str, operands: list[tuple[str, bool]]) -> str:
    """Each operand is its C, and whether it is floating."""
    op = COMBINER.get(op, op)
    if op == "where":  # a floating condition does not round the values
        operands = [(f"({operands[0][0]} != 0)", False), *operands[1:]]
    real = op in REAL_VALUED or any(floating for _, floating in operands)
    names = ", ".join(f"x{number} = {text}" for number, (text, _) in enumerate(operands))
    value = (_REAL if real else _WHOLE)[op]
    if dtype in _ROUND:
        value = _ROUND[dtype].format(value)
    else:
        value = f"({dtype}_t){'whole' if real and op not in COMPARISONS else ''}({value})"
    return f"{{ {'double' if real else 'I'} {names}; {target} = {value}; }}"


def _needed(statement: loops.Statement) -> list[Expr]:
    """Conditions, on what is fixed outside the statement, without which it does nothing.

    One thread makes a bulk copy. Testing these first saves all the others a walk through its loops.
    """
    match statement:
        case loops.Store(guard=guard):
            return conjuncts(guard)
        case loops.For(name, _, body) if body:
            first, *others = map(_needed, body)
            return [x for x in first if name not in x.variables and all(x in o for o in others)]
    return []


class CSource:
    """`text` takes `parameters`, and the `sizes` of `names`, whose first are the `globals`."""

    def __init__(self, kernel: loops.LoopKernel) -> None:
        statements = [statement for statement, _ in loops.walk(kernel.body)]
        buffers = [each.buffer for each in kernel.arguments]
        self.globals = len({buffer.name for buffer in buffers})
        buffers += [each.buffer for each in statements if isinstance(each, loops.Alloc)]
        rings = [each for each in statements if isinstance(each, loops.InitBarriers)]
        buffers += [
            loops.LoopBuffer(x.name, "int64", MemoryType.shared, const(x.slots)) for x in rings
        ]
        by_name = {buffer.name: buffer for buffer in buffers}
        self.names, self.sizes = list(by_name), [buffer.size for buffer in by_name.values()]
        self.parameters: list[str] = []
        self._arrivals = {each.name: each.arrivals for each in rings}
        self._variables = {each.name: f"t->at[{d}]" for d, each in enumerate(BLOCK + GRID)}
        self._meetings: dict[object, int] = {}
        self._loops, self._numbers = count(), count(1)
        self._known: dict[Expr, str] = {}
        self._pending: list[str] = []
        body = self._body(kernel.body)
        constants = {
            name: getattr(c_runtime, name)
            for name in ("OUT_OF_RANGE", "DEADLOCK", "NO_MEMORY", "UNDECLARED", "POISON")
        } | {
            "LOOPS": next(self._loops),
            "BUFFERS": len(by_name),
            "MEETINGS": len(self._meetings),
            "SPANS_GRID": spans_grid(kernel),
        }
        spaces = "".join(f"{_SPACES.index(buffer.memory)}, " for buffer in by_name.values())
        self.text = "\n".join(
            [
                *(f"#define {name} {value:d}LL" for name, value in constants.items()),
                f"static const int SPACE[] = {{{spaces}0}};",
                c_runtime.HEAD,
                "static void step(Launch *l, Thread *t) { switch (t->resume) { case 0:;",
                body,
                "} t->resume = -1; l->moved = 1; }",
                c_runtime.TAIL,
            ]
        )

    def _expr(self, expr: Expr) -> str:
        if expr.op == "const":
            return f"({expr.args[0]:d}LL)"
        if expr.op == "var":
            name = expr.args[0]
            if name not in self._variables and name not in self.parameters:
                self.parameters.append(name)
            return self._variables.get(name) or f"l->parameter[{self.parameters.index(name)}]"
        if expr not in self._known:
            value = _INDEX[expr.op].format(*map(self._expr, expr.args))
            self._known[expr] = f"e{next(self._numbers)}"
            self._pending.append(f"I {self._known[expr]} = {value}; ")
        return self._known[expr]

    def _closed(self, text: str) -> str:
        """A block with the temporaries that `text` uses. None of them outlives a sleep."""
        block = f"{{ {''.join(self._pending)}{text} }}"
        self._known, self._pending = {}, []
        return block

    def _saved(self, expr: Expr) -> tuple[str, str]:
        """A slot of the thread's, and the statement that puts the value there."""
        slot = f"t->loop[{next(self._loops)}]"
        return slot, self._closed(f"{slot} = {self._expr(expr)};")

    def _cell(self, access: loops.ElementAt) -> tuple[str, bool]:
        buffer, number = access.buffer, self.names.index(access.buffer.name)
        start = f"l->global[{number}]"
        if buffer.memory is not MemoryType.global_:
            start = f"(t->{buffer.memory.name} + l->start[{number}])"
        real = buffer.dtype in FLOATING
        address = f"checked(l, t, {number}, {self._expr(access.address)})"
        return f"{start}[{address}].{'f' if real else 'i'}", real

    def _meet(
        self, what: object, over: tuple[ParallelType, ...], first: str = ""
    ) -> tuple[str, str]:
        mask = sum(1 << (BLOCK + GRID).index(each) for each in set(over))
        kind = self._meetings.setdefault((what, mask), len(self._meetings))
        meeting = f"meeting(l, t, {kind}, {mask})"
        join = self._closed(f"Meeting *m = {meeting}; {first} join(l, t, m, {mask});")
        return f"{join} SLEEP({next(self._numbers)}, {meeting}->phase == t->phase)", meeting

    def _all_reduce(self, statement: loops.AllReduce) -> str:
        buffer, (cell, real) = statement.target.buffer, self._cell(statement.target)
        field = "f" if real else "i"
        partial, wide = f"m->partial.{field}", "float64" if real else "int64"
        combine = _assign(partial, wide, statement.op, [(partial, real), (cell, real)])
        first = f"if (m->arrived) {combine} else {partial} = {cell};"
        meet, meeting = self._meet((statement.op, buffer.name), statement.over, first)
        total = [(f"{meeting}->total.{field}", real)]
        cell, _ = self._cell(statement.target)
        return meet + self._closed(_assign(cell, buffer.dtype, "set", total))

    def _store(self, store: loops.Store) -> str:
        sources = (store.target, *store.sources) if store.accumulate else store.sources
        guard = self._expr(store.guard)
        operands = [
            self._cell(x) if isinstance(x, loops.ElementAt) else _literal(x) for x in sources
        ]
        assign = _assign(self._cell(store.target)[0], store.target.buffer.dtype, store.op, operands)
        return self._closed(f"if ({guard}) {assign}")

    def _body(self, body: tuple[loops.Statement, ...]) -> str:
        return "\n".join(map(self._statement, body))

    def _statement(self, statement: loops.Statement) -> str:
        match statement:
            case loops.Store():
                return self._store(statement)
            case loops.AllReduce():
                return self._all_reduce(statement)
            case loops.For(name, extent, body):
                needed = _needed(statement)
                trips = extent * all_of(needed) if needed else extent
                (end, save), outer = self._saved(trips), self._variables
                index = f"t->loop[{next(self._loops)}]"
                self._variables = outer | {name: index}
                inside, self._variables = self._body(body), outer
                return f"{save} for ({index} = 0; {index} < {end}; {index}++) {{\n{inside}\n}}"
            case loops.If(condition, then, otherwise):
                holds, save = self._saved(condition)
                branches = f"{{\n{self._body(then)}\n}} else {{\n{self._body(otherwise)}\n}}"
                return f"{save} if ({holds}) {branches}"
            case loops.Alloc(buffer):
                n, local = self.names.index(buffer.name), buffer.memory is MemoryType.local
                return f"poison(t->local + l->start[{n}], l->size[{n}]);" if local else ""
            case loops.Barrier(grid):
                return self._meet("barrier", BLOCK + GRID if grid else BLOCK)[0]
            case loops.InitBarriers(name, slots):
                cells = f"(t->shared + l->start[{self.names.index(name)}])"
                fresh = f"for (I s = 0; s < {slots:d}; s++) {cells}[s].i = 0;"
                return f"if (!(t->at[0] | t->at[1] | t->at[2])) {fresh}"
            case loops.Arrive(name, slot):
                number = self.names.index(name)
                return self._closed(f"++*counter(l, t, {number}, {self._expr(slot)});")
            case loops.PhaseWait(name, slot, parity):
                (at, odd, arrivals), saves = zip(
                    *map(self._saved, (slot, parity, self._arrivals[name])), strict=True
                )
                phase = f"quot(*counter(l, t, {self.names.index(name)}, {at}), {arrivals})"
                return f"{' '.join(saves)} SLEEP({next(self._numbers)}, {phase} % 2 == {odd})"
            case loops.AsyncCopy(body, arrive):
                # Landing at once is one of the orders that a kernel must allow.
                return self._body((*body, arrive))
