"""A plan in plain queues that has every run of a plan with ready windows, and some more."""

import numpy as np

from schedproof.specs.numbers.jit import sized
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Mask, Names, Ragged, Signals, Waits, offsets

#: A queue becomes these lanes, and after them one for each place in its window.
_IN_ORDER, _RETIRING, _PLACES = range(3)


def loosened(plan: Plan, *, stalled: bool = False) -> Plan:
    """The tasks keep their indices, and only their waits and signals are kept.

    With `stalled`, only a prompt task goes ahead of its turn in a blocking queue.
    """
    if not plan.windows:
        return plan
    size, queues, events = len(plan), len(plan.queue_names), len(plan.events)
    starts, task = plan.slots
    queue = plan.slots.owners()
    place = np.arange(size) - starts[queue]
    depth = np.array(plan.depths, np.int64)[queue]
    prompt = (depth > 0) & _prompt(plan)
    passable = (depth > 0) & ~prompt
    lane = np.where(passable, _PLACES + place % np.maximum(depth, 1), _IN_ORDER)

    # Each queue gets an event that counts its finished prompt tasks, which are never passed over.
    prompts = offsets(prompt.astype(np.int64))
    ahead = prompts[:-1] - prompts[starts[queue]]
    follows = passable & (ahead > 0)

    # It also gets one that counts the slots before its oldest unfinished one. A lane of new tasks
    # signals that: each waits for one slot, and so retires it.
    if stalled:
        blocking = set(plan.blocking)
        blocks = np.array([name in blocking for name in plan.queue_names])
        depth = np.where(passable & blocks[queue], 1, depth)
    retired = place - depth + 1
    late = (depth > 0) & (retired > 0)
    awaited = np.zeros(queues, np.int64)
    np.maximum.at(awaited, queue[late], retired[late])
    retires = np.flatnonzero(place < awaited[queue])
    count = np.arange(len(retires))
    new, finished = size + count, events + 2 * queues + count

    waits = [
        plan.waits,
        Waits(task[late], events + queues + queue[late], retired[late]),
        Waits(task[follows], events + queue[follows], ahead[follows]),
        Waits(new, finished, np.ones_like(new)),
    ]
    signals = [
        plan.signals,
        Signals(task[retires], finished),
        Signals(task[prompt], events + queue[prompt]),
        Signals(new, events + queues + queue[retires]),
    ]
    first_lane = starts[:-1] + _PLACES * np.arange(queues)
    lanes = np.r_[first_lane[queue] + lane, first_lane[queue[retires]] + _RETIRING]
    slots = _grouped(lanes, np.r_[task, new])
    return Plan(
        ids=Names(size + len(new)),
        queue_names=Names(len(slots.sizes())),
        slots=slots,
        events=Names(events + 2 * queues + len(new)),
        waits=Waits(*map(np.concatenate, zip(*waits, strict=True))),
        signals=Signals(*map(np.concatenate, zip(*signals, strict=True))),
    )


def _prompt(plan: Plan) -> Mask:
    """By slot: whether the prompt tasks ahead of it in its queue give all that it waits for."""
    first_wait, first_signal = (
        offsets(np.bincount(table.task, minlength=len(plan)))
        for table in (plan.waits, plan.signals)
    )
    return sized(_self_sufficient, len(plan) + len(plan.waits.task) + len(plan.signals.task))(
        plan.slots,
        Ragged(first_wait, plan.waits.event),
        plan.waits.threshold,
        Ragged(first_signal, plan.signals.event),
        len(plan.events),
    )


def _self_sufficient(
    slots: Ragged, waits: Ragged, threshold: Ints, signals: Ragged, events: int
) -> Mask:
    prompt = np.ones(len(slots.values), np.bool_)
    # A counter holds the signals of one queue, its owner.
    counter, owner = np.zeros(events, np.int64), np.zeros(events, np.int64)
    for queue in range(len(slots.starts) - 1):
        for slot in range(slots.starts[queue], slots.starts[queue + 1]):
            task = slots.values[slot]
            for wait in range(waits.starts[task], waits.starts[task + 1]):
                event = waits.values[wait]
                if threshold[wait] > (counter[event] if owner[event] == queue else 0):
                    prompt[slot] = False
            if prompt[slot]:
                for event in signals.values[signals.starts[task] : signals.starts[task + 1]]:
                    counter[event] = counter[event] + 1 if owner[event] == queue else 1
                    owner[event] = queue
    return prompt


def _grouped(lanes: Ints, tasks: Ints) -> Ragged:
    used, row = np.unique(lanes, return_inverse=True)
    return Ragged.grouped(row, tasks, len(used))
