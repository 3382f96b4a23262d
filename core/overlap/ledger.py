"""Keeps a schedule within a memory budget while it is built, by the banker's rule.

A node may run next only if the nodes that remain would still fit, were they run in the input's
order. The first of them always may, so the scheduler never gets stuck and never backtracks.
"""

from schedproof.core.overlap.step import Step

_DONE = -(1 << 62)


class Ledger:
    def __init__(self, step: Step, budget: int) -> None:
        memory, count = step.memory, len(step.nodes)
        self.budget, self.allocated, self.bytes = budget, step.allocated, memory.bytes
        #: What would be live at each remaining node, if the rest ran in the input's order.
        self.profile = memory.profile(range(count))
        self.done = [False] * count
        #: The first node that remains.
        self.first = 0
        self.live = sum(memory.bytes) - sum(step.allocated)
        #: For each storage its users in order, of which the last has not run.
        self.users: list[list[int]] = [[] for _ in memory.bytes]
        for index, used in enumerate(memory.uses):
            for storage in used:
                self.users[storage].append(index)
        #: For each node, the storages of which it is the last user that remains.
        self.closes: list[list[int]] = [[] for _ in range(count)]
        for storage, users in enumerate(self.users):
            self.closes[users[-1]].append(storage)

    def run(self, index: int) -> int | None:
        """Books the node as run. If it does not fit, returns a node that must run first."""
        first, size, done = self.first, self.allocated[index], self.done
        if size and index != first and self.live + size > self.budget:
            return first
        heirs = []
        for storage in self.closes[index]:
            users = self.users[storage]
            while len(users) > 1 and done[users[-2]]:
                del users[-2]
            heirs.append((storage, users[-2] if len(users) > 1 else -1))
        if index != first and (size or heirs):
            obstacle = self._hoist(index, heirs)
            if obstacle is not None:
                return obstacle
        self.live += size
        for storage, heir in heirs:
            self.users[storage].pop()
            if heir < 0:
                self.live -= self.bytes[storage]
            else:
                self.closes[heir].append(storage)
        done[index] = True
        self.profile[index] = _DONE
        while first < len(done) and done[first]:
            first += 1
        self.first = first
        return None

    def _hoist(self, index: int, heirs: list[tuple[int, int]]) -> int | None:
        """The nodes that it passes now hold its results, and no longer what only it needed."""
        first, growth = self.first, self.allocated[index]
        changes = []
        for storage, heir in heirs:
            if heir < 0:
                growth -= self.bytes[storage]
            else:
                changes.append((heir + 1, -self.bytes[storage]))
        if growth:
            changes.append((first, growth))
        for start, change in changes:
            self.profile[start:index] += change
        passed = self.profile[first:index]
        if growth <= 0 or passed[passed.argmax()] <= self.budget:
            return None
        obstacle = first + int((passed > self.budget).nonzero()[0][-1])
        for start, change in changes:
            self.profile[start:index] -= change
        return obstacle
