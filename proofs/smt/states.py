"""A plan's runs as SMT-LIB. Task t has `s{t}` (started), `f{t}` (finished) and a time `t{t}`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from schedproof.proofs.problem import Undecided
from schedproof.specs.plan import Plan

#: Pairs of a task and one that it follows, in one queue.
_MOST_TURNS = 10**6


def smt_or(terms: Iterable[str]) -> str:
    return f"(or false {' '.join(terms)})"


def smt_and(terms: Iterable[str]) -> str:
    return f"(and true {' '.join(terms)})"


def declared(sort: str, names: Iterable[str]) -> str:
    return "".join(f"(declare-const {name} {sort})" for name in names)


def signals_by_event(plan: Plan) -> dict[int, Counter[int]]:
    """How often each task signals each event."""
    signals: dict[int, Counter[int]] = defaultdict(Counter)
    for task, event in zip(*(column.tolist() for column in plan.signals), strict=True):
        signals[event][task] += 1
    return signals


def gates_of(plan: Plan) -> tuple[dict[str, tuple[int, int]], dict[int, list[str]]]:
    """Each gate's event and count, and the gates that each task waits at."""
    gates: dict[str, tuple[int, int]] = {}
    waits: dict[int, list[str]] = defaultdict(list)
    for task, event, count in zip(*(column.tolist() for column in plan.waits), strict=True):
        if count:
            gates[f"g{event}_{count}"] = event, count
            waits[task].append(f"g{event}_{count}")
    return gates, waits


def _finished(task: int) -> str:
    return f"f{task}"


def _before(gate: str, task: int) -> str:
    return f"(< t{task} t{gate})"


def _finished_before(gate: str, task: int) -> str:
    return smt_and([_finished(task), _before(gate, task)])


class States:
    """A gate `g{e}_{k}` stands for "event e has reached k", and opens at time `tg{e}_{k}`.

    For a plan with ready windows these are more than its runs: a task follows only those that are
    a whole window ahead of it, and may overlap the others. Queues `in_order` have no window.
    """

    def __init__(self, plan: Plan, *, in_order: Collection[str] = ()) -> None:
        self._tasks = range(len(plan))
        self._before: dict[int, list[int]] = {}
        windows = plan.windows
        for queue, name in enumerate(plan.queue_names):
            row, depth = (
                plan.slots.row(queue).tolist(),
                1 if name in in_order else windows.get(name, 1),
            )
            if min(depth, len(row) - depth) * len(row) > _MOST_TURNS:
                raise Undecided("the plan is too large for z3; use --engine graph")
            for place in range(depth, len(row)):
                # The last of these follows all the earlier ones in its turn.
                self._before[row[place]] = row[max(place - 2 * depth + 1, 0) : place - depth + 1]
        self._signals = signals_by_event(plan)
        self._gates, self._waits = gates_of(plan)

    def stuck(self) -> str:
        """Some task is unfinished, though each task that can run has run.

        Such a set may hold more than a run reaches, but it exists just when runs get stuck.
        """
        lines = [declared("Bool", [*self.names("f"), *self._gates])]
        lines += [f"(assert (=> {self._reached(gate, _finished)} {gate}))" for gate in self._gates]
        lines += [f"(assert (=> {self._enabled(task)} f{task}))" for task in self._tasks]
        return "\n".join([*lines, f"(assert (not {smt_and(self.names('f'))}))"])

    def reachable(self) -> str:
        """Any state that some run passes through, of a plan that does not deadlock.

        With full waits alone, the waits are acyclic and any closed set of tasks is reachable. With
        partial ones, tasks could open each other's gates in a circle, which the times rule out.
        """
        lines = [declared("Bool", [*self.names("s"), *self.names("f"), *self._gates])]
        for task in self._tasks:
            lines.append(
                f"(assert (=> f{task} s{task}))(assert (=> s{task} {self._enabled(task)}))"
            )
        timed = not all(map(self._is_full, self._gates))
        if timed:
            lines += self._times()
        for gate in self._gates:
            done = _finished if self._is_full(gate) else partial(_finished_before, gate)
            lines.append(f"(assert (=> {gate} {self._reached(gate, done)}))")
        return "\n".join(lines)

    def complete_run(self) -> str:
        """Times, in whose order the tasks can run one by one."""
        lines = list(self._times())
        for gate in self._gates:
            lines.append(f"(assert {self._reached(gate, partial(_before, gate))})")
        return "\n".join(lines)

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}{task}" for task in self._tasks]

    def _times(self) -> Iterator[str]:
        yield declared("Int", [*self.names("t"), *(f"t{gate}" for gate in self._gates)])
        for later, tasks in self._before.items():
            yield from (f"(assert (< t{earlier} t{later}))" for earlier in tasks)
        for task, gates in self._waits.items():
            yield from (f"(assert (<= t{gate} t{task}))" for gate in gates)
        for gate in filter(self._is_full, self._gates):
            yield f"(assert {self._reached(gate, partial(_before, gate))})"

    def _enabled(self, task: int) -> str:
        turn = map(_finished, self._before.get(task, ()))
        return smt_and([*turn, *self._waits.get(task, ())])

    def _is_full(self, gate: str) -> bool:
        event, count = self._gates[gate]
        return count == self._signals[event].total()

    def _reached(self, gate: str, done: Callable[[int], str]) -> str:
        event, count = self._gates[gate]
        signals = self._signals[event]
        if count > signals.total():
            return "false"
        if count == signals.total():
            return smt_and(map(done, signals))
        weights = " ".join(map(str, signals.values()))
        return f"((_ pbge {count} {weights}) {' '.join(map(done, signals))})"
