"""Plans as the plain dicts that the oracle reads, and random ones with no structure at all."""

import msgspec


def to_dict(plan):
    tasks = msgspec.to_builtins(list(plan.tasks()))
    windows = {"windows": plan.windows, "blocking": list(plan.blocking)} if plan.windows else {}
    return {"tasks": tasks, "queues": plan.queues, "channels": dict(plan.channels), **windows}


def windowed(rng, plan):
    """The plan with windows on most queues, some of which block, and perhaps shuffled."""
    queues = {name: list(row) for name, row in plan["queues"].items()}
    windows = {name: rng.choice([2, 2, 3, 8]) for name in _some(rng, queues, 0.75)}
    for name in _some(rng, windows, 0.4):
        rng.shuffle(queues[name])
    return {**plan, "queues": queues, "windows": windows, "blocking": _some(rng, windows, 0.5)}


def waiting_plan(rng):
    """Few queues, in which most tasks wait for an earlier task, so that windows matter."""
    names = [f"q{index}" for index in range(rng.randint(1, 3))]
    tasks, queues, given = [], {name: [] for name in names}, []
    touch, need, post = (rng.choice([0, 0.3]) for _ in range(3))
    for id in range(rng.randint(3, 7)):
        events = rng.choices(given, k=rng.choice([0, 1, 1, 1, 2])) if given else []
        task = {
            "id": id,
            "waits": {event: rng.choice([1, given.count(event)]) for event in events},
            "signals": [rng.choice([f"e{id}", f"e{id}", "e"])],
            "writes": _some(rng, "x", touch),
            "reads": _some(rng, "x", touch),
            "needs": _some(rng, range(id), need / 2),
            "posts": {c: rng.choice("mn") for c in _some(rng, "c", 2 * post)},
        }
        given += task["signals"]
        tasks.append(task)
        queues[rng.choice(names)].append(id)
    posting = [name for name, row in queues.items() if any(tasks[id]["posts"] for id in row)]
    return {"tasks": tasks, "queues": queues, "channels": {"c": posting}}


def random_plan(rng):
    """Each plan has densities of its own, so that one kind of fault does not hide all others."""
    ids = list(range(rng.randint(1, 8)))
    names = [f"q{index}" for index in range(rng.randint(1, 4))]
    channels = {c: _some(rng, names, 0.7) for c in _some(rng, "cd", 0.3)}
    touch, need, post = (rng.choice([0, 0.1, 0.3]) for _ in range(3))
    tasks = []
    for id in ids:
        task = {"id": id, "signals": rng.choices("efg", k=rng.choice([0, 1, 1, 2, 3]))}
        for mode in ("reads", "writes", "accumulates"):
            task[mode] = [_region(rng, buffer) for buffer in _some(rng, "xxy", touch)]
        task["needs"] = _some(rng, ids, need / 4)
        task["posts"] = {
            channel: rng.choice([1, 1, "1", 2]) for channel in _some(rng, channels, post)
        }
        tasks.append(task)
    return rescheduled(rng, {"tasks": tasks, "queues": dict.fromkeys(names), "channels": channels})


def rescheduled(rng, plan):
    """The same tasks with other waits, in other queues, and declared in another order."""
    tasks = [dict(task) for task in plan["tasks"]]
    if rng.random() < 0.5:
        rng.shuffle(tasks)
    queues = {name: [] for name in plan["queues"]}
    wait = rng.choice([0.1, 0.4, 0.8])
    given = []
    for task in tasks:
        queues[rng.choice(list(queues))].append(task["id"])
        task["waits"] = {
            event: max(0, given.count(event) + rng.choice([-2, -1, -1, *[0] * 12, 1]))
            for event in _some(rng, "efg", wait)
        }
        given += task["signals"]
    rng.shuffle(tasks)
    return {**plan, "tasks": tasks, "queues": queues}


def perturbed(rng, plan):
    """The plan with a change to what a baseline is compared on, or to what may differ from it."""
    tasks = [dict(task) for task in plan["tasks"]]
    queues = {name: list(row) for name, row in plan["queues"].items()}
    channels = dict(plan["channels"])
    task, row = rng.choice(tasks), rng.choice(list(queues.values()))
    match rng.randrange(9):
        case 0:
            row.insert(rng.randint(0, len(row)), rng.choice([task["id"], "stray"]))
        case 1:
            del row[:1]
        case 2:
            tasks.append({"id": "new", "signals": []})
            row.extend(_some(rng, ["new"], 0.8))
        case 3:
            task[rng.choice(["op", "stage", "where"])] = "other"
        case 4:
            mode = rng.choice(["reads", "writes", "accumulates"])
            regions = task.get(mode, [])
            task[mode] = [*reversed(regions), rng.choice([*regions, _region(rng, "x")])]
        case 5:
            task["posts"] = {channel: rng.choice([1, 2]) for channel in _some(rng, channels, 0.5)}
        case 6:
            task["needs"] = _some(rng, [other["id"] for other in tasks], 0.2)
        case 7:
            channels = {channel: _some(rng, queues, 0.6) for channel in channels}
        case 8:
            old = rng.choice(list(queues))
            queues[f"{old}'"] = queues.pop(old)
            channels = {c: [f"{q}'" if q == old else q for q in qs] for c, qs in channels.items()}
    return {"tasks": tasks, "queues": queues, "channels": channels}


def layered_plan(rng, size):
    """A proved plan of any size. Each layer waits for the one before, and reuses old buffers.

    A layer may signal on the previous layer's event, so that many counts lie
    below the number of signals and still order the tasks.
    """
    names = [f"q{index}" for index in range(rng.randint(2, 8))]
    tasks, queues = [], {name: [] for name in names}
    layer, event, count = 0, "start", 0
    while len(tasks) < size:
        waits = {event: count} if count else {}
        if rng.random() < 0.6:
            event, count = f"e{layer}", 0
        earlier = len(tasks)
        for part in range(min(rng.randint(1, 8), size - earlier)):
            start = rng.randrange(8)
            mode = "accumulates" if layer % 5 == 4 else "writes"
            task = {
                "id": len(tasks),
                "waits": dict(waits),
                "signals": [event] * rng.choice([1, 1, 2]),
                "reads": [[f"b{(layer - 1) % 3}", start, start + rng.randint(1, 3)]],
                mode: [[f"b{layer % 3}", part, part + (3 if mode == "accumulates" else 1)]],
                "needs": _some(rng, range(earlier), 0.01),
            }
            count += len(task["signals"])
            queues[rng.choice(names)].append(task["id"])
            tasks.append(task)
        layer += 1
    return {"tasks": tasks, "queues": queues}


def _some(rng, items, chance):
    return [item for item in items if rng.random() < chance]


def _region(rng, buffer):
    bounds = rng.choices([0, 1, 2, 3, 4, 2**63 - 2, 2**63 - 1], k=2)
    return buffer if rng.random() < 0.2 else [buffer, *sorted(bounds)]
