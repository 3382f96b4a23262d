"""The loop IR. Every thread of every block runs `LoopKernel.body`.

A thread knows its indices as the variables `block_x` to `grid_z`, named as their parallel types, so
an axis bound to one has no loop. Launch parameters are variables too: `T0_size1`, `T0_stride0`, and
`T0_offset`, the elements by which an input's first address lies past a 16-byte boundary.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from schedproof.specs.fusion.expr import TRUE, Expr
from schedproof.specs.fusion.tensors import MemoryType, ParallelType, Ring


@dataclass(frozen=True)
class LoopBuffer:
    """A thread has its own copy of a local buffer, and a block of a shared one."""

    name: str
    dtype: str
    memory: MemoryType
    size: Expr


@dataclass(frozen=True)
class ElementAt:
    buffer: LoopBuffer
    #: In elements.
    address: Expr
    #: The element of the buffer's tensor that is meant to be there. Executors ignore it.
    element: tuple[Expr, ...]
    #: A hint for the prover: the address as row-major indices, each with its extent.
    digits: tuple[tuple[Expr, Expr], ...] = ()


@dataclass(frozen=True)
class Domain:
    """What a statement claims to do: run once for each point of a box. Executors ignore it.

    The box has the tensor's root axes and any that inlining added, along which it is recomputed.
    """

    extents: tuple[Expr, ...]
    #: The point, from the loop and thread variables. `target.element` is a function of it alone.
    point: tuple[Expr, ...]
    #: The other way, as a witness: each loop or thread variable that the statement depends on, from
    #: the point's coordinates `p0`, `p1`, ... Along any other variable it is repeated.
    witness: Mapping[str, Expr]
    #: `target.element`, and each source's, from those coordinates.
    elements: tuple[tuple[Expr, ...], ...] = ()


@dataclass(frozen=True)
class Store:
    """If `guard`: target = op(sources), converted to the target's type.

    With `accumulate`, `op` is "sum" or "max", and the target is combined with its one source.
    """

    target: ElementAt
    op: str
    sources: tuple[ElementAt | float, ...]
    guard: Expr = TRUE
    accumulate: bool = False
    domain: Domain | None = None


@dataclass(frozen=True)
class AllReduce:
    """All threads that differ only along `over` meet here, and each gets their values combined.

    Every one of them must arrive. It orders no other memory.
    """

    target: ElementAt
    op: str
    over: tuple[ParallelType, ...]


@dataclass(frozen=True)
class Alloc:
    """Fresh, undefined storage for the rest of the enclosing body.

    Shared storage is really reused from one iteration to the next, with no barrier implied.
    """

    buffer: LoopBuffer


@dataclass(frozen=True)
class For:
    """`kind` is serial, unroll, unswitch, vectorize or tma. All run in order."""

    var: str
    extent: Expr
    body: tuple[Statement, ...]
    kind: ParallelType = ParallelType.serial


@dataclass(frozen=True)
class If:
    """`hoisted` marks an unswitch: `then` is `otherwise` less the guards that it implies."""

    condition: Expr
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()
    hoisted: bool = False


@dataclass(frozen=True)
class Barrier:
    """All threads of the block, or of the grid, meet."""

    grid: bool = False


@dataclass(frozen=True)
class InitBarriers:
    """A block's first thread sets up `slots` phase barriers, and the others pass by.

    Each moves on to its next phase after `arrivals` arrivals.
    """

    name: str
    slots: int
    arrivals: Expr


@dataclass(frozen=True)
class Arrive:
    barriers: str
    slot: Expr


@dataclass(frozen=True)
class PhaseWait:
    """Passes once the parity of the barrier's phase, which starts at 0, differs from `parity`."""

    barriers: str
    slot: Expr
    parity: Expr


@dataclass(frozen=True)
class AsyncCopy:
    """`body` runs at some later time, with the variables as they are now, and then `arrive`."""

    body: tuple[Statement, ...]
    arrive: Arrive


Statement = (
    Store | AllReduce | Alloc | For | If | Barrier | InitBarriers | Arrive | PhaseWait | AsyncCopy
)
Statements = tuple[Statement, ...]


@dataclass(frozen=True)
class Argument:
    """An input, an output or a workspace. Its buffer starts at its first element."""

    buffer: LoopBuffer
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


@dataclass(frozen=True)
class LaunchCheck:
    condition: Expr
    #: A plain sentence that is true when it holds.
    sentence: str


@dataclass(frozen=True)
class LoopKernel:
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    #: Tensors in global memory that are neither.
    workspaces: tuple[Argument, ...]
    #: The extent of each of the six parallel types in use. The others are 1.
    dimensions: Mapping[ParallelType, Expr]
    checks: tuple[LaunchCheck, ...]
    body: tuple[Statement, ...]
    #: The buffers that are to be rings, each with the variable of its ring loop.
    rings: Mapping[str, tuple[Ring, str]] = field(default_factory=dict)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """All that is in global memory."""
        return self.inputs + self.outputs + self.workspaces


def walk(
    body: tuple[Statement, ...], around: tuple[Statement, ...] = ()
) -> Iterator[tuple[Statement, tuple[Statement, ...]]]:
    """Each statement in program order, with those that enclose it."""
    for statement in body:
        yield statement, around
        if isinstance(statement, For | AsyncCopy):
            yield from walk(statement.body, (*around, statement))
        elif isinstance(statement, If):
            yield from walk(statement.then + statement.otherwise, (*around, statement))
