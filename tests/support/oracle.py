"""The five claims, decided by visiting every interleaving of start and finish steps.

It works on plain dicts in the plan-file format and shares no code with the engines. It is
exponential in the number of queues, so it suits plans of about a dozen tasks.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

CLAIMS = ("permutation", "deadlock-free", "race-free", "dependencies", "messages")
WHOLE = (0, 2**63 - 1)


@dataclass
class Judgement:
    verdicts: dict = field(default_factory=lambda: dict.fromkeys(CLAIMS, "unknown"))
    codes: set = field(default_factory=set)
    #: The tasks that some run never finishes.
    stuck: set = field(default_factory=set)
    #: (a, b) such that a finishes before b starts in every run.
    precedes: set = field(default_factory=set)
    #: Conflicting pairs of which neither precedes the other, each both ways round.
    races: set = field(default_factory=set)
    #: (a, b) such that a should precede b, and does not.
    broken: set = field(default_factory=set)

    @property
    def proved(self):
        return set(self.verdicts.values()) == {"proved"}

    def decide(self, claim, faults):
        """`faults` maps each finding code to the faults of that kind."""
        codes = {code for code, found in faults.items() if found}
        self.codes |= codes
        self.verdicts[claim] = "refuted" if codes else "proved"
        return not codes


def judge(plan, against=None, *, serial=None):
    """`serial` lists all ids in an order that conflicting tasks must keep."""
    result = Judgement()
    tasks, queues = _tasks(plan), _queues(plan)
    if not result.decide("permutation", _permutation_faults(plan, against)):
        return result
    if plan.get("windows"):
        result.stuck, unordered, orders = _explore_windows(plan)
    else:
        (result.stuck, unordered), orders = _explore(tasks, queues), [queues]
    mismatched = [channel for order in orders for channel in _mismatched_channels(plan, order)]
    result.decide("messages", {"mismatched-message": mismatched})
    if not result.decide("deadlock-free", {"deadlock": result.stuck}):
        return result
    result.precedes = {(a, b) for a in tasks for b in tasks} - unordered

    conflicts = {(a, b) for a, b in combinations(tasks, 2) if _conflict(tasks[a], tasks[b])}
    conflicts |= {(b, a) for a, b in conflicts}
    result.races = {(a, b) for a, b in conflicts if {(a, b), (b, a)} <= unordered}
    result.decide("race-free", {"race": result.races})

    required = _needs(plan)
    if serial is not None:
        required |= conflicts & set(combinations(map(str, serial), 2))
    baseline = None if against is None else judge(against)
    orderless = baseline is not None and baseline.verdicts["race-free"] != "proved"
    if baseline is not None and not orderless:
        required |= _needs(against) | (conflicts & baseline.precedes)
    result.broken = required - result.precedes
    if result.broken or not orderless:
        result.decide("dependencies", {"broken-dependency": result.broken})
    return result


def _explore(tasks, queues):
    """The tasks left over in some dead end, and each (a, b) where b may start with a unfinished.

    A state is the number of steps that each queue has taken. A task takes two.
    """
    rows = list(queues.values())
    start = (0,) * len(rows)
    seen, frontier = {start}, [start]
    stuck, unordered = set(), set()
    while frontier:
        state = frontier.pop()
        finished = [id for row, steps in zip(rows, state, strict=True) for id in row[: steps // 2]]
        unfinished = tasks.keys() - finished
        counters = Counter(str(e) for id in finished for e in tasks[id].get("signals", ()))
        moved = False
        for index, (row, steps) in enumerate(zip(rows, state, strict=True)):
            if steps == 2 * len(row):
                continue
            id = row[steps // 2]
            if steps % 2 == 0:
                waits = tasks[id].get("waits") or {}
                if any(counters[str(event)] < count for event, count in waits.items()):
                    continue
                unordered.update((other, id) for other in unfinished)
            moved = True
            following = (*state[:index], steps + 1, *state[index + 1 :])
            if following not in seen:
                seen.add(following)
                frontier.append(following)
        if not moved:
            stuck |= unfinished
    return stuck, unordered


def _explore_windows(plan):
    """`_explore`, and each order in which the queues run their tasks. Those that never run go last.

    Each worker is the device's loop, with a step for each look at one slot. Its state is the tasks
    that it has finished, in order, what it is doing, and the place in its queue of that.
    """
    tasks, queues = _tasks(plan), _queues(plan)

    def step(queue, done, doing, place, counters):
        row, depth = queues[queue], max(plan["windows"].get(queue, 0), 1)
        head = next((at for at, id in enumerate(row) if id not in done), None)
        if head is None:
            return done, doing, place
        if doing == "running":
            return (*done, row[place]), "scanning", 0
        place = max(place, head)
        if place >= min(head + depth, len(row)):
            return done, "blocked" if queue in plan.get("blocking", ()) else "scanning", head
        waits = tasks[row[place]].get("waits") or {}
        ready = all(counters[str(event)] >= count for event, count in waits.items())
        if doing == "blocked":
            return done, "scanning" if ready else "blocked", head
        if ready and row[place] not in done:
            return done, "running", place
        return done, "scanning", place + 1

    def next_start(queue, worker, counters):
        """The worker's states until it starts or finishes a task, or goes round in a circle."""
        states = [worker]
        while (after := step(queue, *states[-1], counters)) not in states:
            states.append(after)
            if "running" in (worker[1], after[1]):
                return states[1:], True
        return states[1:], False

    start = (((), "scanning", 0),) * len(queues)
    seen, frontier = {start}, [start]
    stuck, unordered, orders = set(), set(), set()
    while frontier:
        state = frontier.pop()
        finished = [id for done, _, _ in state for id in done]
        unfinished = tasks.keys() - finished
        counters = Counter(str(e) for id in finished for e in tasks[id].get("signals", ()))
        moved = False
        for index, (queue, worker) in enumerate(zip(queues, state, strict=True)):
            steps, progress = next_start(queue, worker, counters)
            moved |= progress
            if worker[1] == "running":
                unordered.update((other, queues[queue][worker[2]]) for other in unfinished)
            if not progress and plan["windows"].get(queue, 0) < 2:
                continue  # how far a worker has got in a scan of one slot changes nothing
            for after in steps:
                following = (*state[:index], after, *state[index + 1 :])
                if following not in seen:
                    seen.add(following)
                    frontier.append(following)
        if not moved:
            stuck |= unfinished
            orders.add(tuple(done for done, _, _ in state))
    return (
        stuck,
        unordered,
        [
            {
                q: [*done, *(id for id in queues[q] if id not in done)]
                for q, done in zip(queues, order, strict=True)
            }
            for order in orders
        ],
    )


