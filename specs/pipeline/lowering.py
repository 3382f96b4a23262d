"""Lowers a pipeline schedule to a plan.

The tasks that ought to exist are declared, and the cells that do exist are queued, so a missing,
repeated or stray action fails `permutation`. A send or a receive only launches a transfer, which
runs in a second queue. Messages carry no label: on each communicator, a rank's nth send to a peer
meets the peer's nth receive from it. Each event is signalled once, and is named after the task that
it tells of.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import chain, count
from typing import NamedTuple, TypeVar

import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.io.collector import without_gc
from schedproof.specs.pipeline.actions import COMPUTE, SENDS, SHARDING, Action
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.transports import TRANSPORTS
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Needs, Posts, Ragged, Signals, Waits

_T = TypeVar("_T")
_Pair = tuple[int, int]
#: A sender, a receiver and a communicator.
_Channel = tuple[int, int, str]

TRANSFER = ".transfer"
#: In units of one forward. The other actions only launch work.
_COSTS = {"F": 1.0, "B": 2.0, "I": 1.0, "W": 1.0, "transfer": 0.05}


class Message(NamedTuple):
    """What a send or a receive is meant to carry."""

    sender: int
    receiver: int
    tag: str


class Lowering:
    """A task is its index in `plan.ids`. The stray action number k is the negative number ~k."""

    def __init__(self, layout: Layout, p2p: str) -> None:
        if not isinstance(p2p, str) or p2p not in TRANSPORTS:
            *others, last = map(repr, TRANSPORTS)
            raise InputError(f"p2p must be {', '.join(others)} or {last}, not {p2p!r}")
        self.layout, self.p2p = layout, p2p
        #: Each task's name, action, kind of work, and place in the file.
        self._ids: list[str] = []
        self._actions: list[Action] = []
        self._kinds: list[str] = []
        self._wheres: list[str | None] = []
        self._task_of: dict[Action, int] = {}
        #: An UNSHARD or a RESHARD may come again, so these go by the number of earlier ones too.
        self._sharding_tasks: dict[tuple[int, str, int], int] = {}
        self._strays: dict[Action, int] = {}
        self._queues: dict[str, list[int]] = defaultdict(list)
        #: Pairs of a task and one that it needs, and of a task and one whose event it waits for.
        self._needs: list[_Pair] = []
        self._waits: list[_Pair] = []
        #: Where the rows spell out their receives, the task that uses each one's load. Where they
        #: do not, the tasks on other ranks that each task waits for.
        self._user_of: dict[int, int] = {}
        self._remote_inputs: dict[int, list[int]] = {}
        #: The task that signals another's event, for the parts of a compound.
        self._signaller: dict[int, int] = {}
        #: The transfers of lost receives. They are no tasks, so nothing signals their events.
        #: As something to wait for, the kth is the number `len(self._ids) + k`.
        self._never: list[str] = []
        #: What each launch is meant to carry.
        self._message_of: dict[int, Message] = {}
        #: The channel and the transfer of each launch that stands in a row.
        self._channel_of: dict[int, _Channel] = {}
        self._transfer_of: dict[int, int] = {}
        with without_gc():
            self._computation()
            for producer, consumer in layout.hops():
                self._hop(producer, consumer)
            if not layout.inference:
                self._reductions()
            for rank in range(len(layout.rows)):
                self._queue_row(rank)
            for user, makers in self._remote_inputs.items():
                self._waits += [(user, maker) for maker in makers]
            self._transfers()
            self._await_transfers()
            self.plan = self._plan()

    @cached_property
    def actions(self) -> dict[str, Action]:
        """The action behind each name."""
        declared = dict(zip(self._ids, self._actions, strict=True))
        return declared | {str(action): action for action in self._strays}

    @cached_property
    def cells(self) -> dict[str, list[tuple[int, int]]]:
        """The rank and index of each cell that holds a name."""
        cells = defaultdict(list)
        queues = self.plan.queues
        for rank, row in enumerate(self.layout.rows):
            indices = (index for index, cell in enumerate(row) for _ in cell)
            for name, index in zip(queues[f"rank{rank}"], indices, strict=True):
                cells[name].append((rank, index))
        return cells

    @cached_property
    def messages(self) -> dict[str, Message]:
        return {self._ids[launch]: message for launch, message in self._message_of.items()}

    def _add_task(self, name: str, action: Action, kind: str) -> int:
        self._ids.append(name)
        self._actions.append(action)
        self._kinds.append(kind)
        self._wheres.append(None)
        return len(self._ids) - 1

    def _declare(self, action: Action) -> int:
        task = self._task_of[action] = self._add_task(str(action), action, action.kind)
        return task

    def _computation(self) -> None:
        for action, needed in self.layout.computation().items():
            task = self._declare(action)
            for earlier in needed:
                self._needs.append((task, self._task_of[earlier]))

    def _hop(self, producer: Action, consumer: Action) -> None:
        sender, receiver = self.layout.rank_of[producer.stage], self.layout.rank_of[consumer.stage]
        maker, user = self._task_of[producer], self._task_of[consumer]
        if sender == receiver:
            self._needs.append((user, maker))
        elif not self.layout.communicates:
            self._remote_inputs[user] = [maker]
        else:
            way, load = ("F", "activations") if producer.kind == "F" else ("B", "gradients")
            send = self._declare(Action(producer.stage, f"SEND_{way}", producer.microbatch))
            receive = self._declare(Action(consumer.stage, f"RECV_{way}", consumer.microbatch))
            self._needs.append((send, maker))
            self._user_of[receive] = user
            tag = f"stage {producer.stage}'s {load} of microbatch {producer.microbatch}"
            self._message_of[send] = self._message_of[receive] = Message(sender, receiver, tag)

    def _reductions(self) -> None:
        for stage in range(self.layout.stages):
            if (reduction := Action(stage, "REDUCE_GRAD")) in self.layout.present:
                self._declare(reduction)
        for action, task in self._task_of.items():
            if action.kind in ("B", "W"):
                reducer = self._task_of.get(Action(action.stage, "REDUCE_GRAD"))
                if reducer is not None:
                    self._needs.append((reducer, task))

    def _queue_row(self, rank: int) -> None:
        queue = self._queues[f"rank{rank}"]
        seen: Counter[tuple[int, str]] = Counter()
        for index, cell in enumerate(self.layout.rows[rank]):
            for action in cell:
                queue.append(task := self._task_in_row(action, seen))
                if task >= 0:
                    self._wheres[task] = self.layout.where(rank, index)
            if len(cell) > 1 and not self.layout.communicates:
                self._overlap([task for task in queue[-len(cell) :] if task >= 0])

    def _overlap(self, parts: list[int]) -> None:
        """torch puts a compound's receives before all of it, and its sends after all of it."""
        if len(parts) > 1:
            makers = (maker for part in parts for maker in self._remote_inputs.get(part, ()))
            self._remote_inputs[parts[0]] = list(dict.fromkeys(makers))
            self._signaller |= dict.fromkeys(parts, parts[-1])

    def _task_in_row(self, action: Action, seen: Counter[tuple[int, str]]) -> int:
        """Also ties the action to the UNSHARD that gathers its parameters, if the stage shards.

        `seen` counts each stage's UNSHARDs and RESHARDs so far.
        """
        stage, kind = action.stage, action.kind
        if kind in SHARDING:
            earlier = seen[stage, kind]
            seen[stage, kind] += 1
            task = self._sharding(stage, kind, earlier)
            if kind == "RESHARD":
                self._needs.append((task, self._sharding(stage, "UNSHARD", earlier)))
            elif earlier:
                self._needs.append((task, self._sharding(stage, "RESHARD", earlier - 1)))
            return task
        if action not in self._task_of:
            return ~self._strays.setdefault(action, len(self._strays))
        task = self._task_of[action]
        if kind in COMPUTE and stage in self.layout.sharded:
            self._needs.append((task, self._sharding(stage, "UNSHARD", seen[stage, "RESHARD"])))
        return task

    def _sharding(self, stage: int, kind: str, earlier: int) -> int:
        key = stage, kind, earlier
        if key not in self._sharding_tasks:
            action = Action(stage, kind)
            self._sharding_tasks[key] = self._add_task(action.numbered(earlier + 1), action, kind)
        return self._sharding_tasks[key]

    def _transfers(self) -> None:
        carry = TRANSPORTS[self.p2p].carry
        batches = dict(self._tasks(self.layout.loop.batches.items())) if self.layout.loop else {}

        @cache
        def route(kind: str, sender: int, receiver: int, batched: bool) -> tuple[_Channel, str]:
            sends = kind in SENDS
            rank, peer = (sender, receiver) if sends else (receiver, sender)
            communicator, queue = carry(
                rank, peer, sends=sends, forward=kind.endswith("F"), batched=batched
            )
            return (sender, receiver, communicator), queue

        #: The sends on each channel, in order.
        sends: dict[_Channel, list[int]] = defaultdict(list)
        #: Its receives, each with all that has to be done before its transfer can begin.
        receives: dict[_Channel, list[tuple[int, list[int]]]] = defaultdict(list)
        #: Each queue's latest launch or batch: its start, the transfers ahead of it, and its own.
        latest: dict[str, tuple[int | None, list[int], list[int]]] = {}
        for launch in dict.fromkeys(chain.from_iterable(self._queues.values())):
            if launch not in self._message_of:
                continue
            (sender, receiver, _), kind = self._message_of[launch], self._kinds[launch]
            channel, queue = route(kind, sender, receiver, launch in batches)
            transfer = self._add_task(
                self._ids[launch] + TRANSFER, self._actions[launch], "transfer"
            )
            self._wheres[transfer] = self._wheres[launch]
            self._channel_of[launch], self._transfer_of[launch] = channel, transfer
            start = batches.get(launch, launch)
            self._waits.append((transfer, start))
            last_start, ahead, parts = latest.get(queue, (None, [], []))
            if start == last_start:
                # The parts of a batch move side by side, so only the first has the queue itself.
                self._queues[f"{queue}#{len(parts) + 1}"].append(transfer)
                self._waits += [(transfer, earlier) for earlier in ahead]
                parts.append(transfer)
            else:
                ahead = parts
                self._queues[queue].append(transfer)
                self._waits += [(transfer, earlier) for earlier in ahead[1:]]
                latest[queue] = start, ahead, [transfer]
            if kind in SENDS:
                sends[channel].append(transfer)
            else:
                receives[channel].append((transfer, [start, *ahead]))
        for channel, transfers in sends.items():
            # If the lengths differ, then `permutation` or `messages` fails.
            for send, (receive, before) in zip(transfers, receives[channel], strict=False):
                self._waits.append((receive, send))
                self._waits += [(send, task) for task in before]

    def _await_transfers(self) -> None:
        """The runtime waits for a receive where it uses the load. A loop waits where it likes."""
        loop = self.layout.loop
        for receive, user in self._user_of.items():
            if receive in self._transfer_of:
                (self._needs if loop else self._waits).append((user, self._transfer_of[receive]))
            else:
                self._waits.append((user, len(self._ids) + len(self._never)))
                self._never.append(self._ids[receive] + TRANSFER)
        for waiter, launch in self._tasks(loop.waits if loop else ()):
            self._waits.append((waiter, self._transfer_of[launch]))

    def _tasks(self, pairs: Iterable[tuple[Action, Action]]) -> list[_Pair]:
        """Leaves out the pairs with a stray, for which `permutation` fails."""
        tasks = self._task_of
        return [(tasks[one], tasks[other]) for one, other in pairs if {one, other} <= tasks.keys()]

    def _plan(self) -> Plan:
        size, names = len(self._ids), self._ids + self._never
        slots = Ragged.of(list(self._queues.values()))
        slots = Ragged(slots.starts, np.where(slots.values < 0, size + ~slots.values, slots.values))
        waiters, awaited = _columns(self._waits)
        events, event = _numbered(awaited.tolist())
        signallers = np.array([self._signaller.get(task, task) for task in events], np.int64)
        signalled = np.flatnonzero(signallers < size)
        launches = [launch for launch in self._message_of if launch in self._channel_of]
        ways, way = _numbered(map(self._channel_of.__getitem__, launches))
        tags, tag = _numbered(self._message_of[launch].tag for launch in launches)
        return Plan(
            ids=self._ids,
            queue_names=list(self._queues),
            slots=slots,
            strays=list(map(str, self._strays)),
            events=[names[task] for task in events],
            tags=tags,
            channels={f"rank{a}->rank{b}{name}": [f"rank{a}", f"rank{b}"] for a, b, name in ways},
            waits=Waits(waiters, event, np.ones_like(event)),
            signals=Signals(signallers[signalled], signalled),
            needs=Needs(*_columns(self._needs)),
            posts=Posts(np.array(launches, np.int64), way, tag),
            stages=self._kinds,
            wheres=self._wheres if any(self._wheres) else None,
            costs=np.array([_COSTS.get(kind, 0.0) for kind in self._kinds]),
        )


def _columns(pairs: list[_Pair]) -> tuple[Ints, Ints]:
    """Each pair once, sorted by task and otherwise in the order given."""
    tasks, others = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2).T
    _, firsts = np.unique((tasks << 32) + others, return_index=True)
    rows = firsts[np.lexsort((firsts, tasks[firsts]))]
    return tasks[rows], others[rows]


def _numbered(items: Iterable[_T]) -> tuple[list[_T], Ints]:
    """The different items, and the index of each item among those."""
    index: dict[_T, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, items), np.int64)
    return list(index), codes
