"""Lowers a pipeline schedule to a plan.

The tasks that ought to exist are declared, and the cells that do exist are queued, so a missing,
repeated or stray action fails `permutation`. A send or a receive only launches a transfer, which
runs in a second queue. Messages carry no label: a rank's nth send to a peer meets the peer's nth
receive from it. Each event is signalled once, and is named after the task that it tells of.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.actions import COMPUTE, SENDS, Action
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import Task

#: What each transport does, from the strictest to the most forgiving.
TRANSPORTS = {
    "rank": "a rank's transfers run one at a time in launch order, and a send waits for its "
    "receive, as on NCCL set up with device_id",
    "pair": "a rank's transfers with each peer run one at a time in launch order, and a send "
    "waits for its receive, as on NCCL set up lazily",
    "buffered": "a send never waits for its receive, as on gloo",
}
TRANSFER = ".transfer"
#: In units of one forward. The other actions only launch work.
_COSTS = {"F": 1.0, "B": 2.0, "I": 1.0, "W": 1.0}
_TRANSFER_COST = 0.05


@dataclass
class _Draft:
    action: Action
    waits: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)


class Message(NamedTuple):
    """What a send or a receive is meant to carry."""

    sender: int
    receiver: int
    tag: str

    @property
    def channel(self) -> str:
        return f"rank{self.sender}->rank{self.receiver}"


class Lowering:
    def __init__(self, layout: Layout, p2p: str) -> None:
        if not isinstance(p2p, str) or p2p not in TRANSPORTS:
            raise InputError(f"p2p must be 'rank', 'pair' or 'buffered', not {p2p!r}")
        self.layout, self.p2p = layout, p2p
        #: The action behind each name, and the rank and index of each cell that holds it.
        self.actions: dict[str, Action] = {}
        self.cells: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.messages: dict[str, Message] = {}
        self._drafts: dict[str, _Draft] = {}
        self._queues: dict[str, list[str]] = {}
        #: The task that signals another's event, for the parts of a compound.
        self._signaller: dict[str, str] = {}
        for action, needed in layout.computation().items():
            self._declare(action).needs += map(str, needed)
        for producer, consumer in layout.hops():
            self._hop(producer, consumer)
        self._reductions()
        for rank in range(len(layout.rows)):
            self._queue_row(rank)
        self._transfers()
        self.plan = self._plan()

    def _declare(self, action: Action, name: str = "") -> _Draft:
        name = name or str(action)
        self.actions[name] = action
        return self._drafts.setdefault(name, _Draft(action))

    def _hop(self, producer: Action, consumer: Action) -> None:
        sender, receiver = (self.layout.rank_of[end.stage] for end in (producer, consumer))
        user = self._declare(consumer)
        if sender == receiver:
            user.needs.append(str(producer))
        elif not self.layout.communicates:
            user.waits.append(str(producer))
        else:
            way, load = ("F", "activations") if producer.kind == "F" else ("B", "gradients")
            send = producer._replace(kind=f"SEND_{way}")
            receive = consumer._replace(kind=f"RECV_{way}")
            self._declare(send).needs.append(str(producer))
            self._declare(receive)
            user.waits.append(f"{receive}{TRANSFER}")
            tag = f"stage {producer.stage}'s {load} of microbatch {producer.microbatch}"
            self.messages[str(send)] = self.messages[str(receive)] = Message(sender, receiver, tag)

    def _reductions(self) -> None:
        for name, action in list(self.actions.items()):
            reduction = Action(action.stage, "REDUCE_GRAD")
            if action.kind in ("B", "W") and reduction in self.layout.present:
                self._declare(reduction).needs.append(name)

    def _queue_row(self, rank: int) -> None:
        queue = self._queues[f"rank{rank}"] = []
        seen: Counter[Action] = Counter()
        for index, cell in enumerate(self.layout.rows[rank]):
            names = [self._name(action, seen) for action in cell]
            for name, action in zip(names, cell, strict=True):
                self.actions[name] = action
                self.cells[name].append((rank, index))
            queue += names
            parts = [name for name in names if name in self._drafts]
            if len(parts) > 1 and not self.layout.communicates:
                # torch puts a compound's receives before all of it, and its sends after all of it.
                waits = (event for name in parts for event in self._drafts[name].waits)
                self._drafts[parts[0]].waits = list(dict.fromkeys(waits))
                self._signaller |= dict.fromkeys(parts, parts[-1])

    def _name(self, action: Action, seen: Counter[Action]) -> str:
        """Also ties the action to the UNSHARD that gathers its parameters, if the stage shards."""
        unshard, reshard = Action(action.stage, "UNSHARD"), Action(action.stage, "RESHARD")
        if action == unshard:
            name = self._sharding(unshard, seen[unshard])
            if seen[unshard]:
                self._drafts[name].needs.append(self._sharding(reshard, seen[unshard] - 1))
        else:
            name = self._sharding(reshard, seen[reshard]) if action == reshard else str(action)
            shards = unshard in self.layout.present or reshard in self.layout.present
            if shards and action.kind in (*COMPUTE, "RESHARD") and name in self._drafts:
                self._drafts[name].needs.append(self._sharding(unshard, seen[reshard]))
        seen[action] += 1
        return name

    def _sharding(self, action: Action, earlier: int) -> str:
        name = f"{action}#{earlier + 1}" if earlier else str(action)
        self._declare(action, name)
        return name

    def _transfers(self) -> None:
        sends: dict[str, list[str]] = defaultdict(list)
        receives: dict[str, list[str]] = defaultdict(list)
        #: For each launch, the transfer that is queued just before its own, if any.
        ahead: dict[str, list[str]] = {}
        for launch, ((rank, _), *_) in self.cells.items():
            if message := self.messages.get(launch):
                action = self.actions[launch]
                (sends if action.kind in SENDS else receives)[message.channel].append(launch)
                queue = self._queues.setdefault(self._transfer_queue(rank, message), [])
                ahead[launch] = queue[-1:]
                queue.append(launch + TRANSFER)
                self._declare(action, launch + TRANSFER).waits.append(launch)
        for channel, launches in sends.items():
            # The lengths differ only if a launch is lost, and then `permutation` fails.
            for send, receive in zip(launches, receives[channel], strict=False):
                self._drafts[receive + TRANSFER].waits.append(send + TRANSFER)
                if self.p2p != "buffered":
                    self._drafts[send + TRANSFER].waits += [receive, *ahead[receive]]

    def _transfer_queue(self, rank: int, message: Message) -> str:
        outward = message.sender == rank
        peer = message.receiver if outward else message.sender
        if self.p2p == "buffered":
            return f"rank{rank}.{'to' if outward else 'from'}{peer}"
        return f"rank{rank}.p2p" if self.p2p == "rank" else f"rank{rank}.with{peer}"

    def _plan(self) -> Plan:
        signals = defaultdict(list)
        for event in dict.fromkeys(e for draft in self._drafts.values() for e in draft.waits):
            signals[self._signaller.get(event, event)].append(event)
        tasks = []
        for name, draft in self._drafts.items():
            message, moves = self.messages.get(name), name.endswith(TRANSFER)
            cells = self.cells.get(name.removesuffix(TRANSFER))
            tasks.append(
                Task(
                    id=name,
                    waits=dict.fromkeys(draft.waits, 1),
                    signals=signals.get(name, ()),
                    needs=list(dict.fromkeys(draft.needs)),
                    posts={message.channel: message.tag} if message else None,
                    stage="transfer" if moves else draft.action.kind,
                    cost=_TRANSFER_COST if moves else _COSTS.get(draft.action.kind, 0.0),
                    where=self.layout.where(*cells[-1]) if cells else None,
                )
            )
        channels = {
            message.channel: [f"rank{message.sender}", f"rank{message.receiver}"]
            for message in self.messages.values()
        }
        return Plan.from_tasks(tasks, self._queues, channels=channels)