def _permutation_faults(plan, against):
    tasks = _tasks(plan)
    before = tasks if against is None else _tasks(against)
    times = Counter(id for row in _queues(plan).values() for id in row)
    return {
        "lost-task": (tasks.keys() - times.keys()) | (before.keys() - tasks.keys()),
        "repeated-task": [id for id in tasks if times[id] > 1],
        "extra-task": (times.keys() - tasks.keys()) | (tasks.keys() - before.keys()),
        "changed-task": [
            id for id in tasks.keys() & before.keys() if _meaning(tasks[id]) != _meaning(before[id])
        ],
    }


def _mismatched_channels(plan, queues):
    tasks = _tasks(plan)
    mismatched = []
    for channel, members in plan.get("channels", {}).items():
        tags = {
            queue: tuple(_posts(tasks[id])[channel] for id in row if channel in _posts(tasks[id]))
            for queue, row in queues.items()
        }
        outsiders = [queue for queue in queues if tags[queue] and queue not in members]
        if outsiders or len({tags[queue] for queue in members}) > 1:
            mismatched.append(channel)
    return mismatched


def _conflict(a, b):
    return any(
        buffer == other_buffer
        and max(start, other_start) < min(stop, other_stop)
        and (mode != other_mode or mode == "writes")
        for mode, buffer, start, stop in _accesses(a)
        for other_mode, other_buffer, other_start, other_stop in _accesses(b)
    )


def _accesses(task):
    return {
        (mode, region, *WHOLE) if isinstance(region, str) else (mode, *region)
        for mode in ("reads", "writes", "accumulates")
        for region in task.get(mode, ())
    }


def _meaning(task):
    return task.get("op"), _accesses(task), _posts(task)


def _posts(task):
    return {channel: str(tag) for channel, tag in (task.get("posts") or {}).items()}


def _needs(plan):
    return {(str(a), b) for b, task in _tasks(plan).items() for a in task.get("needs", ())}


def _tasks(plan):
    return {str(task["id"]): task for task in plan["tasks"]}


def _queues(plan):
    return {queue: [str(id) for id in row] for queue, row in plan["queues"].items()}
