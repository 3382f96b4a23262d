"""The `z3` engine: asks Z3 for a counterexample to each claim, and `unsat` proves it.

It encodes the plan alone and shares no analysis with the `graph` engine: there is no greedy run,
no clock and no reduction to neighbours. It finds one fault of each kind, and does not count them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from schedproof.proofs.problem import (
    Deadlock,
    Demand,
    Fault,
    Misfit,
    Mismatch,
    Misqueued,
    NoBaselineOrder,
    Outsider,
    Problem,
    Undecided,
    Unordered,
)
from schedproof.proofs.smt.budget import OUT_OF_STEPS, OUT_OF_TIME, Budget
from schedproof.proofs.smt.clashes import Sharers, cells, clash, clashing_pair
from schedproof.proofs.smt.solver import solve
from schedproof.proofs.smt.states import States, declared, smt_or
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import Task

#: Rows, as `size` counts them, past which a query is not even built.
_MOST_ROWS = 10**6


def size(plan: Plan) -> int:
    tables = (plan.waits, plan.signals, plan.accesses, plan.needs, plan.posts)
    return len(plan) + len(plan.slots.values) + sum(len(table.task) for table in tables)


class Z3Engine:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._plan, self._baseline, self._serial = problem.plan, problem.baseline, problem.serial
        self._budget = budget

    def permutation(self) -> list[Fault]:
        """Is there a task `t` that is in no slot, in two slots, or not the baseline's?"""
        plan, baseline = self._plan, self._baseline
        if max(size(plan), size(baseline or plan)) > _MOST_ROWS:
            raise Undecided("the plan is too large for z3; use --engine graph")
        names = [*plan.ids, *plan.strays, *(baseline.ids if baseline else ())]
        names = list(dict.fromkeys(names))
        bits = len(names).bit_length()

        def among(tasks: Iterable[int]) -> str:
            return smt_or(f"(= t (_ bv{task} {bits}))" for task in tasks)

        slots = plan.slots.values.tolist()
        is_task, queued = f"(bvult t (_ bv{len(plan)} {bits}))", among(slots)
        misfits = {
            Misfit.UNQUEUED: f"(and {is_task} (not {queued}))",
            Misfit.STRAY: f"(and (not {is_task}) {queued})",
        }
        if baseline:
            code = {name: index for index, name in enumerate(names)}
            was_task = among(code[id] for id in baseline.ids)
            misfits[Misfit.DROPPED] = f"(and {was_task} (not {is_task}))"
            misfits[Misfit.ADDED] = f"(and {is_task} (not {was_task}))"
            meanings: dict[object, int] = {}
            now, then = (
                {
                    code[str(t.id)]: meanings.setdefault(_meaning(t), len(meanings))
                    for t in p.tasks()
                }
                for p in (plan, baseline)
            )
            misfits[Misfit.CHANGED] = smt_or(
                f"(and {among([t])} (distinct {now[t]} {then[t]}))" for t in now if t in then
            )
        faults: list[Fault] = []
        entries = [str(task) for task in slots if task < len(plan)]
        repeats = f"(assert (not (distinct {' '.join(entries)})))"
        if len(entries) > 1 and self._model(repeats) is not None:
            faults.append(Misqueued(Misfit.REPEATED, [int(Counter(entries).most_common(1)[0][0])]))
        for how, formula in misfits.items():
            model = self._model(f"(declare-const t (_ BitVec {bits}))(assert {formula})", ["t"])
            if model is not None:
                task = model["t"] - (len(plan) if how is Misfit.STRAY else 0)
                if baseline and how is Misfit.DROPPED:
                    task = baseline.ids.index(names[task])
                faults.append(Misqueued(how, [task]))
        return faults

    def deadlock_free(self) -> list[Fault]:
        return [] if self._model(self._states.stuck()) is None else [Deadlock()]

    def race_free(self) -> list[Fault]:
        """Is there a state in which two conflicting tasks are both running?"""
        running = "(and s{0} (not f{0}))"
        return self._clash(Demand.CONFLICT, self._cells, running, running)

    def dependencies(self) -> list[Fault]:
        """Is there a state in which a task has started, and one that it must follow is not done?"""
        needs = self._plan.needs
        faults = self._unmet(Demand.NEEDS, needs.task.tolist(), needs.needed.tolist())
        if self._serial is not None:
            faults += self._overtaking(Demand.SERIAL_ORDER, self._serial.tolist())
        if self._baseline is None:
            return faults
        try:
            order = type(self)(Problem(self._baseline), self._budget)._defined_order()
        except Undecided:
            if faults:
                return faults
            raise
        index = {id: task for task, id in enumerate(self._plan.ids)}
        twin = [index[id] for id in self._baseline.ids]
        tasks, needed = ([twin[t] for t in column.tolist()] for column in self._baseline.needs)
        faults = faults or self._unmet(Demand.BASELINE_NEEDS, tasks, needed)
        return faults + self._overtaking(Demand.BASELINE_ORDER, [twin[task] for task in order])

    def messages(self) -> list[Fault]:
        """Is there a place at which two queues of a channel differ? No post counts as tag -1."""
        plan = self._plan
        posts = defaultdict(list)
        for task, channel, tag in zip(*(column.tolist() for column in plan.posts), strict=True):
            posts[task].append((channel, tag))
        queue_index = {name: queue for queue, name in enumerate(plan.queue_names)}
        members = [[queue_index[name] for name in names] for names in plan.channels.values()]
        cases: list[tuple[Fault, str]] = []
        tags: dict[tuple[int, int], list[int]] = defaultdict(list)
        for queue, task in zip(
            plan.slots.owners().tolist(), plan.slots.values.tolist(), strict=True
        ):
            for channel, tag in posts.get(task, ()):
                tags[channel, queue].append(tag)
                belongs = smt_or(f"(= {queue} {member})" for member in members[channel])
                cases.append((Outsider(channel, task), f"(not {belongs})"))
        for channel, queues in enumerate(members):
            for other in queues[1:]:
                a, b = tags[channel, queues[0]], tags[channel, other]
                for at, (x, y) in enumerate(zip([*a, "(- 1)"], [*b, "(- 1)"], strict=False)):
                    cases.append((Mismatch(channel, (queues[0], other), at), f"(distinct {x} {y})"))
        return self._first_case("", cases)

    @cached_property
    def _states(self) -> States:
        return States(self._plan)

    @cached_property
    def _reachable(self) -> str:
        return self._states.reachable()

    @cached_property
    def _cells(self) -> list[Sharers]:
        return cells(self._plan)

    def _defined_order(self) -> list[int]:
        """One run of a baseline. All its runs order conflicting tasks alike, if it is sound."""
        if self.permutation():
            raise NoBaselineOrder("does not queue each task once")
        if self.deadlock_free():
            raise NoBaselineOrder("deadlocks")
        if self.race_free():
            raise NoBaselineOrder("has a race")
        return self._some_run()

    def _some_run(self) -> list[int]:
        times = self._model(self._states.complete_run(), self._states.names("t"))
        assert times is not None
        return sorted(range(len(self._plan)), key=lambda task: times[f"t{task}"])

    def _unmet(self, demand: Demand, tasks: Sequence[int], needed: Sequence[int]) -> list[Fault]:
        pairs = zip(needed, tasks, strict=True)
        cases = [(Unordered(demand, a, b), f"(and s{b} (not f{a}))") for a, b in pairs]
        return self._first_case(self._reachable, cases)

    def _overtaking(self, demand: Demand, order: Sequence[int]) -> list[Fault]:
        return self._clash(demand, self._cells_in(order), "(not f{0})", "s{0}")

    def _cells_in(self, order: Sequence[int]) -> list[Sharers]:
        place = {task: index for index, task in enumerate(order)}
        return [tuple(sorted(cell, key=lambda touch: place[touch[0]])) for cell in self._cells]

    def _clash(self, demand: Demand, ordered: list[Sharers], first: str, then: str) -> list[Fault]:
        model = self._clashing(self._reachable, ordered, first, then)
        return [] if model is None else [Unordered(demand, *clashing_pair(ordered, model))]

    def _clashing(
        self,
        context: str,
        ordered: list[Sharers],
        first: str,
        then: str,
        values: Sequence[str] = (),
    ) -> dict[str, int] | None:
        marks = self._states.names("x") + self._states.names("y")
        meaning = (
            f"(assert (=> x{t} {first.format(t)}))(assert (=> y{t} {then.format(t)}))"
            for t in range(len(self._plan))
        )
        script = "\n".join([context, declared("Bool", marks), *meaning, clash(ordered)])
        return self._model(script, [*marks, *values])

    def _first_case(self, context: str, cases: Sequence[tuple[Fault, str]]) -> list[Fault]:
        if not cases:
            return []
        names = [f"c{index}" for index in range(len(cases))]
        meaning = (f"(assert (= c{index} {case[1]}))" for index, case in enumerate(cases))
        script = "\n".join([context, declared("Bool", names), *meaning])
        model = self._model(f"{script}(assert {smt_or(names)})", names)
        if model is None:
            return []
        return [next(case[0] for name, case in zip(names, cases, strict=True) if model[name])]

    def _model(self, script: str, values: Sequence[str] = ()) -> dict[str, int] | None:
        return model_of(script, self._budget, values)


def model_of(script: str, budget: Budget, values: Sequence[str] = ()) -> dict[str, int] | None:
    """None if there is no model. Raises `Undecided` if Z3 cannot tell."""
    answer = solve(script, budget, values=values, logic="states")
    if answer.status != "unknown":
        return answer.values if answer.status == "sat" else None
    if answer.reason == OUT_OF_STEPS:
        raise Undecided("z3 reached its resource limit; give --timeout, or use --engine graph")
    if answer.reason == OUT_OF_TIME:
        raise Undecided("z3 ran out of time; raise --timeout, or use --engine graph")
    raise Undecided(f"z3 gave up ({answer.reason}); use --engine graph")


def _meaning(task: Task) -> object:
    regions = (frozenset(each) for each in (task.reads, task.writes, task.accumulates))
    return task.op, *regions, frozenset((task.posts or {}).items())
