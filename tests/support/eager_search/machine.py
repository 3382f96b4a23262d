"""Emulated devices: queues that advance in any order, and memory from a caching allocator.

The rules are those of CUDA's programming guide and of PyTorch's notes on CUDA semantics. Nothing
here comes from schedproof. A task is a generator. It yields None where others may overtake it, and
a predicate where it must wait.
"""

from collections import defaultdict, deque

import numpy as np

_BLOCK = 64


class Fault(Exception):
    """The program hangs, or its ranks disagree about a call."""


class Machine:
    """Runs the most urgent queue that can go on, so the least urgent lags as far as it may."""

    def __init__(self, random):
        self.random = random
        self.queues = []
        self.eager_hosts = random.random() < 0.7
        self.unrest = random.choice([0, 0, 0.03, 0.3])

    def run(self):
        while busy := [queue for queue in self.queues if queue.tasks]:
            ready = [queue for queue in busy if queue.until is None or queue.until()]
            if not ready:
                raise Fault(f"hangs in {', '.join(queue.name for queue in busy)}")
            queue = max(ready, key=lambda queue: queue.urgency)
            queue.advance()
            if self.random.random() < self.unrest:
                queue.urgency = self.random.random()


class Queue:
    def __init__(self, machine, name, *, host=False):
        self.name = name
        self.tasks = deque()
        self.until = None
        self.issued = self.ended = 0
        self.urgency = machine.random.random() + (host and machine.eager_hosts)
        machine.queues.append(self)

    def put(self, task):
        self.tasks.append(task)
        self.issued += 1
        return self.reached()

    def reached(self):
        """A predicate: all that has been put here until now has ended."""
        issued = self.issued
        return lambda: self.ended >= issued

    def hold(self, until):
        self.put(each for each in [until])

    def advance(self):
        try:
            self.until = next(self.tasks[0])
        except StopIteration:
            self.tasks.popleft()
            self.until = None
            self.ended += 1


class Allocator:
    """A freed block goes back to the stream that allocated it, whatever is still queued."""

    def __init__(self, random):
        self.random = random
        self.pools = defaultdict(list)

    def take(self, stream):
        """All of our tensors are below the smallest size of a block, so any block fits."""
        pool = self.pools[stream]
        usable = [index for index, (_, uses) in enumerate(pool) if all(use() for use in uses)]
        return pool.pop(self.random.choice(usable))[0] if usable else np.full(_BLOCK, -1)


class Storage:
    """Tensors refer to this, and queued kernels only to its memory, so they keep nothing alive."""

    def __init__(self, allocator, stream):
        self.memory = allocator.take(stream)
        self.pool = allocator.pools[stream]
        self.recorded = []

    def __del__(self):
        self.pool.append((self.memory, [stream.reached() for stream in self.recorded]))
