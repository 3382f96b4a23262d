"""Live bytes: which storages each node allocates and needs, and the peak of an order.

A storage lives from the node that makes it to the last node that takes it or a view of it. The
inputs of a transfer live until its wait. The graph's inputs live throughout, since the caller holds
them, except that a backward graph releases what was saved for it. A storage that is resized ends
there, and another takes its place. What a body holds at its peak, beyond its operands and results,
is live at the node that runs it. A kernel's workspace and the allocator's rounding are left out.
"""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from typing import NamedTuple, Protocol

import numpy as np

from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.footprints import Footprint, footprints
from schedproof.specs.fx.records import NodeRecord, refs
from schedproof.specs.fx.resizes import Resize, resize_by
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.plan.columns import Ints
from schedproof.specs.text.prose import listed

_ALIASES = (Result.SAME, Result.VIEW, Result.RESTRIDED)


class Storage(NamedTuple):
    #: Equal for tensors that share memory.
    key: Hashable
    size: int
    #: The bytes of the tensor's own elements.
    own: int
    #: False if `size` is only an estimate.
    known: bool = True


class Storages(Protocol):
    """The memory of each node's result, from a live graph or from an archive."""

    #: How to supply a size that is not known.
    remedy: str

    def of(self, node: str) -> list[Storage] | tuple[list[Storage], ...] | None:
        """A list for each element, if the result is a tuple or a list. None if it is not known."""

    def inside(self, node: str, footprints: Sequence[Footprint]) -> "Storages":
        """Those of the graph that this node names. `footprints` are that graph's, in any order."""

    def contradiction(self) -> str:
        """How a size disagrees with the graph's own operators, or else empty. This takes time."""

    def assumptions(self) -> Iterator[str]:
        """What the answers so far take for granted."""


