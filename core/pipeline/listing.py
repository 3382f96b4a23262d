"""List scheduling: whenever a rank is free, a rule picks one of the actions that are ready.

No one rule is good for all costs, so many are tried, and the best is then varied stage by stage.
"""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.core.pipeline.bound import lone_microbatch
from schedproof.core.pipeline.workload import FORWARD, INPUT, WEIGHT, ActionOrder, Workload
from schedproof.specs.numbers.jit import sized

_INPUT_FIRST, _FORWARD_FIRST, _ALTERNATE = range(3)


class ListRule(NamedTuple):
    #: For each stage, the most forwards that may wait for their I.
    caps: NDArray[np.int64]
    #: For each rank, whether F or I goes first when both are ready.
    preferences: NDArray[np.int64]
    #: For each rank, the share of a W that must fit in before the next action arrives.
    gaps: NDArray[np.float64]
    #: Whether a rank's later stages go first, among its forwards and among its input gradients.
    late_forward: bool
    late_input: bool


def list_schedule(work: Workload, rule: ListRule, effort: int) -> tuple[float, ActionOrder]:
    order = np.empty(work.size, dtype=np.int64)
    own = np.argsort(work.rank_of, kind="stable")
    ends = np.append(np.full(work.size, np.inf), 0.0)
    makespan = sized(_list, effort)(
        order,
        ends,
        rule,
        work.row_starts,
        own,
        work.rank_of,
        work.lengths,
        work.needs,
        work.limit,
        work.microbatches,
    )
    return float(makespan), order


def first_rules(work: Workload) -> Iterator[ListRule]:
    """In a steady pipeline, a stage has as many forwards in flight as begin during a round trip."""
    starts, ends = lone_microbatch(work)
    trips = ends[:, INPUT] - starts[:, FORWARD]
    lifetimes = ends[:, WEIGHT] - starts[:, FORWARD]
    period = max(
        np.bincount(work.rank_of, work.costs.sum(axis=1)).max(),
        np.bincount(work.rank_of, lifetimes).max() / work.limit,
    )
    flights = trips / (period or 1.0)
    sides = (True, False) if work.stages > work.ranks else (True,)
    for late_input, late_forward, gap, preference, (scale, extra) in product(
        sides[::-1],
        sides,
        (0.0, 1.0),
        (_ALTERNATE, _INPUT_FIRST, _FORWARD_FIRST),
        ((1, 1), (1.5, 1), (1, 0.5), (2, 2), (1.25, 1), (1, 2), (0.8, 1), (0, work.microbatches)),
    ):
        caps = np.clip(flights * scale + extra, 1, work.microbatches).astype(np.int64)
        preferences, gaps = np.full(work.ranks, preference), np.full(work.ranks, gap)
        yield ListRule(caps, preferences, gaps, late_forward, late_input)


def varied(rule: ListRule, random: Random) -> ListRule:
    """Changes one setting, for a run of neighbouring stages or ranks."""

    def below(count: int) -> int:
        # Of Random's methods, only this one is promised to stay the same in later Pythons.
        return int(random.random() * count)

    def run(count: int) -> slice:
        first = below(count)
        return slice(first, first + 1 + below(2) * below(count))

    caps, preferences, gaps = rule.caps.copy(), rule.preferences.copy(), rule.gaps.copy()
    match below(4):
        case 0:
            preferences[run(len(preferences))] = below(3)
        case 1:
            gaps[run(len(gaps))] = below(5) / 4
        case _:
            caps[run(len(caps))] += 2 * below(2) - 1
    return rule._replace(caps=np.maximum(caps, 1), preferences=preferences, gaps=gaps)


def _list(
    order: Any,
    ends: Any,
    rule: Any,
    row_starts: Any,
    own: Any,
    rank_of: Any,
    lengths: Any,
    links: Any,
    limit: int,
    microbatches: int,
) -> float:
    """Fills `order` and gives its makespan. `own` lists the stages, rank after rank.

    An F must leave a place free for each later stage of its rank that holds nothing. The oldest
    unfinished microbatch can then always go on, so every rule finishes.
    """
    caps, preferences, gaps, late_forward, late_input = rule
    needs, lags = links
    ranks, stages = len(row_starts) - 1, len(rank_of)
    cursors = [row_starts[rank] for rank in range(ranks)]
    clocks, wakes, held, latest = [0.0] * ranks, [0.0] * ranks, [0] * ranks, [INPUT] * ranks
    done = [0] * (3 * stages)

    left = len(order)
    while left:
        rank, now = 0, wakes[0]
        for other in range(1, ranks):
            if wakes[other] < now:
                rank, now = other, wakes[other]
        forward = backward = weight = -1
        soonest, reserved, is_full = np.inf, 0, False
        first, last = row_starts[rank], row_starts[rank + 1]
        for index in range(last // (3 * microbatches) - 1, first // (3 * microbatches) - 1, -1):
            stage = own[index]
            begun, turned, freed = done[3 * stage], done[3 * stage + 1], done[3 * stage + 2]
            if begun < microbatches and begun - turned < caps[stage]:
                action = 3 * stage * microbatches + begun
                arrival = ends[needs[2 * action]] + lags[2 * action]
                if held[rank] + reserved >= limit:
                    is_full = is_full or arrival < np.inf
                elif arrival > now:
                    soonest = min(soonest, arrival)
                elif forward < 0 or not late_forward:
                    forward = action
            if turned < begun:
                action = (3 * stage + INPUT) * microbatches + turned
                arrival = ends[needs[2 * action]] + lags[2 * action]
                if arrival > now:
                    soonest = min(soonest, arrival)
                elif backward < 0 or not late_input:
                    backward = action
            if freed < turned:
                action = (3 * stage + WEIGHT) * microbatches + freed
                if weight < 0 or ends[needs[2 * action]] < ends[needs[2 * weight]]:
                    weight = action
            reserved += begun == freed

        wants_forward = preferences[rank] == _FORWARD_FIRST or (
            preferences[rank] == _ALTERNATE and latest[rank] == INPUT
        )
        if forward >= 0 and (wants_forward or backward < 0):
            action = forward
        elif weight >= 0 and is_full and (wants_forward or backward < 0):
            action = weight
        elif backward >= 0:
            action = backward
        elif weight >= 0 and soonest - now >= gaps[rank] * lengths[weight]:
            action = weight
        else:
            wakes[rank] = soonest
            continue

        stream = action // microbatches
        stage, kind = stream // 3, stream % 3
        start = max(clocks[rank], ends[needs[2 * action]] + lags[2 * action])
        ends[action] = clocks[rank] = start + lengths[action]
        wakes[rank] = max(now, clocks[rank])
        order[cursors[rank]] = action
        cursors[rank] += 1
        done[stream] += 1
        held[rank] += 1 - kind
        left -= 1
        if kind != WEIGHT:
            latest[rank] = kind
            neighbour = rank_of[min(max(stage + 1 - 2 * kind, 0), stages - 1)]
            wakes[neighbour] = min(wakes[neighbour], max(clocks[neighbour], clocks[rank]))
    return max(clocks)
