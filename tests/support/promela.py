"""A plan as a Promela model, and SPIN's verdicts on it. No analysis of the engines' is used.

Each queue is a process, each event a counter, and a task is two steps: start and finish. The plan
must queue each task exactly once. Channels and baselines are left out.
"""

import re
import subprocess
from itertools import combinations

from tests.support.plan_dicts import to_dict

#: The verifier's options for each claim: `-A` ignores assertions, and `-E` ignores deadlocks.
_OPTIONS = {"deadlock-free": "-A", "race-free": "-E", "dependencies": "-E"}


def promela(plan, claim):
    """The model, with the assertions of one claim."""
    assert not plan.windows, "the model has only queues in plain order"
    data = to_dict(plan)
    tasks = data["tasks"]
    number = {str(task["id"]): index for index, task in enumerate(tasks)}
    names = [name for task in tasks for key in ("waits", "signals") for name in task.get(key, ())]
    counter = {name: f"e{index}" for index, name in enumerate(dict.fromkeys(names))}
    checks = [[] for _ in tasks]
    if claim == "race-free":
        for a, b in combinations(range(len(tasks)), 2):
            if _conflict(tasks[a], tasks[b]):
                checks[a].append(f"assert(t{b} != RUNNING)")
                checks[b].append(f"assert(t{a} != RUNNING)")
    if claim == "dependencies":
        for task, row in zip(tasks, checks, strict=True):
            row += [f"assert(t{number[str(need)]} == DONE)" for need in task.get("needs", ())]
    lines = ["#define RUNNING 1", "#define DONE 2"]
    lines += [f"byte t{index};" for index in range(len(tasks))]
    lines += [f"int {name};" for name in counter.values()]
    for queue, row in enumerate(data["queues"].values()):
        lines += [f"active proctype q{queue}() {{"]
        for index in (number[str(id)] for id in row):
            task = tasks[index]
            waits = [f"{counter[e]} >= {count}" for e, count in task.get("waits", {}).items()]
            start = [f"({' && '.join(waits) or 'true'})", *checks[index], f"t{index} = RUNNING"]
            finish = [f"t{index} = DONE", *(f"{counter[e]}++" for e in task.get("signals", ()))]
            lines += [f"  d_step {{ {'; '.join(step)} }};" for step in (start, finish)]
        lines += ["}" if row else "  skip }"]
    return "\n".join(lines) + "\n"


def spin_verdicts(plan, folder, *, depth=10_000):
    """Each claim's verdict, or None where the search was incomplete."""
    verdicts = {}
    for claim in _OPTIONS:
        stuck = verdicts.get("deadlock-free", "proved") != "proved"
        verdicts[claim] = "unknown" if stuck else _search(plan, claim, folder, depth)
    return verdicts


def _search(plan, claim, folder, depth):
    # Past a dozen queues the search takes longer than optimising it, and needs a larger table.
    tuning, table = (["-O2"], "-w24") if len(plan.queue_names) > 12 else ([], "-w20")
    (folder / "plan.pml").write_text(promela(plan, claim))
    for command in (
        ["spin", "-a", "plan.pml"],
        ["gcc", "-w", *tuning, "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=1024", "-o", "pan", "pan.c"],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    command = [folder / "pan", _OPTIONS[claim], f"-m{depth}", table, "-n"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    fault = "invalid end state" if claim == "deadlock-free" else "assertion violated"
    if f"pan:1: {fault}" in output:
        return "refuted"
    cut_short = re.search("Search not completed|depth too small|out of memory|MEMLIM", output)
    return "proved" if "errors: 0" in output and not cut_short else None


def _conflict(a, b):
    return any(
        buffer == other and max(start, low) < min(stop, high)
        for mode, buffer, start, stop in _accesses(a)
        for other_mode, other, low, high in _accesses(b)
        if mode != other_mode or mode == "writes"
    )


def _accesses(task):
    for mode in ("reads", "writes", "accumulates"):
        for region in task.get(mode, ()):
            yield (mode, region, 0, 2**63 - 1) if isinstance(region, str) else (mode, *region)
