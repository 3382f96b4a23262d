"""Live bytes: which storages each node allocates and needs, and the peak of an order.

A storage lives from the node that makes it to the last node that takes it or a view of it. The
inputs of a transfer live until its wait. The graph's inputs live throughout, since the caller holds
them, except that a backward graph releases what was saved for it. Workspace inside an operator and
the allocator's rounding are left out.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.records import refs
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.plan.columns import Ints

_ALIASES = (Result.SAME, Result.VIEW, Result.RESTRIDED)


class Storage(NamedTuple):
    #: Equal for tensors that share memory.
    key: Hashable
    size: int
    #: False if `size` is only an estimate.
    known: bool = True


class Storages(Protocol):
    """The memory of each node's result, from a live graph or from an archive."""

    #: How to supply a size that is not known.
    remedy: str

    def of(self, node: str) -> list[Storage] | tuple[list[Storage], ...] | None:
        """A list for each element, if the result is a tuple or a list. None if it is not known."""

    def assumptions(self) -> Iterator[str]:
        """What the answers so far take for granted."""


class Memory:
    """Nodes are known by their position in `footprints`, and storages are numbered."""

    def __init__(self, footprints: Sequence[Footprint], storages: Storages) -> None:
        #: For each storage: its name, its bytes, and the node that allocates it (-1 for an input).
        self.names: list[str] = []
        self.bytes: list[int] = []
        self.makers: list[int] = []
        #: For each node, the storages that must be live while it runs.
        self.uses: list[set[int]] = []
        #: Nodes whose size was not found. Each counts as large as its largest input.
        self.unsized: list[str] = []
        self._storages = storages
        #: For each node by name: its storages, and those of each element.
        self._held: dict[str, set[int]] = {}
        self._items: dict[str, list[set[int]]] = {}
        #: The inputs' storages, by their keys.
        self._inputs: dict[Hashable, set[int]] = {}

        held = self._held
        for index, footprint in enumerate(footprints):
            record = footprint.node
            used = {storage for name in record.inputs for storage in held.get(name, ())}
            held[record.name] = self._result(index, footprint, used)
            self.uses.append(used | held[record.name])
        self._hold_transfers(footprints)
        sources = [f.node for f in footprints if f.node.kind in ("placeholder", "get_attr")]
        #: AOTAutograd names a backward graph's inputs so, and hands it the only reference to them.
        self.backward = any(node.name.startswith("tangents_") for node in sources)
        for node in sources:
            if not self.backward or node.kind == "get_attr" or node.name.startswith("primals_"):
                self.uses[-1].update(held[node.name])
        self._users = np.repeat(np.arange(len(self.uses)), [len(used) for used in self.uses])
        self._used = np.array([s for used in self.uses for s in used], np.int64)

    def lifetimes(self, order: Sequence[int]) -> tuple[Ints, Ints]:
        """For each storage, the first and the last step of `order` at which it is live."""
        steps = np.zeros(len(order) + 1, np.int64)  # The spare one serves the inputs' -1.
        steps[np.asarray(order)] = np.arange(len(order))
        last = np.zeros(len(self.bytes), np.int64)
        np.maximum.at(last, self._used, steps[self._users])
        first = steps[np.array(self.makers, np.int64)]
        return first, last

    def profile(self, order: Sequence[int]) -> Ints:
        """The bytes that are live at each step, with its results made and its inputs not freed."""
        first, last = self.lifetimes(order)
        sizes, changes = np.array(self.bytes, np.int64), np.zeros(len(order) + 1, np.int64)
        np.add.at(changes, first, sizes)
        np.subtract.at(changes, last + 1, sizes)
        return np.cumsum(changes[:-1])

    def _result(self, index: int, footprint: Footprint, used: set[int]) -> set[int]:
        """The storages of a node's result. Those that no input has are allocated."""
        record, effects = footprint.node, footprint.effects
        name, result = record.name, effects.result
        if result in _ALIASES and effects.aliases:
            sources = refs([parameter.of(record) for parameter in effects.aliases])
            return {storage for source in sources for storage in self._held.get(source, ())}
        if result is Result.ITEM and type(item := record.args[1]) is int and record.inputs:
            items = self._items.get(record.inputs[0], ())
            if -len(items) <= item < len(items):
                return items[item]
        is_input = record.kind in ("placeholder", "get_attr")
        maker = -1 if is_input else index
        stored = self._storages.of(name)
        if stored is None:
            size = max([1, *(self.bytes[storage] for storage in used)])
            own = self._allocate(name, maker, Storage(name, size, known=False))
            return own if result is Result.FRESH else own | used
        # Whether an operator such as `reshape` copied shows in the traced storages.
        known = self._inputs if is_input else {}
        if result is not Result.FRESH:
            for source in filter(self._held.__contains__, record.inputs):
                for storage in _flat(self._storages.of(source)):
                    known[storage.key] = known.get(storage.key, set()) | self._held[source]
        parts = stored if isinstance(stored, tuple) else (stored,)
        found: list[set[int]] = [set() for _ in parts]
        for position, (part, storages) in enumerate(zip(parts, found, strict=True)):
            for count, storage in enumerate(part):
                if storage.key not in known:
                    label = name if parts is not stored else f"{name}[{position}]"
                    label = f"{label}, part {count + 1}" if count else label
                    known[storage.key] = self._allocate(label, maker, storage)
                storages |= known[storage.key]
        if parts is stored:
            self._items[name] = found
        return set().union(*found)

    def _allocate(self, name: str, maker: int, storage: Storage) -> set[int]:
        if not storage.known:
            self.unsized.append(name)
        self.names.append(name)
        self.bytes.append(storage.size)
        self.makers.append(maker)
        return {len(self.bytes) - 1}

    def _hold_transfers(self, footprints: Sequence[Footprint]) -> None:
        """A transfer into several storages is held until each of them has been waited on."""
        waits_left = {
            index: len(footprint.storages)
            for index, footprint in enumerate(footprints)
            if footprint.transfer and not footprint.effects.blocking
        }
        for wait, launches in awaited_launches(footprints).items():
            for launch in filter(waits_left.__contains__, launches):
                self.uses[wait] |= self.uses[launch]
                waits_left[launch] -= 1
        for launch, left in waits_left.items():
            if left:
                self.uses[-1] |= self.uses[launch]


def _flat(stored: list[Storage] | tuple[list[Storage], ...] | None) -> list[Storage]:
    if isinstance(stored, tuple):
        return [storage for part in stored for storage in part]
    return stored or []
