"""The `z3` engine for a plan with ready windows.

Each question goes first to `States`, which is cheap and has more than the real runs, so that
`unsat` is a proof. Only if that finds something does it go to the exact `WindowRuns`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

from schedproof.proofs.problem import (
    Deadlock,
    Demand,
    Fault,
    Outsider,
    Undecided,
    Unordered,
)
from schedproof.proofs.smt.clashes import clashing_pair
from schedproof.proofs.smt.engine import Z3Engine
from schedproof.proofs.smt.states import States, smt_or
from schedproof.proofs.smt.window_runs import WindowRuns

_MOST_POST_PAIRS = 10**5


class WindowZ3Engine(Z3Engine):
    """Either the plan or its baseline may be without windows."""

    def deadlock_free(self) -> list[Fault]:
        blocking = self._plan.blocking
        if (faults := super().deadlock_free()) or not blocking:
            return faults
        if self._model(States(self._plan, in_order=set(blocking)).stuck()) is None:
            return []
        model = self._model(self._exact.stuck(), self._exact.names)
        return [] if model is None else [Deadlock(self._exact.finished(model))]

    def race_free(self) -> list[Fault]:
        """Does any run order two conflicting tasks otherwise than one whole run does?"""
        if not self._plan.windows or not self._may_race:
            return self._may_race
        order = self._some_run()
        faults: list[Fault] = []
        for fault in self._overtaking(Demand.CONFLICT, order):
            assert isinstance(fault, Unordered)
            faults.append(replace(fault, reverse=order[: order.index(fault.held)]))
        return faults

    def messages(self) -> list[Fault]:
        """Posts are compared in their queues' order, if no run has them in another."""
        faults, (earlier, later) = super().messages(), self._unlike_posts()
        if not earlier or not (
            super().deadlock_free() or self._unmet(Demand.NEEDS, later, earlier)
        ):
            return faults
        if outsiders := [fault for fault in faults if isinstance(fault, Outsider)]:
            return list(outsiders)
        raise Undecided("z3 does not compare posts that a window may reorder; use --engine graph")

    @cached_property
    def _exact(self) -> WindowRuns:
        return WindowRuns(self._plan)

    @cached_property
    def _may_race(self) -> list[Fault]:
        return super().race_free()

    def _some_run(self) -> list[int]:
        if not self._plan.windows or not self._may_race:
            return super()._some_run()
        model = self._model(self._exact.complete_run(), self._exact.names)
        assert model is not None
        return self._exact.finished(model)

    def _unmet(self, demand: Demand, tasks: Sequence[int], needed: Sequence[int]) -> list[Fault]:
        faults = super()._unmet(demand, tasks, needed)
        if not faults or not self._plan.windows:
            return faults
        pairs = list(zip(needed, tasks, strict=True))
        unmet = smt_or(f"(and s{b} (not f{a}))" for a, b in pairs)
        names = [*self._exact.names, *self._states.names("s")]
        model = self._model(f"{self._exact.reachable()}(assert {unmet})", names)
        if model is None:
            return []
        a, b = next((a, b) for a, b in pairs if model[f"s{b}"] and not model[f"f{a}"])
        return [Unordered(demand, a, b, run=self._exact.finished(model, before=b))]

    def _overtaking(self, demand: Demand, order: Sequence[int]) -> list[Fault]:
        faults = super()._overtaking(demand, order)
        if not faults or not self._plan.windows:
            return faults
        exact, ordered = self._exact, self._cells_in(order)
        model = self._clashing(exact.reachable(), ordered, "(not f{0})", "s{0}", exact.names)
        if model is None:
            return []
        a, b = clashing_pair(ordered, model)
        return [Unordered(demand, a, b, run=exact.finished(model, before=b))]

    def _unlike_posts(self) -> tuple[list[int], list[int]]:
        """Pairs of tasks of a queue with a window that post different tags on one channel."""
        plan, windows, posts = self._plan, self._plan.windows, defaultdict(list)
        for task, channel, tag in zip(*(column.tolist() for column in plan.posts), strict=True):
            posts[task].append((channel, tag))
        lines = defaultdict(list)
        for queue, task in zip(
            plan.slots.owners().tolist(), plan.slots.values.tolist(), strict=True
        ):
            for channel, tag in posts[task] if plan.queue_names[queue] in windows else ():
                lines[queue, channel].append((task, tag))
        if sum(len(line) ** 2 for line in lines.values()) > _MOST_POST_PAIRS:
            raise Undecided("the plan is too large for z3; use --engine graph")
        pairs = [
            (a, b) for line in lines.values() for (a, x), (b, y) in combinations(line, 2) if x != y
        ]
        return [a for a, _ in pairs], [b for _, b in pairs]
