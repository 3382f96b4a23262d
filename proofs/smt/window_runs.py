"""The exact runs of a plan with ready windows, as SMT-LIB. It is quadratic in a queue's length.

Task t has `s{t}`, `f{t}` and a time `t{t}`, as in `states`, but takes no time: what a worker may
start depends only on when tasks finish. A task that starts and does not finish affects no other.
"""

from collections.abc import Iterator, Mapping

from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt.states import declared, gates_of, signals_by_event, smt_and, smt_or
from schedproof.specs.plan import Plan

_MOST_PAIRS = 20_000


class WindowRuns:
    """A gate `g{e}_{k}` is true just if event e reaches k, which it does at time `tg{e}_{k}`.

    `u{t}` is no sooner than t's worker is free for it, and `v{q}` than q's is free for good.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._tasks, windows = plan, range(len(plan)), plan.windows
        self._rows = [plan.slots.row(queue).tolist() for queue in range(len(plan.queue_names))]
        self._depths = [windows.get(name, 1) for name in plan.queue_names]
        sizes = (len(row) for row, depth in zip(self._rows, self._depths, strict=True) if depth > 1)
        if sum(size**2 for size in sizes) > _MOST_PAIRS:
            raise Undecided("the queues with windows are too long for z3; use --engine graph")
        self._signals = signals_by_event(plan)
        self._gates, self._waits = gates_of(plan)
        #: The values that `finished` needs.
        self.names = [f"{prefix}{task}" for prefix in "ft" for task in self._tasks]

    def reachable(self) -> str:
        return "\n".join(self._rules())

    def complete_run(self) -> str:
        return f"{self.reachable()}(assert {self._all_finished()})"

    def stuck(self) -> str:
        """No worker goes on. A blocking one saw nothing ready, and its oldest task never is."""
        lines = [self.reachable(), f"(assert (not {self._all_finished()}))"]
        for queue, (row, depth) in enumerate(zip(self._rows, self._depths, strict=True)):
            lines.append(f"(declare-const v{queue} Int)(assert (>= v{queue} 0))")
            blocks = self._plan.queue_names[queue] in self._plan.blocking
            for place, task in enumerate(row):
                never = f"(not {smt_and(self._waits[task])})"
                stays = self._unready(task, f"v{queue}") if blocks else never
                behind = row[: max(place - depth + 1, 0)] if depth > 1 else row[:place][-1:]
                lines.append(f"(assert (=> f{task} (<= t{task} v{queue})))")
                lines.append(f"(assert (=> {_finished(behind)} (or f{task} {stays})))")
                if blocks:
                    lines.append(f"(assert (=> {_finished(row[:place])} (or f{task} {never})))")
        return "\n".join(lines)

    def finished(self, model: Mapping[str, int], *, before: int | None = None) -> list[int]:
        """The run of a model, or its part before a task starts."""
        tasks = [task for task in self._tasks if model[f"f{task}"]]
        if before is not None:
            tasks = [task for task in tasks if model[f"t{task}"] < model[f"t{before}"]]
        return sorted(tasks, key=lambda task: model[f"t{task}"])

    def _rules(self) -> Iterator[str]:
        yield declared("Bool", [*(f"{p}{t}" for p in "sf" for t in self._tasks), *self._gates])
        times = [f"{prefix}{task}" for prefix in "tu" for task in self._tasks]
        yield declared("Int", [*times, *(f"t{gate}" for gate in self._gates)])
        for gate in self._gates:
            by, before = (f"(and f{{0}} ({sign} t{{0}} t{gate}))" for sign in ("<=", "<"))
            opens = f"(and {self._reached(gate, by)} (not {self._reached(gate, before)}))"
            yield f"(assert (ite {gate} {opens} (not {self._reached(gate, 'f{0}')})))"
        for row, depth in zip(self._rows, self._depths, strict=True):
            if depth > 1 and len(row) > 1:
                yield f"(assert (distinct {' '.join(f't{task}' for task in row)}))"
            for place, task in enumerate(row):
                met = [f"(and {gate} (< t{gate} t{task}))" for gate in self._waits[task]]
                yield f"(assert (and (=> f{task} s{task}) (> t{task} 0) (>= u{task} 0)))"
                yield f"(assert (=> s{task} {smt_and([*met, *self._turn(row, place, depth)])}))"

    def _turn(self, row: list[int], place: int, depth: int) -> Iterator[str]:
        task = row[place]
        earlier = f"(and f{{0}} (< t{{0}} t{task}))".format
        if depth == 1:
            yield from map(earlier, row[:place][-1:])
            return
        for at, other in enumerate(row[: place + depth]):
            if at != place:
                yield f"(=> {earlier(other)} (<= t{other} u{task}))"
            if at <= place - depth:
                yield earlier(other)
            elif at < place:
                yield f"(or {earlier(other)} {self._unready(other, f'u{task}')})"

    def _unready(self, task: int, time: str) -> str:
        return smt_or(f"(not {gate}) (> t{gate} {time})" for gate in self._waits[task])

    def _reached(self, gate: str, done: str) -> str:
        event, count = self._gates[gate]
        signals = self._signals[event]
        if count > signals.total():
            return "false"
        weights = " ".join(map(str, signals.values()))
        return f"((_ pbge {count} {weights}) {' '.join(map(done.format, signals))})"

    def _all_finished(self) -> str:
        return _finished(list(self._tasks))


def _finished(tasks: list[int]) -> str:
    return smt_and(f"f{task}" for task in tasks)
