"""Sound plans of any size whose ranges nest or slide, so that most pairs of steps conflict.

Step i writes one range and then reads another. With `race`, the middle step's read does not wait
for its write.
"""

import numpy as np

from schedproof import Plan

#: For `step` of `steps`: the range that it writes, and the range that it reads.
RANGES = {
    "growing prefixes": lambda step, steps: ((step, step + 1), (0, step + 1)),
    "shrinking suffixes": lambda step, steps: ((step, step + 1), (step, steps)),
    "sliding windows": lambda step, steps: ((step, step + 1), (step // 2, step + 1)),
    "wide writes": lambda step, steps: ((step, steps), (step, step + 1)),
    "buckets": lambda step, steps: ((step, step + 1), (0, steps)),
}


def in_queues(steps, ranges="growing prefixes", *, readers=1, race=False, mode="writes"):
    """One queue writes, and `readers` queues take turns to read."""
    step = np.arange(steps)
    written, read = RANGES[ranges](step, steps)
    awaited = step + 1
    if race:
        awaited[steps // 2] -= 1
    queues = {"dma": step} | {f"cube{q}": steps + step[q::readers] for q in range(readers)}
    return Plan.from_arrays(
        2 * steps,
        queues,
        reads=(steps + step, 0, *read),
        signals=(np.r_[step, steps + step], np.r_[np.zeros_like(step), 1 + step]),
        waits=(
            np.r_[steps + step, step[1:]],
            np.r_[np.zeros_like(step), step[1:]],
            np.r_[awaited, np.ones_like(step[1:])],
        ),
        **{mode: (step, 0, *written)},
    )


def as_transfers(steps, ranges="growing prefixes", *, race=False):
    """Each write and each read has a queue of its own. A host launches it and waits for it."""
    step = np.arange(steps)
    written, read = RANGES[ranges](step, steps)
    transfer = np.arange(2 * steps)
    launch, wait = 2 * steps + 2 * transfer, 2 * steps + 2 * transfer + 1
    counts = np.ones(4 * steps, np.int64)
    if race:
        counts[2 * steps + steps // 2 * 2] = 0
    queues = {f"stream{task}": [task] for task in transfer.tolist()}
    return Plan.from_arrays(
        6 * steps,
        queues | {"host": np.arange(2 * steps, 6 * steps)},
        writes=(2 * step, 0, *written),
        reads=(2 * step + 1, 0, *read),
        signals=(np.r_[launch, transfer], np.r_[launch, transfer]),
        waits=(np.r_[transfer, wait], np.r_[launch, transfer], counts),
    )
