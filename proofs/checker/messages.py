"""`messages`: the queues of a channel post the same tags in the same order."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from schedproof.proofs.checker.causes import family
from schedproof.proofs.problem import Fault, Mismatch, Outsider
from schedproof.specs.plan import Plan


def mismatches(plan: Plan) -> list[Fault]:
    slot = np.empty(len(plan), np.int64)
    slot[plan.slots.values] = np.arange(len(plan))
    order = np.argsort(slot[plan.posts.task], kind="stable")
    tasks, channels, tags = (column[order] for column in plan.posts)
    queues = plan.slots.owners()[slot[tasks]]
    index = {name: queue for queue, name in enumerate(plan.queue_names)}
    posted: list[dict[int, list[int]]] = [
        {index[name]: [] for name in members} for members in plan.channels.values()
    ]
    faults: list[Mismatch | Outsider] = []
    for task, queue, channel, tag in np.stack([tasks, queues, channels, tags], axis=1).tolist():
        if queue in posted[channel]:
            posted[channel][queue].append(tag)
        else:
            faults.append(Outsider(channel, task))
    for channel, lists in enumerate(posted):
        faults += _odd_queues(channel, {queue: tuple(tags) for queue, tags in lists.items()})

    names = list(plan.channels)
    by_cause = defaultdict(list)
    for fault in faults:
        by_cause[type(fault), family(names[fault.channel])].append(fault)
    return [replace(same[0], count=len(same)) for same in by_cause.values()]


def _odd_queues(channel: int, posted: dict[int, tuple[int, ...]]) -> list[Mismatch]:
    """Compares each queue with the majority, so that the finding names the odd one out."""
    votes = Counter(posted.values())
    if len(votes) < 2:
        return []
    common = votes.most_common(1)[0][0]
    model = next(queue for queue, tags in posted.items() if tags == common)
    return [
        Mismatch(channel, (model, queue), _first_difference(common, tags))
        for queue, tags in posted.items()
        if tags != common
    ]


def _first_difference(ours: tuple[int, ...], theirs: tuple[int, ...]) -> int:
    return next(index for index, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
