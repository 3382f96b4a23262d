"""Lowers the graphs of some ranks to one `Plan`.

A rank's nodes are one queue, and data edges are `needs`. A launch posts on its channel. Its
transfer is a task in a queue of its own, since transfers finish in any order. The transfer may
touch its rank's memory as soon as that rank has launched it. A wait ends once the earlier
transfers into its storage have run and every member has launched them. So a read before the wait,
or a write to an input in flight, is an ordinary race.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from schedproof.specs.fx.batches import unbatched
from schedproof.specs.fx.footprints import Access, Footprint, footprints
from schedproof.specs.fx.meetings import Meetings, meetings, numbered
from schedproof.specs.fx.records import TRANSFER, NodeRecord
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import (
    Accesses,
    Ints,
    Names,
    Needs,
    Posts,
    Ragged,
    Signals,
    Waits,
)
from schedproof.specs.ranks.groups import Groups

Ranks = Sequence[Sequence[NodeRecord]]


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    ranks: Sequence[Sequence[Footprint]]
    meetings: Meetings
    #: The `needs` that only the rule for a lone rank adds, as (needed, task).
    launch_order: frozenset[tuple[str, str]]
    #: The transfers that no wait ends, by task.
    left_in_flight: frozenset[str]


def lower(
    ranks: Ranks,
    against: Ranks | None = None,
    *,
    groups: Groups | None = None,
    guesses: bool = True,
) -> tuple[Lowered, Lowered | None]:
    """The subject and its baseline. They are lowered together because they share their tags."""

    def touches(nodes: Sequence[NodeRecord]) -> list[Footprint]:
        return footprints(unbatched(nodes), guesses=guesses, split=True)

    baseline = None
    if against is not None:
        old = [touches(nodes) for nodes in against]
        baseline = _Builder(old, numbered(meetings(old, groups)), baseline=True).lowered()
    new = [touches(nodes) for nodes in ranks]
    met = meetings(new, groups, baseline.meetings if baseline else None)
    return _Builder(new, met, baseline=False).lowered(), baseline


class _Codes(dict[str, int]):
    """Numbers names as they come."""

    def __missing__(self, name: str) -> int:
        code = self[name] = len(self)
        return code


class _Builder:
    """A baseline's `needs` bind the subject, so it also states what a reorder must keep."""

    def __init__(
        self, ranks: Sequence[Sequence[Footprint]], met: Meetings, *, baseline: bool
    ) -> None:
        self.ranks, self.met, self.baseline = ranks, met, baseline
        self.tasks, self.events, self.buffers, self.tags = _Codes(), _Codes(), _Codes(), _Codes()
        self.channels = {name: code for code, name in enumerate(met.channels)}
        self.nodes: dict[int, NodeRecord] = {}
        self.queues: dict[str, list[int]] = {f"rank {rank}": [] for rank in range(len(ranks))}
        self.rows: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        self.launch_order: set[tuple[str, str]] = set()
        self.in_flight: set[str] = set()
        for rank, nodes in enumerate(ranks):
            self._add_rank(rank, nodes)
        if baseline and len(ranks) == 1:
            self._keep_launch_order(ranks[0])

    def lowered(self) -> Lowered:
        ids, nodes = list(self.tasks), self.nodes

        def columns(table: str, width: int) -> Iterable[Ints]:
            flat = np.fromiter(chain.from_iterable(self.rows[table]), np.int64)
            return flat.reshape(-1, width).T

        def stage(task: int) -> str:
            if task not in nodes:
                return ""
            suffix = TRANSFER if ids[task].endswith(TRANSFER) else ""
            return nodes[task].operator + suffix

        def op(task: int) -> str:
            if ids[task].endswith(TRANSFER) or task not in nodes:
                return ""
            return nodes[task].computation()

        plan = Plan(
            ids=ids,
            queue_names=list(self.queues),
            slots=Ragged.of(list(self.queues.values())),
            events=list(self.events),
            buffers=list(self.buffers),
            tags=list(self.tags),
            channels={c: [f"rank {r}" for r in ranks] for c, ranks in self.met.channels.items()},
            waits=Waits(*columns("waits", 3)),
            signals=Signals(*columns("signals", 2)),
            accesses=Accesses(*columns("accesses", 5)),
            needs=Needs(*columns("needs", 2)),
            posts=Posts(*columns("posts", 3)),
            ops=Names(len(ids), op),
            stages=Names(len(ids), stage),
            wheres=Names(len(ids), lambda t: nodes[t].source_line() if t in nodes else ""),
        )
        return Lowered(
            plan, self.ranks, self.met, frozenset(self.launch_order), frozenset(self.in_flight)
        )

    def _add_rank(self, rank: int, nodes: Sequence[Footprint]) -> None:
        prefix = f"rank{rank}:" if len(self.ranks) > 1 else ""
        tasks, needs, queue = self.tasks, self.rows["needs"], self.queues[f"rank {rank}"]
        #: For each storage, the transfers into it so far, and the events and counts that end each.
        filling: dict[str, dict[str, list[tuple[int, int]]]] = defaultdict(dict)
        ended: dict[str, None] = {}
        returned = False
        for footprint in nodes:
            node = footprint.node
            task = tasks[prefix + node.name]
            self.nodes[task] = node
            # A node below `output`, like an input that is not in the graph, is in no queue.
            if not returned:
                queue.append(task)
            returned = returned or node.kind == "output"
            for name in node.inputs:
                needs.append((task, tasks[prefix + name]))
            self._add_accesses(task, prefix, footprint.accesses)
            if footprint.effects.launch is not None:
                ends = self._add_transfer(rank, prefix, footprint)
                for storage in footprint.storages:
                    filling[storage][prefix + node.name + TRANSFER] = ends
            elif footprint.effects.wait:
                for transfer, ends in filling[footprint.storages[0]].items():
                    self.rows["waits"] += [(task, *end) for end in ends]
                    self.in_flight.discard(transfer)
                    ended[transfer] = None
            elif node.kind == "output" and self.baseline:
                # The caller does not wait for what the graph used to wait for.
                needs += [(task, tasks[transfer]) for transfer in ended]

    def _add_transfer(self, rank: int, prefix: str, launch: Footprint) -> list[tuple[int, int]]:
        name = prefix + launch.node.name
        task, transfer = self.tasks[name], self.tasks[name + TRANSFER]
        self.nodes[transfer] = launch.node
        self.in_flight.add(name + TRANSFER)
        self.queues[f"{name}'s stream"] = [transfer]
        self._add_accesses(transfer, prefix, launch.transfer)
        channel, turn, tag, _ = self.met.seats[rank, launch.node.name]
        self.rows["posts"].append((task, self.channels[channel], self.tags[tag]))
        launched, done = self.events[f"{name} launched"], self.events[f"{name} done"]
        self.rows["signals"] += [(task, launched), (transfer, done)]
        self.rows["waits"].append((transfer, launched, 1))
        members = len(self.met.channels[channel])
        if members == 1:
            return [(done, 1)]
        joined = self.events[f"launch {turn + 1} on {channel}"]
        self.rows["signals"].append((task, joined))
        return [(done, 1), (joined, members)]

    def _add_accesses(self, task: int, prefix: str, accesses: Sequence[Access]) -> None:
        rows = self.rows["accesses"]
        for buffer, start, stop, mode in accesses:
            rows.append((task, self.buffers[prefix + buffer], start, stop, mode))

    def _keep_launch_order(self, nodes: Sequence[Footprint]) -> None:
        """The other ranks are unseen, so no launch or wait may pass above an earlier launch."""
        last = None
        for node, effects, *_ in nodes:
            if last and (effects.wait or effects.launch is not None) and last not in node.inputs:
                self.rows["needs"].append((self.tasks[node.name], self.tasks[last]))
                self.launch_order.add((last, node.name))
            if effects.launch is not None:
                last = node.name
