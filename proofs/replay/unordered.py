"""Findings of `race-free` and `dependencies`: hold one task back, and watch the other start."""

import numpy as np

from schedproof.proofs.problem import Demand, Problem, Unordered
from schedproof.proofs.replay.finding import and_more, confirm, places
from schedproof.proofs.replay.interpreter import Interpreter, Run
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Mode
from schedproof.specs.plan.task import LIMIT
from schedproof.specs.report import Finding

_STEPS_SHOWN = 3


def unordered_finding(problem: Problem, interpreter: Interpreter, fault: Unordered) -> Finding:
    plan, held, other = problem.plan, fault.held, fault.other
    race = fault.demand is Demand.CONFLICT
    tasks = list(dict.fromkeys([held, other]))
    run = interpreter.run(held=tasks, until=tasks if race else [other])
    what = f"that {plan.ids[other]} can start before {plan.ids[held]} has finished"
    confirm(other in run.started and (held in run.started or not race), what)
    return Finding(
        code="race" if race else "broken-dependency",
        claim="race-free" if race else "dependencies",
        tasks=[plan.ids[task] for task in tasks],
        message=_message(problem, fault) + and_more(fault.count, "pairs"),
        count=fault.count,
        witness=_steps(interpreter, run, held, other),
        where=places(plan, tasks),
        hint=_hint(interpreter, held, other, either_way=race),
    )


def _message(problem: Problem, fault: Unordered) -> str:
    plan, baseline, serial = problem.plan, problem.baseline, problem.serial
    a, b = plan.ids[fault.held], plan.ids[fault.other]
    if fault.demand in (Demand.NEEDS, Demand.BASELINE_NEEDS):
        source = plan if fault.demand is Demand.NEEDS or baseline is None else baseline
        confirm(a in source.task(b).needs, f"that {b} needs {a}")
        verb = "needs" if source is plan else "in the baseline needs"
        return f"{b} {verb} {a}, but can start before {a} has finished"
    first, second = _conflict(plan, fault.held, fault.other)
    if fault.demand is Demand.CONFLICT:
        return f"{a} {first} while {b} {second}"
    if fault.demand is Demand.BASELINE_ORDER:
        assert baseline is not None
        held, other = baseline.ids.index(a), baseline.ids.index(b)
        kept = other not in Interpreter(baseline).run(held=[held], until=[other]).started
        reference = "the baseline"
    else:
        assert serial is not None
        kept = bool(np.argmax(serial == fault.held) < np.argmax(serial == fault.other))
        reference = "the serial order"
    confirm(kept, f"that {a} precedes {b} in {reference}")
    return f"in {reference}, {a} {first} before {b} {second}; here {b} need not wait for that"


def _conflict(plan: Plan, a: int, b: int) -> tuple[str, str]:
    """What each task does to the first range on which they conflict."""
    ours, theirs = (
        np.stack([column[plan.accesses.task == task] for column in plan.accesses[1:]])
        for task in (a, b)
    )
    for buffer, start, stop, mode in ours.T.tolist():
        lows, highs = np.maximum(theirs[1], start), np.minimum(theirs[2], stop)
        rivals = (theirs[3] != mode) | (mode == Mode.WRITE)
        for row in np.flatnonzero((theirs[0] == buffer) & (lows < highs) & rivals):
            bounds = "" if (lows[row], highs[row]) == (0, LIMIT) else f"[{lows[row]}:{highs[row]}]"
            verbs = Mode(mode).field, Mode(theirs[3, row]).field
            first, second = (verb.replace("accumulates", "accumulates into") for verb in verbs)
            return f"{first} {plan.buffers[buffer]}{bounds}", f"{second} it"
    confirm(False, f"a conflict between {plan.ids[a]} and {plan.ids[b]}")
    raise AssertionError


def _steps(interpreter: Interpreter, run: Run, held: int, other: int) -> list[str]:
    """The run's last steps on the way to `other`, leaving out those that do not lead there."""
    plan = interpreter.plan

    def queue(task: int) -> str:
        return plan.queue_names[interpreter.place(task)[0]]

    chain = [other]
    while len(chain) < _STEPS_SHOWN and run.started[chain[0]] >= 0:
        chain.insert(0, run.started[chain[0]])
    steps = [f"{queue(task)} runs {plan.ids[task]}" for task in chain[:-1]]
    met = [f"{plan.events[e]} has reached {count:,}" for e, count in interpreter.waits(other)]
    reason = f", since {' and '.join(met[:2])}" if met else ""
    last = f"{queue(other)} starts {plan.ids[other]}{reason}"
    if held in run.started and held != other:
        return [*steps, f"{queue(held)} starts {plan.ids[held]}, which takes its time", last]
    return [*steps, last, f"{plan.ids[held]} has not run yet"]


def _hint(interpreter: Interpreter, held: int, other: int, *, either_way: bool) -> str:
    plan = interpreter.plan
    a, b = plan.ids[held], plan.ids[other]
    if held == other:
        return f"no task can precede itself: remove {a} from its own `needs`"
    queue = interpreter.place(held)[0]
    if queue == interpreter.place(other)[0]:
        return f"move {a} ahead of {b} in {plan.queue_names[queue]}"
    totals = np.bincount(plan.signals.event, minlength=len(plan.events))
    advice = []
    for first, then in [(held, other), (other, held)][: 1 + either_way]:
        a, b = plan.ids[first], plan.ids[then]
        # Advice to wait for a signal that comes only after the waiter would make a deadlock.
        without = interpreter.run(held=[then])
        if first not in without.started:
            return f"the waits and queues put {b} before {a} in every run; reverse that"
        queue, position = interpreter.place(first)
        signals = (
            e for task in interpreter.queues[queue][position:] for e in interpreter.signals(task)
        )
        usable = {event for event in signals if without.counters[event] == totals[event]}
        for event, count in interpreter.waits(then):
            if event in usable and count < totals[event]:
                return (
                    f"{b} waits for only {count:,} of the {totals[event]:,} signals "
                    f"of {plan.events[event]}, which can come before {a} finishes"
                )
        for event in usable.intersection(interpreter.signals(first)):
            every = f"all {totals[event]:,} signals of " if totals[event] > 1 else ""
            advice.append(f"have {b} wait for {every}{plan.events[event]}, which {a} signals")
    advice.append(f"have {plan.ids[other]} wait for a new event that {plan.ids[held]} signals")
    return advice[0] + (", or order them the other way round" if either_way else "")
