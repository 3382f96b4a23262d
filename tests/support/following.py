"""Follows a hint as a user would: from its words alone, on a file's data, with no product code."""

import re
from copy import deepcopy

_EDITS = re.compile(r": ((?:move|add|remove|have|let|set|on every rank,) .*)")


def steps(finding):
    """The edits that a hint names, in words."""
    named = _EDITS.search(finding.hint)
    assert bool(named) == bool(finding.edits), finding.hint
    return [step.split() for step in named[1].split(", then ")] if named else []


def assert_mended(finding, before, after, name=str):
    """`name` gives the name that a task of `after` had before."""
    others = {(f.code, frozenset(f.tasks)): f.count for f in before.findings if f is not finding}
    for left in after.findings:
        assert left.count <= others.get((left.code, frozenset(map(name, left.tasks))), 0), left
    unknown = [{c.claim for c in r.claims if c.verdict == "unknown"} for r in (before, after)]
    assert unknown[1] <= unknown[0] - {finding.claim}
    assert len(before.findings) > 1 or after.verdict == "proved"


def _put(row, item, side, anchor):
    row.insert(anchor + (side == "after"), item)


def in_plan(data, finding):
    data = deepcopy(data)
    tasks = {str(task["id"]): task for task in data["tasks"]}
    for number, words in enumerate(steps(finding)):
        match words:
            case ["move", task, "to", "just", side, anchor]:
                (row,) = (row for row in data["queues"].values() if task in row)
                row.remove(task)
                _put(row, task, side, row.index(anchor))
            case ["have", task, "wait", "until", event, "reaches", count]:
                tasks[task].setdefault("waits", {})[event] = int(count)
            case ["have", task, "wait", "for", "a", "new", "event", "that", giver, "signals"]:
                tasks[task].setdefault("waits", {})[f"new{number}"] = 1
                tasks[giver]["signals"] = [*tasks[giver].get("signals", ()), f"new{number}"]
            case ["remove", "the", "wait", "of", task, "for", event]:
                del tasks[task]["waits"][event]
            case ["remove", needed, "from", "the", "`needs`", "of", task]:
                tasks[task]["needs"] = [x for x in tasks[task]["needs"] if x != needed]
            case ["let", queue, "rescan", *_]:
                data["blocking"].remove(queue)
            case _:
                raise AssertionError(words)
    return data


def in_table(text, finding):
    rows = [line.split(",") for line in text.splitlines()]

    def find(name, nth=0):
        cell, _, number = name.partition("#")
        (row,) = (row for row in rows if cell in row)
        return row, [at for at, it in enumerate(row) if it == cell][
            int(number or 0) - bool(number) + nth
        ]

    for words in steps(finding):
        match words:
            case ["move", name, "to", "just", side, anchor]:
                (row, old), (_, new) = find(name), find(anchor)
                _put(row, row.pop(old), side, new - (old < new))
            case ["add", name, "just", side, anchor]:
                row, at = find(anchor)
                _put(row, name, side, at)
            case ["remove", *which, name]:
                row, at = find(name, -(which == ["the", "last"]))
                del row[at]
            case _:
                raise AssertionError(words)
    return "".join(",".join(row) + "\n" for row in rows)


def in_algorithm(algorithm, finding):
    """The edited algorithm, and the old name of each of its steps."""
    algorithm = deepcopy(algorithm)

    def named():
        return {
            f"gpu{g}.tb{b}.step{s}": (block["steps"], step)
            for g, blocks in enumerate(algorithm["gpus"])
            for b, block in enumerate(blocks)
            for s, step in enumerate(block["steps"])
        }

    def place(name):
        row, step = old[name]
        return next(at for at, it in enumerate(row) if it is step)

    def fields(words):
        return {key: int(value) for key, value in (word.split("=") for word in words)}

    old = named()
    for words in steps(finding):
        match words:
            case ["move", name, "to", "just", side, anchor]:
                row, step = old[name]
                del row[place(name)]
                _put(row, step, side, place(anchor))
            case ["set", *values, "on", name]:
                old[name][1].update(fields(values))
            case ["add", "a", "nop", "with", *values, "just", side, anchor]:
                nop = {"type": "nop", "hasdep": 0, **fields(values)}
                _put(old[anchor][0], nop, side, place(anchor))
            case _:
                raise AssertionError(words)
    was = {id(step): name for name, (_, step) in old.items()}
    return algorithm, {name: was.get(id(step)) for name, (_, step) in named().items()}
