"""Times a `compute_only` table with none of our code, as the longest path through its actions."""

import re
from graphlib import TopologicalSorter
from itertools import accumulate


def makespan_and_peak(rows, costs, transfer):
    """When the last action ends, and the most activations on one rank. `costs` has each (F, I, W).

    Raises ValueError if the table deadlocks.
    """
    table = [[_parsed(cell) for cell in row if cell] for row in rows]
    rank_of = {stage: rank for rank, row in enumerate(table) for stage, _, _ in row}
    doing = {(s, part, m): (s, k, m) for row in table for s, k, m in row for part in _parts(k)}
    needs = {}
    for row in table:
        for index, (stage, kind, batch) in enumerate(row):
            inputs = {"F": [(stage - 1, "F")], "W": [(stage, "I")]}.get(
                kind, [(stage, "F"), (stage + 1, "I")]
            )
            found = [doing[s, part, batch] for s, part in inputs if s in rank_of]
            needs[stage, kind, batch] = found + row[max(index - 1, 0) : index]
    end = {}
    for action in TopologicalSorter(needs).static_order():
        stage, kind, _ = action
        arrivals = (end[n] + transfer * (rank_of[n[0]] != rank_of[stage]) for n in needs[action])
        length = sum(costs[stage]["FIW".index(part)] for part in _parts(kind))
        end[action] = max(arrivals, default=0) + length
    held = (accumulate({"F": 1, "I": 0}.get(kind, -1) for _, kind, _ in row) for row in table)
    return max(end.values()), max(map(max, held))


def _parsed(cell):
    stage, kind, batch = re.fullmatch(r"(\d+)([FIWB])(\d+)", str(cell)).groups()
    return int(stage), kind, int(batch)


def _parts(kind):
    return kind.replace("B", "IW")
