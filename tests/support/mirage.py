"""Mirage's task graphs as plain dicts, and every run of its runtime's loops on a small one.

The interpreter is model-made from `persistent_kernel.cuh`, and shares no code with the lowering. It
keeps the schedulers' turns, the counters and the iteration numbers as the runtime does.
"""

import gzip
import json
import zlib
from collections import Counter
from itertools import combinations, product

from tests.support.shared import ROOT

DATA = ROOT / "tests" / "data" / "mirage"
NONE = 0x7FFFFFFFFFFFFFFE
IDENTITY, SPLIT_K, INIT, ATTENTION = 121, 251, 262, 116
_BYTES = {936: 1, 941: 2, 950: 4, 965: 8}


def saved(name):
    """A graph from Mirage's own generator, given a model-made description of Qwen3's layers."""
    return json.loads(gzip.decompress((DATA / f"qwen3_{name}.json.gz").read_bytes()))


def view(name, offset=0, dims=(4,), strides=(1,), data_type=941):
    shape = {"dims": list(dims), "strides": list(strides)}
    return {"base_ptr": name, "offset": offset, "data_type": data_type, **shape}


def task(inputs, outputs, waits=NONE, triggers=-1, type=IDENTITY, **more):
    """A tensor may be given by its name. By default the task triggers the end."""
    sides = [[view(t) if isinstance(t, str) else t for t in side] for side in (inputs, outputs)]
    shapes = [(t["dims"], t["strides"]) for side in sides for t in side]
    return {
        "task_type": type,
        "variant_id": zlib.crc32(repr(shapes).encode()) >> 1,
        "inputs": sides[0] or None,
        "outputs": sides[1] or None,
        "dependent_event": waits,
        "trigger_event": triggers,
        **more,
    }


def graph(*tasks):
    """The tasks stand from position 2 on, and each threshold counts all its event's triggers."""
    named = [t[key] for t in tasks for key in ("dependent_event", "trigger_event")]
    end = max([1, *(event & 0xFFFF for event in named if event not in (NONE, -1))]) + 1
    tasks = [t | {"trigger_event": end} if t["trigger_event"] == -1 else t for t in tasks]
    tasks = [task([], [], triggers=NONE, type=0), task([], [], triggers=1, type=10), *tasks]
    supply = Counter(t["trigger_event"] for t in tasks)
    events = [
        {"event_type": type, "num_triggers": supply[at], "first_task_id": 0, "last_task_id": 0}
        for at, type in enumerate([911, 903, *[900] * (end - 2), 910])
    ]
    events[1] |= {"first_task_id": 2, "last_task_id": len(tasks)}
    return {"all_events": events, "all_tasks": tasks, "first_tasks": [2]}


def chain():
    return graph(task(["x"], ["y"], triggers=2), task(["y"], ["z"], waits=2))


def random_view(rng, name):
    axes = rng.randint(1, 3)
    dims = [rng.choice([0, *[1, 2, 2, 3, 4] * 5]) for _ in range(axes)]
    strides = [rng.choice([0, 1, 1, 2, 3, 8, 8, 8, 16, 24]) for _ in range(axes)]
    return view(name, rng.randrange(48), dims, strides, rng.choice([941, 941, 941, *_BYTES]))


def _tile(rng, name, dims, pitch):
    """Columns of every row, as Mirage's kernels expect them."""
    return view(name, 2 * rng.randint(0, pitch - dims[1]), dims, [pitch, 1])


def random_graph(rng):
    """Layers with an event between them, some of which is then spoiled."""
    levels = sorted(rng.randrange(3) for _ in range(rng.randint(3, 4)))
    levels = [sorted(set(levels)).index(level) for level in levels]
    tasks = []
    for level in levels:
        type = rng.choice([IDENTITY, IDENTITY, SPLIT_K, INIT])
        shape = [rng.randint(1, 3), rng.randint(1, 3)], rng.choice([6, 8])
        if type == IDENTITY:  # it goes through every row of the batch
            shape = [3, shape[0][1]], 8
        inputs = [_tile(rng, rng.choice("abc"), *shape) for _ in range(1 + (type != IDENTITY))]
        waits = level + 1 if level and rng.random() < 0.9 else NONE
        triggers = level + 2 if level < levels[-1] and rng.random() < 0.9 else -1
        tasks.append(task(inputs, [_tile(rng, rng.choice("ab"), *shape)], waits, triggers, type))
    if rng.random() < 0.25:
        rng.shuffle(tasks)
    made = graph(*tasks)
    if rng.random() < 0.5:
        event = rng.choice(made["all_events"][1:] + made["all_events"][2:-1] * 3)
        event["num_triggers"] = max(0, event["num_triggers"] + rng.choice([-1, -1, -1, 1]))
    return made


