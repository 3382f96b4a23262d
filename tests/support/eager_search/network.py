"""Emulated NCCL and gloo: where a transfer runs, what it waits for, and what it keeps alive.

The rules are those of NCCL's user guide and of the docs of `torch.distributed`. Where they leave a
choice, each run draws one.
"""

import weakref
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from types import SimpleNamespace

from tests.support.eager_search.device import Tensor, kernel
from tests.support.eager_search.machine import Fault, Queue


@dataclass(frozen=True)
class Group:
    number: int
    members: tuple
    nccl: bool
    eager: bool


@dataclass
class Part:
    """One rank's share in a collective or a message."""

    #: Parts meet by their position among those with the same line and ranks.
    line: tuple
    ranks: tuple
    signature: tuple
    inputs: list
    outputs: list
    #: Whose inputs its outputs are made from, and how.
    needs: tuple
    compute: object


class Network:
    def __init__(self, machine):
        self.machine = machine
        #: A small transfer may end as soon as its own data has arrived.
        self.buffered = machine.random.random() < 0.5
        #: A device may have room for only one of NCCL's kernels at a time.
        self.one_at_a_time = machine.random.random() < 0.3
        self.meetings = defaultdict(dict)
        self.joined = defaultdict(set)
        self.cancelled = False

    def transfer(self, rank, entries, *, buffered):
        """The task of one launch. All of its parts are posted before any is waited for."""
        for meeting, part in entries:
            if any(theirs != part.signature for theirs, _ in meeting.values()):
                raise Fault(f"rank {rank} calls {part.signature}, and another does not")
            meeting[rank] = part.signature, [cells.copy() for cells in part.inputs]
        yield
        for meeting, part in entries:
            awaited = set(part.needs if buffered else part.ranks)
            yield lambda meeting=meeting, awaited=awaited: awaited <= meeting.keys()
            values = part.compute([meeting[peer][1] for peer in part.needs])
            for cells, value in zip(part.outputs, values, strict=True):
                cells[...] = value

    def drop_handle(self, ended):
        """As real gloo shows, a send or a receive does not outlive its handle."""
        self.cancelled |= not ended()

    def check_all_met(self):
        if self.cancelled:
            raise Fault("hangs, since a message on gloo was cancelled")
        for (line, ranks, _), meeting in self.meetings.items():
            if len(meeting) < len(ranks):
                raise Fault(f"only {sorted(meeting)} of {ranks} take part in {line}")


class Endpoint:
    """One rank's end of the network."""

    def __init__(self, network, device):
        self.network = network
        self.device = device
        self.rank = device.rank
        self.positions = Counter()
        self.streams = {}
        self.latest = {}

    def connect(self, communicator, ranks):
        """Making a communicator blocks the host until all of its ranks do so."""
        joined = self.network.joined[communicator]
        joined.add(self.rank)
        yield lambda: len(joined) == len(ranks)

    def launch(self, group, parts, *, blocking, message=False, batch=False):
        communicator, ranks = (group.number,), group.members
        if group.nccl and message and not batch and not group.eager:
            ranks = parts[0].ranks
            communicator += ranks
        tensors = [tensor for part in parts for tensor in (*part.inputs, *part.outputs)]
        if not group.nccl and any(tensor.storage for tensor in tensors):
            work = self._stage(communicator, *parts)
            if blocking:
                yield from work.wait()
            return work
        entries = [self._entry(communicator, part) for part in parts]
        buffered = self.network.buffered and (group.nccl or not message)
        task = self.network.transfer(self.rank, entries, buffered=buffered)
        outputs = [tensor for part in parts for tensor in part.outputs]
        if not group.nccl:
            ended = Queue(self.network.machine, f"gloo on {self.rank}").put(task)
            if blocking:
                yield ended
            work = HostWork(self.device, ended, outputs)
            if message:
                weakref.finalize(work, self.network.drop_handle, ended)
            return work

        yield from self.connect(communicator, ranks)
        stream = current = self.device.current
        if message or not blocking:
            if communicator not in self.streams:
                self.streams[communicator] = self.device.Stream()
            stream = self.streams[communicator]
            stream.wait_stream(current)
        turn = "device" if self.network.one_at_a_time else communicator
        stream.hold(self.latest.get(turn))
        self.latest[turn] = ended = stream.put(task)
        held = [] if message or blocking else tensors
        stream.put(_release(held))
        for tensor in tensors if message else ():
            tensor.record_stream(stream)
        if blocking:
            current.hold(ended)
        return DeviceWork(self.device, ended, outputs, held)

    def _stage(self, communicator, part):
        """Gloo copies a device tensor to the host and back, on a stream from the pool.

        Its wait holds the host until the copy back is queued, and the current stream until it ends.
        """
        [tensor] = part.inputs or part.outputs
        staging = Tensor(self.device, tensor.cells.copy(), None, pinned=True)
        inputs, outputs = [staging] * len(part.inputs), [staging] * len(part.outputs)
        entry = self._entry(communicator, replace(part, inputs=inputs, outputs=outputs))
        stream, cells = self.device.Stream(), tensor.cells
        stream.wait_stream(self.device.current)
        tensor.record_stream(stream)
        stream.put(kernel(staging.cells, lambda: cells))
        queued = stream.put(self.network.transfer(self.rank, [entry], buffered=False))
        if outputs:
            stream.put(kernel(cells, lambda: staging.cells))

        def wait():
            yield queued
            self.device.current.wait_stream(stream)

        return SimpleNamespace(wait=wait)

    def _entry(self, communicator, part):
        """Where the part meets the others, and the part with bare memory in place of tensors."""
        line = (communicator, *part.line)
        self.positions[line] += 1
        meeting = self.network.meetings[line, part.ranks, self.positions[line]]
        inputs, outputs = ([each.cells for each in side] for side in (part.inputs, part.outputs))
        return meeting, replace(part, inputs=inputs, outputs=outputs)


def _release(held):
    yield
    held.clear()


class DeviceWork:
    """A wait holds the current stream, and never the host."""

    def __init__(self, device, ended, outputs, held=None):
        self.device = device
        self.ended = ended
        self.outputs = outputs
        self.held = held or []

    def wait(self):
        self.device.current.hold(self.ended)
        self.held.clear()

    def get_future(self):
        return DeviceFuture(self.device, self.ended, self.outputs)


class DeviceFuture(DeviceWork):
    def wait(self):
        super().wait()
        for tensor in self.outputs:
            tensor.record_stream(self.device.current)

    def then(self, callback):
        """It is called at once, on a stream from the pool that waits for the result."""
        with self.device.stream(stream := self.device.Stream()):
            stream.hold(self.ended)
            for tensor in self.outputs:
                tensor.record_stream(stream)
            result = callback(SimpleNamespace(value=lambda: self.outputs))
        return DeviceFuture(self.device, stream.reached(), [result])


class HostWork:
    def __init__(self, device, ended, outputs):
        self.device = device
        self.ended = ended
        self.outputs = outputs

    def wait(self):
        yield self.ended

    def get_future(self):
        return self

    def then(self, callback):
        def call():
            yield self.ended
            callback(SimpleNamespace(value=lambda: self.outputs))

        ended = Queue(self.device.machine, f"a callback on {self.device.rank}").put(call())
        return HostWork(self.device, ended, self.outputs)
