"""A plan has no meetings inside bodies. A search over the device's states is the judge here."""

import random
from collections import Counter

import pytest

from schedproof import verify
from schedproof.specs.megakernel.config import NONE
from schedproof.specs.megakernel.workers import workers
from tests.support.undeclared import config_of, deal, task


def can_hang(config):
    """One cube core and its two vector cores. Tasks of types 156 and 157 end only together."""
    trio = workers(config, 2)
    types, waits, triggers = (
        config.tasks[name].tolist() for name in ("task_type", "dependent_event", "trigger_event")
    )

    def steps(done, inside):
        counts = Counter(triggers[row] for row in done)
        if None not in inside:
            yield done | set(inside), (None,) * 3
        for k, worker in enumerate(trio):
            slots = worker.tasks.tolist()
            head = next((n for n, row in enumerate(slots) if row not in done), len(slots))
            for row in slots[head : head + max(worker.depth, 1)] if inside[k] is None else ():
                ready = waits[row] == NONE or counts[waits[row]] >= config.thresholds[waits[row]]
                if ready and row not in done and types[row] in (156, 157):
                    yield done, (*inside[:k], row, *inside[k + 1 :])
                elif ready and row not in done:
                    yield done | {row}, inside

    seen, todo = set(), [(frozenset(), (None,) * 3)]
    while todo:
        state = todo.pop()
        following = set(steps(*state))
        if not following and len(state[0]) < config.task_num:
            return True
        todo += following - seen
        seen |= following
    return False


def meeting(head, wait, cube_trigger):
    return [
        task(156, wait, cube_trigger, task_index=head),
        *[task(157, wait, 50 + head, task_index=head)] * 2,
    ]


def two_meetings():
    return config_of([*meeting(0, NONE, 1), *meeting(1, 1, 100)])


IN_ORDER = [[0, 3], [1, 4], [2, 5]]


def hangs(config):
    return verify(config, engine="graph").claim("deadlock-free")


def test_meetings_that_an_event_keeps_in_turn_are_proved_in_any_order():
    assert hangs(deal(two_meetings(), [[0, 3], [4, 1], [2, 5]], depth=2)).verdict == "proved"


@pytest.mark.parametrize(
    ("queues", "options", "cause"),
    [
        ([[0, 3], [1, 2], [4, 5]], {"depth": 2}, "do not all have the same ones"),
        (IN_ORDER, {"depth": 1}, "not always in a window of cube0"),
        (IN_ORDER, {"depth": 2, "wait_mode": 0}, "with wait mode 1"),
    ],
)
def test_a_meeting_that_a_core_may_miss_is_unknown(queues, options, cause):
    claim = hangs(deal(two_meetings(), queues, **options))
    assert (claim.verdict, cause in claim.reason) == ("unknown", True)


def test_a_meeting_that_another_signal_can_open_early_is_unknown():
    config = config_of([*meeting(0, NONE, 1), *meeting(1, 1, 100), task(153, NONE, 1)])
    deal(config, [[0, 3, 6], [1, 4], [2, 5]], depth=3)
    assert hangs(config).verdict == "proved"
    config.thresholds[1] = 1
    assert "tasks 0 and 3 each meet two other cores" in hangs(config).reason


@pytest.mark.parametrize("plans", [50, pytest.param(1500, marks=pytest.mark.nightly)])
def test_no_verdict_differs_from_the_devices_states(plans):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(plans):
        tasks = [*meeting(0, rng.choice([NONE, 2]), 1), *meeting(1, 1, 100)]
        queues = [list(queue) for queue in IN_ORDER]
        for core in rng.choices(range(3), k=2):
            queues[core].append(len(tasks))
            wait, trigger = rng.choice([NONE, NONE, 2, 50]), rng.choice([1, 2, 100])
            tasks.append(task(151 if core else 153, wait, trigger))
        if rng.random() < 0.4:
            tasks[rng.randrange(6)] = {**tasks[rng.randrange(6)], "dependent_event": 50}
        for queue in queues:
            rng.shuffle(queue)
        config = deal(config_of(tasks), queues, depth=rng.choice([1, 2, 4, 4, 4]))
        outcomes[str(hangs(config).verdict), can_hang(config)] += 1
    decided = {("proved", False), ("refuted", True)}
    assert set(outcomes) == {*decided, ("unknown", False), ("unknown", True)}