def bytes_of(tensor):
    size = _BYTES[tensor["data_type"]]
    return {
        tensor["offset"] + size * sum(map(int.__mul__, index, tensor["strides"])) + byte
        for index in product(*map(range, tensor["dims"]))
        for byte in range(size)
    }


def _touches(each):
    tensors = (each["inputs"] or []) + (each["outputs"] or [])
    verbs = {IDENTITY: "rw", SPLIT_K: "rr+", INIT: "w"}.get(each["task_type"], "")
    return [(t["base_ptr"], bytes_of(t), verb) for t, verb in zip(tensors, verbs, strict=False)]


def _clash(one, other):
    pairs = product(_touches(one), _touches(other))
    return any(a == b and x & y and (u != v or u == "w") for (a, x, u), (b, y, v) in pairs)


def faults_of(made, workers, schedulers, iterations=4):
    """What goes wrong in some run: "hang", "race", or "overlap" of a task with the next batch."""
    tasks, events = made["all_tasks"], made["all_events"]
    clashes = {
        (a, b) for a, b in product(range(len(tasks)), repeat=2) if _clash(tasks[a], tasks[b])
    }
    share, rest = divmod(workers, schedulers)
    edges = [share * s + min(s, rest) for s in range(schedulers + 1)]

    def put(items, at, value):
        return (*items[:at], value, *items[at + 1 :])

    def work(state, w):
        queues, running, counters, inboxes, turns, numbers = state
        iteration, position = queues[w][0]
        if not running[w]:
            event = tasks[position]["dependent_event"]
            if event == NONE or counters[event] >= events[event]["num_triggers"] * iteration:
                yield queues, put(running, w, True), *state[2:]
            return
        event = tasks[position]["trigger_event"]
        counters = put(counters, event, counters[event] + 1)
        if counters[event] == events[event]["num_triggers"] * iteration:
            if events[event]["event_type"] == 903:
                inboxes = tuple((*inbox, event) for inbox in inboxes)
            elif events[event]["event_type"] == 910:
                s = w // -(-workers // schedulers)
                inboxes = put(inboxes, s, (*inboxes[s], event))
        left = put(queues, w, queues[w][1:])
        yield left, put(running, w, False), counters, inboxes, turns, numbers

    def schedule(state, s):
        queues, running, counters, inboxes, turns, numbers = state
        event, turn, number = events[inboxes[s][0]], turns[s], numbers[s]
        if event["event_type"] == 910:
            if any(queues) or sum(map(len, inboxes)) > 1:
                found.add("overlap")
                return
            if number == iterations:
                return
            dealt = [(number + 1, 1)]
        else:
            number += 1
            rounds = range(event["first_task_id"], event["last_task_id"], workers)
            own = [first + j for first in rounds for j in range(edges[s], edges[s + 1])]
            dealt = [(number, position) for position in own if position < event["last_task_id"]]
        for entry in dealt:
            queues = put(queues, turn, (*queues[turn], entry))
            turn = turn + 1 if turn + 1 < edges[s + 1] else edges[s]
        inboxes = put(inboxes, s, inboxes[s][1:])
        yield queues, running, counters, inboxes, put(turns, s, turn), put(numbers, s, number)

    inboxes = put(((),) * schedulers, 0, (len(events) - 1,))
    idle = ((),) * workers, (False,) * workers, (0,) * len(events)
    start = *idle, inboxes, tuple(edges[:-1]), (0,) * schedulers
    found, seen, frontier = set(), {start}, [start]
    while frontier:
        state = frontier.pop()
        queues, running, _, inboxes, _, _ = state
        busy = [queue[0][1] for queue, runs in zip(queues, running, strict=True) if runs]
        if clashes.intersection(combinations(busy, 2)):
            found.add("race")
        steps = [after for w in range(workers) if queues[w] for after in work(state, w)]
        steps += [after for s in range(schedulers) if inboxes[s] for after in schedule(state, s)]
        if not steps and not any(inboxes):
            found.add("hang")
        frontier += set(steps) - seen
        seen.update(steps)
    return found