class Memory:
    """Nodes are known by their position in `footprints`, and storages are numbered."""

    def __init__(
        self, footprints: Sequence[Footprint], storages: Storages, *, body: bool = False
    ) -> None:
        #: For each storage: its name, its bytes, and the node that allocates it (-1 for an input).
        self.names: list[str] = []
        self.bytes: list[int] = []
        self.makers: list[int] = []
        #: For each node, the storages that must be live while it runs.
        self.uses: list[set[int]] = []
        #: Nodes whose size was not found. Each counts as large as its largest input.
        self.unsized: list[str] = []
        #: The inputs that are taken to be empty until they are resized.
        self.empty: list[str] = []
        #: The nodes that change a storage by more or less than can be told.
        self._resizers: list[str] = []
        #: Whether the storage of an input is resized.
        self._resized_inputs = False
        #: The memory of each graph that is run, by the node that names it.
        self._bodies: dict[str, Memory] = {}
        self._own: list[int] = []
        #: The storages that were made for each key.
        self._keyed: dict[Hashable, set[int]] = {}
        self._storages = storages
        #: For each node by name: its storages, and those of each element.
        self._held: dict[str, set[int]] = {}
        self._items: dict[str, list[set[int]]] = {}
        #: The nodes whose result is a list of views of one tensor.
        self._splits: set[str] = set()
        #: The inputs' storages, by their keys.
        self._inputs: dict[Hashable, set[int]] = {}

        held = self._held
        self._nodes = {footprint.node.name: footprint.node for footprint in footprints}
        for index, footprint in enumerate(footprints):
            record = footprint.node
            used = {storage for name in record.needs for storage in held.get(name, ())}
            held[record.name] = self._result(index, footprint, used)
            self.uses.append(used | held[record.name])
            if record.bodies or (record.body and record.kind == "call_module"):
                self.uses[index] |= self._workspace(index, record)
        self._hold_transfers(footprints)
        sources = [f.node for f in footprints if f.node.kind in ("placeholder", "get_attr")]
        #: AOTAutograd names a backward graph's inputs so, and hands it the only reference to them.
        self.backward = not body and any(node.name.startswith("tangents_") for node in sources)
        for node in sources:
            if not self.backward or node.kind == "get_attr" or node.name.startswith("primals_"):
                self.uses[-1].update(held[node.name])
        self._follow_resizes(footprints)
        self._index_uses()

    def rearranged(self, uses: list[set[int]], makers: list[int], sizes: list[int]) -> "Memory":
        """For weighing orders of a graph that is not built yet. Its storages have no names."""
        other = copy(self)
        other.uses, other.makers, other.bytes, other.names = uses, makers, sizes, []
        other._index_uses()
        return other

    def _index_uses(self) -> None:
        self._users = np.repeat(np.arange(len(self.uses)), [len(used) for used in self.uses])
        self._used = np.array([s for used in self.uses for s in used], np.int64)

    def doubt(self) -> str:
        """Why these may not be the bytes that are live, or else empty."""
        seen: set[str] = set()
        for node in self._nodes.values():
            if not seen.issuperset(node.needs):
                return f"{node.name} stands above one of its inputs"
            seen.add(node.name)
        if contradiction := self._storages.contradiction():
            return contradiction
        if self.unsized:
            return f"no size is known for {listed(self.unsized)}: {self._storages.remedy}"
        if self._resizers:
            return (
                f"the graph does not show the size of the storage that {self._resizers[0]} leaves"
            )
        for name, body in self._bodies.items():
            if doubt := body.doubt() or (body._resized_inputs and "an operand is resized"):
                return f"in {name}, {doubt}"
        return ""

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
            arguments = [parameter.of(record) for parameter in effects.aliases]
            held = [self._held.get(source, set()) for source in refs(arguments)]
            # The elements' traced values are no guide: a trace on real tensors makes each one up.
            if effects.many and result is Result.VIEW:
                self._splits.add(name)
            elif effects.many and not effects.declared and isinstance(arguments[0], tuple | list):
                self._items[name] = held
            return set().union(*held)
        if result is Result.ITEM and record.inputs and record.inputs[0] in self._splits:
            return self._held[record.inputs[0]]
        if result is Result.ITEM and type(item := record.args[1]) is int and record.inputs:
            items = self._items.get(record.inputs[0], ())
            if -len(items) <= item < len(items):
                return items[item]
        is_input = record.kind in ("placeholder", "get_attr")
        maker = -1 if is_input else index
        stored = self._storages.of(name)
        if stored is None:
            size = max([1, *(self.bytes[storage] for storage in used)])
            own = self._allocate(name, maker, Storage(name, size, size, known=False))
            return own if result is Result.FRESH else own | used
        # Whether an operator such as `reshape` copied shows in the traced storages.
        known = self._inputs if is_input else {}
        if result is not Result.FRESH:
            for source in filter(self._held.__contains__, record.inputs):
                for storage in _flat(self._storages.of(source)):
                    whole = self._held[source]
                    own = whole & self._keyed.get(storage.key, set())
                    known[storage.key] = known.get(storage.key, set()) | (own or whole)
        parts = stored if isinstance(stored, tuple) else (stored,)
        found: list[set[int]] = [set() for _ in parts]
        for position, (part, storages) in enumerate(zip(parts, found, strict=True)):
            for count, storage in enumerate(part):
                if storage.key not in known:
                    label = name if parts is not stored else f"{name}[{position}]"
                    label = f"{label}, part {count + 1}" if count else label
                    known[storage.key] = self._allocate(label, maker, self._new(record, storage))
                storages |= known[storage.key]
        if parts is stored:
            self._items[name] = found
        return set().union(*found)

    def _new(self, record: NodeRecord, storage: Storage) -> Storage:
        """A pass that turns a view into a copy may keep the value, and with it the base's size."""
        if storage.size == storage.own:
            return storage
        sources = filter(self._held.__contains__, record.inputs)
        keys = {each.key for source in sources for each in _flat(self._storages.of(source))}
        return storage._replace(size=storage.own) if storage.key in keys else storage

    def _allocate(self, name: str, maker: int, storage: Storage) -> set[int]:
        if not storage.known:
            self.unsized.append(name)
        self.names.append(name)
        self.bytes.append(storage.size)
        self._own.append(storage.own)
        self._keyed.setdefault(storage.key, set()).add(len(self.bytes) - 1)
        self.makers.append(maker)
        return {len(self.bytes) - 1}

    def _workspace(self, index: int, record: NodeRecord) -> set[int]:
        size = 0
        for name in [record.name] if record.body else record.inputs:
            holder = self._nodes.get(name)
            if (
                holder is None
                or not holder.body
                or (holder.kind == "call_module") != (holder is record)
            ):
                continue
            if holder.target not in self._bodies:
                inner = footprints(holder.body)
                storages = self._storages.inside(name, inner)
                self._bodies[holder.target] = Memory(inner, storages, body=True)
            profile = self._bodies[holder.target].profile(range(len(holder.body)))
            size = max(size, int(profile.max() - profile[-1]))
        name = f"the temporaries of {record.name}"
        return self._allocate(name, index, Storage(name, size, size)) if size else set()

    def _follow_resizes(self, footprints: Sequence[Footprint]) -> None:
        """A resize conflicts with every use of its storage, so no safe order changes `uses`."""
        resizes = {
            index: resize
            for index, each in enumerate(footprints)
            if (resize := resize_by(each.node, each.effects, self._weight))
        }
        if not resizes:
            return
        last_uses = {storage: index for index, used in enumerate(self.uses) for storage in used}
        #: For each storage that has been resized, the one that has taken its place.
        latest: dict[int, int] = {}
        touched: set[int] = set()
        grown_first: set[int] = set()
        for index, (record, effects, *_) in enumerate(footprints):
            used, resize = self.uses[index], resizes.get(index)
            self.uses[index] = {latest.get(storage, storage) for storage in used}
            for storage in self._resized(record, resize, index, last_uses) if resize else ():
                assert resize is not None and resize.size is not None
                if resize.size and storage not in touched:
                    grown_first.add(storage)
                name = f"{self.names[storage]}, as {record.name} resizes it"
                [latest[storage]] = self._allocate(name, index, Storage(name, resize.size, 0))
                self.uses[index].add(latest[storage])
            if effects.reads or effects.writes:
                touched |= used
        for storage, final in latest.items():
            is_input = self.makers[storage] < 0
            self._resized_inputs |= is_input
            if is_input and storage in grown_first:
                self.bytes[storage] = 0
                self.empty.append(self.names[storage])
            elif self.bytes[storage] == self.bytes[final]:
                # A traced storage has the size that the whole graph left it.
                self.bytes[storage] = self._own[storage]

    def _resized(
        self, record: NodeRecord, resize: Resize, index: int, last_uses: dict[int, int]
    ) -> set[int]:
        """The one storage that now has `resize.size`. If that is not sure, there is none."""
        storages = {storage for name in resize.arguments for storage in self._held.get(name, ())}
        if resize.size is not None and len(storages) == 1:
            return storages
        # What is freed at its last use would have been freed there anyway.
        if not (resize.shrinks and all(last_uses[storage] == index for storage in storages)):
            self._resizers.append(record.name)
        return set()

    def _weight(self, node: str) -> int | None:
        stored = self._storages.of(node)
        return None if stored is None else sum(storage.own for storage in _flat(stored))

    def _hold_transfers(self, footprints: Sequence[Footprint]) -> None:
        """A transfer into several storages is held until each of them has been waited on."""
        waits_left = {
            index: sum(not each.sent for each in footprint.storages)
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
