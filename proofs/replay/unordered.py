"""Evidence against `race-free` and `dependencies`: hold one task back, and see the other start."""

from functools import partial

import numpy as np

from schedproof.proofs.problem import Problem, Unordered
from schedproof.proofs.replay.common import confirm, ids, places, unconfirmed
from schedproof.proofs.replay.interpreter import Interpreter, RunState
from schedproof.proofs.replay.windows import followed, run_without
from schedproof.specs.evidence import Conflict, Demand, Overtaking, ShortWait, Turn
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Mode

_LEAD_UP = 2


def overtaking(problem: Problem, interpreter: Interpreter, fault: Unordered) -> Overtaking:
    plan, held, other = problem.plan, fault.held, fault.other
    if plan.windows:
        return _across_windows(problem, interpreter, fault)
    race = fault.demand is Demand.CONFLICT
    tasks = list(dict.fromkeys([held, other]))
    run = interpreter.run(held=tasks, until=tasks if race else [other])
    what = f"that {plan.ids[other]} can start before {plan.ids[held]} has finished"
    confirm(other in run.started and (held in run.started or not race), what)

    return _evidence(problem, interpreter, fault)(
        lead_up=tuple(_turn(interpreter, task) for task in _lead_up(run, other)),
        held_started=held in run.started and held != other,
    )


def _across_windows(problem: Problem, interpreter: Interpreter, fault: Unordered) -> Overtaking:
    """Follows the engine's runs. Two tasks of one worker race by running in either order."""
    plan, held, other = problem.plan, fault.held, fault.other
    race = fault.demand is Demand.CONFLICT
    run = run_without(plan, other) if fault.run is None and held == other else fault.run
    orders = [(held, other, run), (other, held, fault.reverse)]
    for first, then, before in orders if race else orders[:1]:
        if before is None or first in before:
            raise unconfirmed(f"that {plan.ids[then]} can start before {plan.ids[first]} has run")
        followed(plan, before, then=then)
    assert run is not None
    awaited = {event for event, _ in interpreter.waits(other)}
    givers = [task for task in run if awaited.intersection(interpreter.signals(task))]
    queue, position = interpreter.place(held)
    return _evidence(problem, interpreter, fault)(
        lead_up=tuple(_turn(interpreter, task) for task in givers[-_LEAD_UP:]),
        held_started=False,
        either_order=race,
        passed_over=not {other, *run}.isdisjoint(interpreter.queues[queue][position + 1 :]),
    )


def _evidence(problem: Problem, interpreter: Interpreter, fault: Unordered) -> partial[Overtaking]:
    """The part of the evidence that does not depend on the run that shows the fault."""
    plan, held, other = problem.plan, fault.held, fault.other
    tasks = list(dict.fromkeys([held, other]))
    return partial(
        Overtaking,
        tasks=ids(plan, tasks),
        where=places(plan, tasks),
        count=fault.count,
        demand=fault.demand,
        held=_turn(interpreter, held),
        other=_turn(interpreter, other),
        conflict=_demanded(problem, fault),
        waits=tuple((plan.events[event], count) for event, count in interpreter.waits(other)),
        short_wait=_short_wait(interpreter, fault),
    )


def _turn(interpreter: Interpreter, task: int) -> Turn:
    plan = interpreter.plan
    return Turn(plan.queue_names[interpreter.place(task)[0]], plan.ids[task])


def _short_wait(interpreter: Interpreter, fault: Unordered) -> ShortWait | None:
    plan, ways = interpreter.plan, [(fault.held, fault.other), (fault.other, fault.held)]
    for first, then in ways if fault.demand is Demand.CONFLICT else ways[:1]:
        for event, count in interpreter.waits(then):
            if first != then and event in interpreter.signals(first):
                supply = int(np.count_nonzero(plan.signals.event == event))
                if count < supply:
                    name = plan.events[event]
                    return ShortWait(task=plan.ids[then], event=name, needed=count, supply=supply)
    return None


def _demanded(problem: Problem, fault: Unordered) -> Conflict | None:
    """Confirms that the two tasks have to be ordered, and gives the conflict if that is why."""
    plan, baseline, serial = problem.plan, problem.baseline, problem.serial
    a, b = plan.ids[fault.held], plan.ids[fault.other]
    if fault.demand in (Demand.NEEDS, Demand.BASELINE_NEEDS):
        source = plan if fault.demand is Demand.NEEDS or baseline is None else baseline
        confirm(a in source.task(b).needs, f"that {b} needs {a}")
        return None
    if fault.demand is Demand.BASELINE_ORDER:
        assert baseline is not None
        held, other = baseline.ids.index(a), baseline.ids.index(b)
        if baseline.windows:
            kept = other not in run_without(baseline, held)
        else:
            kept = other not in Interpreter(baseline).run(held=[held], until=[other]).started
        confirm(kept, f"that {a} precedes {b} in the baseline")
    elif fault.demand is Demand.SERIAL_ORDER:
        assert serial is not None
        kept = bool(np.argmax(serial == fault.held) < np.argmax(serial == fault.other))
        confirm(kept, f"that {a} precedes {b} in the serial order")
    return _conflict(plan, fault.held, fault.other)


def _conflict(plan: Plan, held: int, other: int) -> Conflict:
    """The first range on which the two conflict."""
    ours, theirs = (
        np.stack([column[plan.accesses.task == task] for column in plan.accesses[1:]])
        for task in (held, other)
    )
    buffers, starts, stops, modes = theirs
    for buffer, start, stop, mode in ours.T.tolist():
        lows, highs = np.maximum(starts, start), np.minimum(stops, stop)
        rivals = (buffers == buffer) & (lows < highs) & ((modes != mode) | (mode == Mode.WRITE))
        if rivals.any():
            row = rivals.argmax()
            return Conflict(
                buffer=plan.buffers[buffer],
                start=int(lows[row]),
                stop=int(highs[row]),
                held=Mode(mode),
                other=Mode(modes[row]),
            )
    raise unconfirmed(f"a conflict between {plan.ids[held]} and {plan.ids[other]}")


def _lead_up(run: RunState, task: int) -> list[int]:
    """The run's last steps on the way to `task`, leaving out those that do not lead there."""
    chain: list[int] = []
    while len(chain) < _LEAD_UP and (task := run.started[task]) >= 0:
        chain.insert(0, task)
    return chain
