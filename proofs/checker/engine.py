"""The five claims, in terms of the other modules here."""

import math
import time
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedproof.proofs.checker.causes import causes, family, labelled
from schedproof.proofs.checker.conflicts import conflicts
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.messages import mismatches
from schedproof.proofs.checker.orderings import Broken, Orderings, broken
from schedproof.proofs.checker.permutation import differing, misqueued, translation
from schedproof.proofs.checker.precedence import unordered
from schedproof.proofs.problem import (
    Deadlock,
    Demand,
    Fault,
    NoBaselineOrder,
    Problem,
    Undecided,
    Unordered,
)
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Needs, Ragged


class _Tried(NamedTuple):
    """The orderings of some total order of the tasks, and pairs at which the plan breaks them."""

    orderings: Orderings
    pairs: Broken


class GraphEngine:
    def __init__(self, problem: Problem, seconds: float | None) -> None:
        self._plan, self._baseline, self._serial = problem.plan, problem.baseline, problem.serial
        self._deadline = time.monotonic() + (seconds or math.inf)

    def permutation(self) -> list[Fault]:
        if self._baseline is None:
            return misqueued(self._plan)
        return misqueued(self._plan) + differing(self._plan, self._baseline, self._twin)

    def deadlock_free(self) -> list[Fault]:
        return [] if self._run.finishes else [Deadlock()]

    def race_free(self) -> list[Fault]:
        return self._conflict_faults(Demand.CONFLICT, self._own_order.pairs)

    def dependencies(self) -> list[Fault]:
        faults = self._need_faults(Demand.NEEDS, self._plan.needs)
        if self._serial_order is not None:
            faults += self._conflict_faults(Demand.SERIAL_ORDER, self._serial_order.pairs)
        if self._baseline is None:
            return faults
        try:
            return faults + self._baseline_faults(self._baseline)
        except Undecided:
            if faults:  # these refute the claim whatever the baseline demands
                return faults
            raise

    def messages(self) -> list[Fault]:
        return mismatches(self._plan)

    @cached_property
    def _twin(self) -> Ints:
        """Each of the baseline's tasks, as an index of the plan."""
        assert self._baseline is not None
        return translation(self._baseline.ids, self._plan.ids)

    @cached_property
    def _run(self) -> Execution:
        return Execution(self._plan)

    def _tried(self, times: Ints) -> _Tried:
        orderings = conflicts(self._plan.accesses, times)
        return _Tried(orderings, broken(orderings, self._run, self._deadline))

    @cached_property
    def _serial_order(self) -> _Tried | None:
        return None if self._serial is None else self._tried(np.argsort(self._serial))

    @cached_property
    def _own_order(self) -> _Tried:
        """Orderings from any order that the plan keeps will do, so the serial ones are reused."""
        if self._serial_order is not None and not len(self._serial_order.pairs.first):
            return self._serial_order
        return self._tried(self._run.time)

    def _baseline_faults(self, baseline: Plan) -> list[Fault]:
        if misqueued(baseline):
            raise NoBaselineOrder("does not queue each task once")
        run = self._finishing_run(baseline)
        untwin = np.argsort(self._twin)

        def baseline_keeps(orderings: Orderings) -> bool:
            sets = Ragged(orderings.sets.starts, untwin[orderings.sets.values])
            return not len(broken(orderings._replace(sets=sets), run, self._deadline).first)

        # If both keep the plan's orderings, both are race-free and agree on every pair.
        orderings, pairs = self._own_order
        if len(pairs.first) or not baseline_keeps(orderings):
            orderings, pairs = self._tried(run.time[untwin])
            if not baseline_keeps(orderings):
                self._confirm_race(baseline)
                raise NoBaselineOrder("has a race")

        # Needs that the plan states too have been checked already.
        size, own = len(baseline), self._plan.needs
        task, needed = self._twin[baseline.needs.task], self._twin[baseline.needs.needed]
        dropped = ~np.isin(task * size + needed, own.task * size + own.needed)
        faults = self._need_faults(Demand.BASELINE_NEEDS, Needs(task[dropped], needed[dropped]))
        return faults + self._conflict_faults(Demand.BASELINE_ORDER, pairs)

    def _finishing_run(self, baseline: Plan) -> Execution:
        run = Execution(baseline)
        if not run.finishes:
            raise NoBaselineOrder("deadlocks")
        return run

    def _confirm_race(self, baseline: Plan) -> None:
        """Without windows, a baseline that breaks the orderings of its own run has a race."""

    def _need_faults(self, demand: Demand, needs: Needs) -> list[Fault]:
        unmet = needs.needed == needs.task  # `unordered` lets these pass
        unmet[unordered(self._run, needs.needed, needs.task, self._deadline)] = True
        then, first = np.unique(np.stack(needs)[:, unmet], axis=1)
        plan = self._plan

        def kind(task: int) -> str:
            return (plan.stages[task] if plan.stages else None) or family(plan.ids[task])

        return self._faults(demand, first, then, [labelled(first, kind), labelled(then, kind)])

    def _conflict_faults(self, demand: Demand, pairs: Broken) -> list[Fault]:
        plan = self._plan
        keys = [labelled(pairs.buffer, lambda buffer: family(plan.buffers[buffer]))]
        if plan.stages is not None:
            stages = labelled(np.concatenate([pairs.first, pairs.then]), plan.stages.__getitem__)
            keys += list(np.sort(stages.reshape(2, -1), axis=0))
        return self._faults(demand, pairs.first, pairs.then, keys)

    def _faults(self, demand: Demand, first: Ints, then: Ints, keys: list[Ints]) -> list[Fault]:
        return [Unordered(demand, int(first[row]), int(then[row]), n) for row, n in causes(keys)]
