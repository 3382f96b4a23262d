"""Conflicts as SMT-LIB: a task marked `x{t}` conflicts with a later one marked `y{t}`."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt.states import declared, smt_or
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Mode

#: A cell is a piece of a buffer. These are the tasks that touch one, each with its mode.
Sharers = tuple[tuple[int, int], ...]

_MOST_TOUCHES = 2 * 10**6


def cells(plan: Plan) -> list[Sharers]:
    """The distinct ways in which elements are shared, leaving out those with no conflict."""
    by_buffer = defaultdict(list)
    for task, buffer, start, stop, mode in zip(*(c.tolist() for c in plan.accesses), strict=True):
        by_buffer[buffer].append((task, start, stop, mode))
    found: dict[Sharers, None] = {}
    touches = 0
    for accesses in by_buffer.values():
        cuts = sorted({bound for access in accesses for bound in access[1:3]})
        pieces: list[dict[int, int]] = [{} for _ in cuts]
        for task, start, stop, mode in accesses:
            touched = pieces[bisect_left(cuts, start) : bisect_left(cuts, stop)]
            if (touches := touches + len(touched)) > _MOST_TOUCHES:
                raise Undecided("the plan is too large for z3; use --engine graph")
            for piece in touched:
                # A task with two modes conflicts with every other, as a write does.
                piece[task] = mode if piece.get(task, mode) == mode else Mode.WRITE
        for piece in pieces:
            modes = set(piece.values())
            if len(piece) > 1 and (len(modes) > 1 or Mode.WRITE in modes):
                found[tuple(piece.items())] = None
    return list(found)


def clash(ordered_cells: Sequence[Sharers]) -> str:
    """Goes along each cell with, for each mode, a term for "some task so far is marked x"."""
    names: dict[tuple[str, ...], str] = {}

    def some(terms: Sequence[str]) -> str:
        # Cells share most of their groups, and Z3 learns about a named group only once.
        return terms[0] if len(terms) == 1 else names.setdefault(tuple(terms), f"p{len(names)}")

    options: dict[str, None] = {}
    for cell in ordered_cells:
        earlier: dict[int, str] = {}
        for mode, touches in groupby(cell, key=itemgetter(1)):
            run = [task for task, _ in touches]
            for group in [[task] for task in run] if mode == Mode.WRITE else [run]:
                x, y = (some([f"{mark}{task}" for task in group]) for mark in "xy")
                rivals = [term for other, term in earlier.items() if _conflict(mode, other)]
                options |= {f"(and {rival} {y})": None for rival in rivals}
                earlier[mode] = some([earlier[mode], x]) if mode in earlier else x
    meaning = (f"(assert (=> {name} {smt_or(terms)}))" for terms, name in names.items())
    return "\n".join([declared("Bool", names.values()), *meaning, f"(assert {smt_or(options)})"])


def clashing_pair(ordered_cells: Sequence[Sharers], model: Mapping[str, int]) -> tuple[int, int]:
    """The two tasks that make a model of `clash` true."""
    for cell in ordered_cells:
        marked: dict[int, int] = {}
        for task, mode in cell:
            for other, rival in marked.items():
                if model[f"y{task}"] and _conflict(mode, other):
                    return rival, task
            if model[f"x{task}"]:
                marked[mode] = task
    raise AssertionError("the model has no clash")


def _conflict(a: int, b: int) -> bool:
    return a != b or a == Mode.WRITE
