"""What a drawn program calls `torch`, on the emulated machine. A generator blocks the host."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from tests.support.eager_search.machine import Allocator, Queue, Storage


class Stream(Queue):
    """PyTorch's streams are non-blocking: none waits for the default stream unasked."""

    def wait_stream(self, other):
        self.hold(other.reached())

    def wait_event(self, event):
        self.hold(event.reached)

    def synchronize(self):
        yield self.reached()


class Event:
    def __init__(self):
        self.reached = lambda: True

    def record(self, stream):
        self.reached = stream.reached()

    def synchronize(self):
        yield self.reached


class Device:
    """One rank's `torch.cuda`."""

    Event = Event

    def __init__(self, machine, rank):
        self.machine = machine
        self.rank = rank
        self.streams = []
        self.current = self.Stream()
        self.allocator = Allocator(machine.random)

    def as_torch(self):
        return SimpleNamespace(cuda=self, arange=self.arange, device=lambda *_: "cuda")

    def Stream(self):
        self.streams.append(Stream(self.machine, f"stream {len(self.streams)} of {self.rank}"))
        return self.streams[-1]

    def set_device(self, index):
        assert index == self.rank

    def current_stream(self):
        return self.current

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def synchronize(self):
        yield from [stream.reached() for stream in self.streams]

    def arange(self, length, device=None, pin_memory=False):
        if not device:
            return Tensor(self, np.arange(length), None, pin_memory)
        storage = Storage(self.allocator, self.current)
        cells = storage.memory[:length]
        self.current.put(kernel(cells, lambda: np.arange(length)))
        return Tensor(self, cells, storage, False)


def kernel(target, compute):
    values = np.array(compute())
    yield
    target[...] = values


class Tensor:
    def __init__(self, device, cells, storage, pinned):
        self.device = device
        self.cells = cells
        #: None on the host. Pinned blocks are kept until their copies end, so none is reused.
        self.storage = storage
        self.pinned = pinned

    def __getitem__(self, index):
        return self._viewing(self.cells[index])

    def view(self, *shape):
        return self._viewing(self.cells.reshape(shape))

    def chunk(self, count):
        return [self._viewing(part) for part in np.split(self.cells, count)]

    def add_(self, other):
        return self._update(np.add, other)

    def mul_(self, other):
        return self._update(np.multiply, other)

    def fill_(self, value):
        return self._update(lambda _, new: new, value)

    def copy_(self, source, non_blocking=False):
        cells = source.cells
        if not source.storage and not source.pinned:
            cells = cells.copy()  # Pageable memory is staged before the call returns.
        ended = self.device.current.put(kernel(self.cells, lambda: cells))
        if not non_blocking:
            yield ended

    def tolist(self):
        copy, cells = np.empty_like(self.cells), self.cells
        if not self.storage:
            return cells.tolist()
        yield self.device.current.put(kernel(copy, lambda: cells))
        return copy.tolist()

    def item(self):
        [value] = yield from self.tolist()
        return value

    def record_stream(self, stream):
        self.storage.recorded.append(stream)

    def _viewing(self, cells):
        return Tensor(self.device, cells, self.storage, self.pinned)

    def _update(self, function, other):
        cells, operand = self.cells, other.cells if isinstance(other, Tensor) else other
        if self.storage:
            self.device.current.put(kernel(cells, lambda: function(cells, operand)))
        else:
            cells[...] = function(cells, operand)
        return self
