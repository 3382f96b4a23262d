"""The `graph` engine for a plan with ready windows: proofs from a bound, faults from real runs.

The package's argument says why the bound holds. What it suspects and no run shows is unknown.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from schedproof.proofs.checker.causes import causes
from schedproof.proofs.checker.engine import GraphEngine
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.messages import mismatches, open_posts
from schedproof.proofs.checker.orderings import broken
from schedproof.proofs.checker.precedence import OUT_OF_TIME
from schedproof.proofs.checker.window_bounds import loosened
from schedproof.proofs.checker.window_runs import (
    Overtakings,
    check_search_time,
    stalling_run,
    tries,
)
from schedproof.proofs.problem import (
    Deadlock,
    Demand,
    Fault,
    NoBaselineOrder,
    Outsider,
    Problem,
    Undecided,
    Unordered,
)
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints
from schedproof.specs.remedies import ACROSS_WINDOWS, OUT_OF_TURN
from schedproof.specs.text.prose import listed


class WindowEngine(GraphEngine):
    """Either the plan or its baseline may be without windows."""

    def __init__(self, problem: Problem, seconds: float | None) -> None:
        super().__init__(problem, seconds)
        self._overtakings = Overtakings(self._plan)
        #: Pairs that the bound does not order, and that no run was found to reverse.
        self._doubts: list[tuple[int, int]] = []
        #: Whether time ran out before each of the pairs to be tried was.
        self._late = False

    def deadlock_free(self) -> list[Fault]:
        plan = self._plan
        if not self._run.finishes:
            return [Deadlock()]
        if not plan.blocking or (bound := Execution(loosened(plan, stalled=True))).finishes:
            return []
        if (run := stalling_run(plan, self._deadline)) is not None:
            return [Deadlock(run)]
        stuck = plan.slots.owners()[bound.time[plan.slots.values] < 0]
        names = {plan.queue_names[queue] for queue in np.unique(stuck).tolist()}
        raise Undecided(
            "the plan finishes only if a blocking queue runs a task ahead of its turn "
            f"({listed([queue for queue in plan.blocking if queue in names])}), and no run was "
            "found in which it stalls first; put each signal ahead of the tasks that wait for it, "
            "let the worker rescan, or try --engine z3",
            OUT_OF_TURN,
        )

    def race_free(self) -> list[Fault]:
        return self._beyond_doubt(super().race_free)

    def dependencies(self) -> list[Fault]:
        return self._beyond_doubt(super().dependencies)

    def messages(self) -> list[Fault]:
        plan, in_order = self._plan, mismatches(self._plan)
        orderings = open_posts(plan)
        if not len(orderings.first):
            return in_order
        if self._run.finishes:
            first, then, _ = broken(orderings, self._run, self._deadline)
            if not len(first):
                return in_order
            pairs = list(zip(first.tolist(), then.tolist(), strict=True))
            both_ways = pairs + [pair[::-1] for pair in pairs]
            for tried, (held, other) in enumerate(both_ways[: tries(plan)]):
                check_search_time(plan, tried, self._deadline)
                run = self._overtakings.whole_run(held, other)
                if run is not None and (faults := mismatches(plan, run)):
                    return faults
            why = self._doubt(*pairs[0])
        else:
            why = Undecided(
                "the plan deadlocks, so the order of the posts in its windows is not known"
            )
        if outsiders := [fault for fault in in_order if isinstance(fault, Outsider)]:
            return list(outsiders)
        raise why

    @cached_property
    def _run(self) -> Execution:
        return Execution(loosened(self._plan), from_windows=bool(self._plan.windows))

    def _finishing_run(self, baseline: Plan) -> Execution:
        engine = self._about(baseline)
        if _of_baseline(engine.deadlock_free):
            raise NoBaselineOrder("deadlocks")
        return engine._run

    def _confirm_race(self, baseline: Plan) -> None:
        if baseline.windows:
            _of_baseline(self._about(baseline).race_free)

    def _about(self, plan: Plan) -> "WindowEngine":
        engine = WindowEngine(Problem(plan), None)
        engine._deadline = self._deadline
        return engine

    def _faults(self, demand: Demand, first: Ints, then: Ints, keys: list[Ints]) -> list[Fault]:
        if not self._plan.windows:
            return super()._faults(demand, first, then, keys)
        # The first pair of each cause is tried, and other pairs only while none is confirmed.
        most = tries(self._plan)
        leading = [row for row, _ in causes(keys)][:most]
        others = np.setdiff1d(np.arange(len(first)), leading)[: most - len(leading)].tolist()
        faults: list[Fault] = []
        for tried, row in enumerate(leading + others):
            if faults and row in others:
                break
            try:
                check_search_time(self._plan, tried, self._deadline)
            except Undecided:
                self._late = True  # the first pair is always tried, so there is a fault or a doubt
                break
            held, other = int(first[row]), int(then[row])
            if fault := self._shown(demand, held, other):
                faults.append(fault)
            else:
                self._doubts.append((held, other))
        return faults

    def _shown(self, demand: Demand, held: int, other: int) -> Unordered | None:
        if held == other:  # it needs itself, which any run shows
            return Unordered(demand, held, other)
        if (run := self._overtakings.run(held, other)) is None:
            return None
        if demand is not Demand.CONFLICT:
            return Unordered(demand, held, other, run=run)
        reverse = self._overtakings.run(other, held)
        return None if reverse is None else Unordered(demand, held, other, run=run, reverse=reverse)

    def _beyond_doubt(self, claim: Callable[[], list[Fault]]) -> list[Fault]:
        self._doubts, self._late = [], False
        try:
            faults = claim()
        except NoBaselineOrder:
            if not self._doubts:  # or else another engine may still refute the claim
                raise
            faults = []
        if self._doubts and not faults:
            if self._late:
                raise Undecided(OUT_OF_TIME)
            raise self._doubt(*self._doubts[0])
        return faults

    def _doubt(self, first: int, then: int) -> Undecided:
        a, b = self._plan.ids[first], self._plan.ids[then]
        return Undecided(
            f"no wait orders {a} and {b} across the ready windows, and no run was found that goes "
            "wrong; have one wait for the other, take the window off, or try --engine z3",
            ACROSS_WINDOWS,
        )


def _of_baseline(claim: Callable[[], list[Fault]]) -> list[Fault]:
    try:
        return claim()
    except Undecided as why:
        raise Undecided(f"in the baseline, {why}", why.remedy) from None
