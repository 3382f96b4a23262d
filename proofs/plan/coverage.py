"""What each claim ranges over, in words."""

import numpy as np

from schedproof.proofs.problem import Problem
from schedproof.specs.plan.columns import Mode
from schedproof.specs.text.prose import counted, listed


def coverage(problem: Problem) -> dict[str, str]:
    plan, baseline = problem.plan, problem.baseline
    accesses, waits, posts = len(plan.accesses.task), len(plan.waits.task), len(plan.posts.task)
    writes = int(np.count_nonzero(plan.accesses.mode != Mode.READ))
    buffers = int(np.count_nonzero(np.bincount(plan.accesses.buffer)))
    events = int(np.count_nonzero(np.bincount(plan.waits.event)))

    tasks = f"{counted(len(plan), 'task')} in {counted(len(plan.queue_names), 'queue')}"
    if windows := plan.windows:
        tasks += f", {len(windows):,} with a ready window"
    races = f"{counted(accesses, 'access', 'accesses')} to {counted(buffers, 'buffer')}"
    demands = [counted(len(plan.needs.task), "need")] if len(plan.needs.task) else []
    if baseline and len(baseline.needs.task):
        demands.append(f"the baseline's {len(baseline.needs.task):,}")
    if baseline and writes:
        demands.append("the baseline's order of conflicting tasks")
    if problem.serial is not None and writes:
        demands.append("the serial order")
    no_order = "no task writes a buffer" if baseline else "there is no baseline"
    return {
        "permutation": tasks + (f", against the baseline's {len(baseline):,}" if baseline else ""),
        "deadlock-free": f"{counted(waits, 'wait')} on {counted(events, 'event')}"
        if waits
        else "no task waits",
        "race-free": (races if writes else f"{races}, but none writes")
        if accesses
        else "no task declares an access",
        "dependencies": listed(demands) or f"no task declares a need, and {no_order}",
        "messages": f"{counted(posts, 'post')} on {counted(len(plan.channels), 'channel')}"
        if posts
        else "no task posts a message",
    }
