"""Small plans that finish, each with the exhaustive search's table of which task precedes which."""

import random

import numpy as np

from tests.support.oracle import judge
from tests.support.plans import plan_of


def _case(seed):
    rng = random.Random(seed)
    names = [f"q{index}" for index in range(rng.randint(2, 4))]
    tasks, queues, given = [], {name: [] for name in names}, []
    events, short = "efghij"[: rng.randint(1, 6)], rng.choice([0, 0, 0.3])
    for id in range(rng.randint(2, 10)):
        waits = {e: given.count(e) - (rng.random() < short) for e in events if e in given}
        waits = {event: count for event, count in waits.items() if rng.random() < 0.5}
        # Once awaited, an event that is signalled again makes that wait a partial one.
        awaited = {event for task in tasks for event in task["waits"]} | set(waits)
        free = [event for event in events if event not in awaited or rng.random() < short]
        signals = rng.choices(free, k=rng.choice([0, 1, 1, 2, 3, 6])) if free else []
        tasks.append({"id": id, "waits": waits, "signals": signals})
        queues[rng.choice(names)].append(id)
        given += signals
    rng.shuffle(tasks)
    data = {"tasks": tasks, "queues": queues}
    plan, precedes = plan_of(data), judge(data).precedes
    return plan, np.array([[(a, b) in precedes for b in plan.ids] for a in plan.ids])


CASES = [_case(seed) for seed in range(120)]
