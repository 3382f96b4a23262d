"""Live bytes: which storages each node allocates and needs, and the peak of an order.

A storage lives from the node that makes it to the last node that takes it or a view of it. The
inputs of a transfer live until its wait. The graph's inputs live throughout, since the caller holds
them, except that a backward graph releases what was saved for it. Workspace inside an operator and
the allocator's rounding are left out.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor

from schedproof.specs.errors import InputError
from schedproof.specs.fx.behaviour import Result
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.live import tensors_in
from schedproof.specs.fx.records import refs
from schedproof.specs.fx.sizes import UNKNOWN, Sizes
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.plan.columns import Ints

_ALIASES = (Result.SAME, Result.VIEW, Result.RESTRIDED)


def check_growth(growth: Any) -> None:
    number = isinstance(growth, int | float) and not isinstance(growth, bool)
    if not (number and is_amount(growth)):
        raise InputError(
            f"max_memory_growth must be a share of at least 0, such as 0.05, not {growth!r}"
        )


def budget(peak: int, growth: float) -> int:
    """The most bytes that may be live. Exact, so that the pass and the claim agree."""
    return peak + math.floor(peak * Fraction(str(growth)))


def awaited_launches(footprints: Sequence[Footprint]) -> dict[int, list[int]]:
    """For each wait, the earlier launches into its storage. Nodes are known by position."""
    launches: dict[str, list[int]] = defaultdict(list)
    awaited = {}
    for index, footprint in enumerate(footprints):
        if footprint.effects.launch is not None:
            for storage in footprint.storages:
                launches[storage].append(index)
        elif footprint.effects.wait:
            awaited[index] = [i for storage in footprint.storages for i in launches[storage]]
    return awaited


class Memory:
    """Nodes are known by their position in `footprints`, and storages are numbered."""

    def __init__(self, footprints: Sequence[Footprint], sizes: Sizes) -> None:
        #: For each storage, its bytes and the node that allocates it (-1 for an input).
        self.bytes: list[int] = []
        self.makers: list[int] = []
        #: For each node, the storages that must be live while it runs.
        self.uses: list[set[int]] = []
        #: Nodes whose size was not found. Each counts as large as its largest input.
        self.unsized: list[str] = []
        self._sizes = sizes
        #: For each node by name: its storages, and those of each element.
        self._held: dict[str, list[int]] = {}
        self._items: dict[str, list[list[int]]] = {}
        self._values = {node.name: value for node, value in sizes.values.items()}
        #: The inputs' storages, by their traced ones.
        self._inputs: dict[int, list[int]] = {}

        held = self._held
        for index, (footprint, value) in enumerate(
            zip(footprints, sizes.values.values(), strict=True)
        ):
            record = footprint.node
            used = {storage for name in record.inputs for storage in held.get(name, ())}
            held[record.name] = self._result(index, footprint, value, used)
            used.update(held[record.name])
            self.uses.append(used)
        self._hold_transfers(footprints)
        sources = [f.node for f in footprints if f.node.kind in ("placeholder", "get_attr")]
        #: AOTAutograd names a backward graph's inputs so, and hands it the only reference to them.
        self.backward = any(node.name.startswith("tangents_") for node in sources)
        for node in sources:
            if not self.backward or node.kind == "get_attr" or node.name.startswith("primals_"):
                self.uses[-1].update(held[node.name])
        self._nodes = np.repeat(np.arange(len(self.uses)), [len(used) for used in self.uses])
        self._storages = np.array([s for used in self.uses for s in used], np.int64)

    def lifetimes(self, order: Sequence[int]) -> tuple[Ints, Ints]:
        """For each storage, the first and the last step of `order` at which it is live."""
        steps = np.zeros(len(order) + 1, np.int64)  # The spare one serves the inputs' -1.
        steps[np.asarray(order)] = np.arange(len(order))
        last = np.zeros(len(self.bytes), np.int64)
        np.maximum.at(last, self._storages, steps[self._nodes])
        first = steps[np.array(self.makers, np.int64)]
        return first, last

    def profile(self, order: Sequence[int]) -> Ints:
        """The bytes that are live at each step, with its results made and its inputs not freed."""
        first, last = self.lifetimes(order)
        sizes, changes = np.array(self.bytes, np.int64), np.zeros(len(order) + 1, np.int64)
        np.add.at(changes, first, sizes)
        np.subtract.at(changes, last + 1, sizes)
        return np.cumsum(changes[:-1])

    def _result(self, index: int, footprint: Footprint, value: Any, used: set[int]) -> list[int]:
        """The storages of a node's result. Those that no input has are allocated."""
        record, effects = footprint.node, footprint.effects
        name, result = record.name, effects.result
        if result in _ALIASES and effects.aliases:
            if len(record.inputs) == 1:
                return list(used)
            sources = refs([parameter.of(record) for parameter in effects.aliases])
            return [storage for source in sources for storage in self._held.get(source, ())]
        if result is Result.ITEM and type(item := record.args[1]) is int and record.inputs:
            items = self._items.get(record.inputs[0], ())
            if -len(items) <= item < len(items):
                return items[item]
        maker = -1 if record.kind in ("placeholder", "get_attr") else index
        if value is UNKNOWN:
            self.unsized.append(name)
            size = max([1, *(self.bytes[storage] for storage in used)])
            return [self._allocate(maker, size), *(() if result is Result.FRESH else used)]
        if result is Result.FRESH and maker >= 0 and type(value) is FakeTensor:
            return [self._allocate(maker, self._storage_bytes(value, name))]
        # Whether an operator such as `reshape` copied shows in the traced storages.
        known = self._inputs if maker < 0 else {}
        if result is not Result.FRESH:
            for source in record.inputs:
                for tensor in tensors_in(self._values[source]) if source in self._held else ():
                    known[self._sizes.storage(tensor)] = self._held[source]
        parts = value if isinstance(value, tuple | list) else [value]
        found: list[list[int]] = [[] for _ in parts]
        for part, storages in zip(parts, found, strict=True):
            for tensor in tensors_in(part):
                key = self._sizes.storage(tensor)
                if key not in known:
                    known[key] = [self._allocate(maker, self._storage_bytes(tensor, name))]
                storages += known[key]
        if parts is value:
            self._items[name] = found
        return [storage for storages in found for storage in storages]

    def _storage_bytes(self, tensor: torch.Tensor, name: str) -> int:
        if tensor.layout is not torch.strided:
            self.unsized.append(name)
            return self._sizes.element_bytes(tensor)
        size = tensor.untyped_storage().nbytes()
        # A traced storage is empty if the graph frees it later by resizing it.
        size = size if type(size) is int else self._sizes.number(size)
        return size or self._sizes.element_bytes(tensor)

    def _allocate(self, maker: int, size: int) -> int:
        self.bytes.append(size)
        self.makers.append(maker)
        return len(self.bytes) - 1

    def _hold_transfers(self, footprints: Sequence[Footprint]) -> None:
        flying = {(i, s) for i, f in enumerate(footprints) if f.transfer for s in f.storages}
        for wait, launches in awaited_launches(footprints).items():
            for launch, storage in product(launches, footprints[wait].storages):
                if (launch, storage) in flying:
                    self.uses[wait] |= self.uses[launch]
                    flying.remove((launch, storage))
        for launch, _ in flying:
            self.uses[-1] |= self.uses[launch]
