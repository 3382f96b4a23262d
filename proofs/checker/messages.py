"""`messages`: the queues of a channel post the same tags in the same order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from schedproof.proofs.checker.causes import family
from schedproof.proofs.checker.orderings import Orderings
from schedproof.proofs.problem import Fault, Mismatch, Outsider
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ragged


def mismatches(plan: Plan, run: Sequence[int] | None = None) -> list[Fault]:
    """Tasks post in the order of their queues, or in that of a whole `run`."""
    slot = np.empty(len(plan), np.int64)
    slot[plan.slots.values] = np.arange(len(plan))
    turn = slot if run is None else np.argsort(run)
    order = np.argsort(turn[plan.posts.task], kind="stable")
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
        faults += _odd_queues(channel, {queue: tuple(tags) for queue, tags in lists.items()}, run)

    names = list(plan.channels)
    by_cause = defaultdict(list)
    for fault in faults:
        by_cause[type(fault), family(names[fault.channel])].append(fault)
    return [replace(same[0], count=len(same)) for same in by_cause.values()]


def open_posts(plan: Plan) -> Orderings:
    """Orderings that hold just if each queue with a window posts its tags in the queue's order.

    Their `buffer` is the channel. A channel of one queue has nothing to compare, and gives none.
    """
    slot = np.argsort(plan.slots.values)[plan.posts.task]
    queue = plan.slots.owners()[slot]
    shared = np.array([len(members) > 1 for members in plan.channels.values()], np.bool_)
    rows = np.flatnonzero(np.isin(queue, np.flatnonzero(plan.depths)) & shared[plan.posts.channel])
    rows = rows[np.lexsort((slot[rows], plan.posts.channel[rows]))]
    task, channel, tag = (column[rows] for column in plan.posts)
    goes_on = (np.diff(channel, prepend=-1) == 0) & (np.diff(queue[rows], prepend=-1) == 0)
    starts = np.flatnonzero(~goes_on | (np.diff(tag, prepend=-1) != 0))
    then = np.flatnonzero(goes_on[starts])
    return Orderings(Ragged(np.r_[starts, len(rows)], task), then - 1, then, channel[starts[then]])


def _odd_queues(
    channel: int, posted: dict[int, tuple[int, ...]], run: Sequence[int] | None
) -> list[Mismatch]:
    """Compares each queue with the majority, so that the finding names the odd one out."""
    votes = Counter(posted.values())
    if len(votes) < 2:
        return []
    common = votes.most_common(1)[0][0]
    model = next(queue for queue, tags in posted.items() if tags == common)
    return [
        Mismatch(channel, (model, queue), _first_difference(common, tags), run=run)
        for queue, tags in posted.items()
        if tags != common
    ]


def _first_difference(ours: tuple[int, ...], theirs: tuple[int, ...]) -> int:
    return next(index for index, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
