"""One random, local damage to a proved plan, pipeline table or MSCCL algorithm, made in place."""

from tests.support.msccl import all_pairs, exchange, ring
from tests.support.plan_dicts import layered_plan, to_dict
from tests.support.plans import plan_of


def _move(rng, row, reach):
    old = rng.randrange(len(row))
    row.insert(max(0, old + rng.randint(-reach, reach)), row.pop(old))


def sound_plan(rng):
    return to_dict(plan_of(layered_plan(rng, rng.randint(8, 24))))


def damage_plan(rng, data):
    waiters = [task for task in data["tasks"] if task.get("waits")]
    if not waiters or rng.random() < 0.5:
        _move(rng, rng.choice([row for row in data["queues"].values() if row]), 4)
        return
    waits = rng.choice(waiters)["waits"]
    event = rng.choice(list(waits))
    waits[event] += rng.choice([-waits[event], -1, 1, 2])
    if not waits[event]:
        del waits[event]


def damage_table(rng, rows):
    row = rng.choice(rows)
    at = rng.choice([at for at, cell in enumerate(row) if cell])
    match rng.choice(["move", "move", "move", "drop", "repeat"]):
        case "move":
            _move(rng, row, 6)
        case "drop" if sum(map(bool, row)) > 1:
            del row[at]
        case _:
            row.insert(rng.randint(0, len(row)), row[at])


def sound_algorithm(rng):
    gpus = rng.choice([2, 3])
    collective = rng.choice(["allreduce", "allgather", "reducescatter"])
    pairs = all_pairs("allreduce", gpus)
    return rng.choice([ring(collective, gpus + 1, inplace=0), pairs, pairs, exchange(2)])


def damage_algorithm(rng, algorithm):
    steps = rng.choice(rng.choice(algorithm["gpus"]))["steps"]
    waiters = [step for step in steps if step["depid"] >= 0]
    givers = [step for step in steps if step["hasdep"]]
    match rng.choice(["move", "depid", "deps", "hasdep"]):
        case "depid" if waiters:
            rng.choice(waiters).update(depid=-1, deps=-1)
        case "deps" if waiters:
            rng.choice(waiters)["deps"] += rng.choice([-1, 1, 2])
        case "hasdep" if givers:
            rng.choice(givers)["hasdep"] = 0
        case _:
            _move(rng, steps, 3)
