"""The tensors of a program, and the steps that a rank takes with them on its own.

They hold integers, so that sums are exact in any order.
"""

from itertools import count

from schedproof.strategies.eager.ordering import Cells, Orderer
from schedproof.strategies.eager.program import HOST

#: A tensor has room for one share from each of four ranks.
SHARE, LENGTH = 3, 12


def run_of(tensor: str, start: int, length: int) -> Cells:
    text = tensor if length == LENGTH else f"{tensor}[{start}:{start + length}]"
    return Cells(tensor, text, frozenset(range(start, start + length)))


class LiveTensors:
    def __init__(self, orderer: Orderer, streams: list[str]) -> None:
        self.orderer = orderer
        self.pick = orderer.pick
        self.streams = streams
        #: The stream that allocated each, or the host.
        self.owners: dict[str, str] = {}
        self._pinned: set[str] = set()
        self._numbers = count()

    def allocate(self, owner: str, *, pinned: bool = False) -> None:
        number = next(self._numbers)
        name = f"{'pinned' if pinned else 'h' if owner == HOST else 'x'}{number}"
        place = ", pin_memory=True" if pinned else "" if owner == HOST else ', device="cuda"'
        text = f"{name} = torch.arange({LENGTH}{place}).add_({100 * (number + 1)} + 15 * rank)"
        self.owners[name] = owner
        if pinned:
            self._pinned.add(name)
        self.orderer.touch(owner, [], [run_of(name, 0, LENGTH)])
        self.orderer.say(text, owner)

    def actor(self) -> str:
        return self.pick([*self.streams, *self.streams, HOST])

    def one(self, actor: str, *, besides: str = "") -> str:
        """A tensor that `actor` can compute with. There are always two."""
        alike = [name for name, owner in self.owners.items() if (owner == HOST) == (actor == HOST)]
        return self.pick([name for name in alike if name != besides])

    def run(self, tensor: str, length: int = SHARE) -> Cells:
        return run_of(tensor, self.pick(range(0, LENGTH - length + 1, SHARE)), length)

    def share(self, tensor: str) -> Cells:
        """Three elements, side by side or strided."""
        if self.pick([True, False]):
            return self.run(tensor)
        column = self.pick(range(4))
        text = self.pick([f"{tensor}[{column}::4]", f"{tensor}.view(3, 4)[:, {column}]"])
        return Cells(tensor, text, frozenset(range(column, LENGTH, 4)))

    def any_view(self, tensor: str) -> Cells:
        first = self.pick([0, 1, 2])
        indices = frozenset(index for index in range(LENGTH) if first <= index % 4 < first + 2)
        columns = Cells(tensor, f"{tensor}.view(3, 4)[:, {first}:{first + 2}]", indices)
        return self.pick([run_of(tensor, 0, LENGTH), columns, self.share(tensor)])

    def scale(self) -> None:
        actor = self.actor()
        cells = self.any_view(self.one(actor))
        self.orderer.touch(actor, [], [cells])
        self.orderer.say(f"{cells}.mul_(3)", actor)

    def add(self) -> None:
        actor = self.actor()
        self._add(self.one(actor), actor)

    def read(self) -> None:
        actor = self.actor()
        self.show(self.any_view(self.one(actor)), actor)

    def show(self, cells: Cells, actor: str) -> None:
        self.orderer.touch(actor, [cells], [])
        self.orderer.say(f"seen.append({cells}.tolist())", actor)
        self.orderer.follow(HOST, actor)

    def branch(self) -> None:
        actor = self.actor()
        flag, cells = self.run(self.one(actor), 1), self.share(self.one(actor))
        self.orderer.touch(actor, [flag], [])
        self.orderer.follow(HOST, actor)
        self.orderer.touch(actor, [], [cells])
        self.orderer.say(f"if {flag}.item() % 2:\n    {cells}.add_(1)", actor)

    def copy(self) -> None:
        stream = self.pick(self.streams)
        host, device = self.run(self.one(HOST)), self.share(self.one(stream))
        source, target = self.pick([(host, device), (device, host)])
        blocking, lazy = f"{target}.copy_({source})", f"{target}.copy_({source}, non_blocking=True)"
        pinned = host.tensor in self._pinned
        if pinned and self.pick([True, True, False]):
            self.orderer.touch(stream, [source], [target])
            self.orderer.say(lazy, stream)
        elif not pinned and source is host and self.pick([True, False]):
            # Pageable memory is staged before the call returns.
            self.orderer.touch(HOST, [source], [])
            self.orderer.touch(stream, [], [target])
            self.orderer.say(lazy, stream)
        else:
            self.orderer.touch(stream, [source], [target])
            self.orderer.say(blocking, stream, (lazy,) if pinned else ())
            self.orderer.follow(HOST, stream)

    def mark(self) -> None:
        self.orderer.record(self.pick(self.orderer.events), self.pick(self.streams))

    def recycle(self) -> None:
        """A last use, the free, and an allocation that may get the same block."""
        stream = self.pick(self.streams)
        name = self.one(stream)
        self._add(name, stream)
        owner = self.owners.pop(name)
        self.orderer.free(name, owner)
        self.allocate(self.pick([owner, owner, *self.streams]))

    def _add(self, name: str, actor: str) -> None:
        source, target = self.share(name), self.share(self.one(actor, besides=name))
        self.orderer.touch(actor, [source], [target])
        self.orderer.say(f"{target}.add_({source})", actor)
