"""What a wrapper's variables may hold, beside Python's own numbers, strings and lists."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from schedproof.specs.plan.task import LIMIT
from schedproof.specs.ranks.place import Place
from schedproof.specs.ranks.region import WHOLE, Region, strided
from schedproof.specs.wrapper.step import NotUnderstood

StatedSizes = tuple[int | None, ...]

_BASES = count()
_BITS = re.compile(r"(?:b?float|u?int|complex)(8|16|32|64|128)(?:_\w+)?")


@dataclass(frozen=True, eq=False)
class RunTimeValue:
    """A number, or some other value without memory, that is known only when the wrapper runs."""

    text: str


@dataclass(frozen=True)
class Dotted:
    """Something imported, by its full name."""

    name: str


@dataclass(frozen=True)
class StreamValue:
    name: str


@dataclass(frozen=True, eq=False)
class EventValue:
    name: str


@dataclass(frozen=True)
class DeviceGuard:
    index: object


@dataclass(eq=False)
class StorageValue:
    #: No other storage of the rank has this name.
    name: str
    device: str | None
    #: In bytes. Where the type of its elements is not known, each counts as one byte.
    size: int | None = None
    #: The caller has it too, as an input or a constant.
    external: bool = False
    pinned: bool = False
    #: The storages that it may really be, with the fact that would settle that.
    perhaps: tuple["StorageValue", ...] = ()
    doubt: str = ""

    def may_be(self, other: "StorageValue") -> bool:
        return not {self, *self.perhaps}.isdisjoint((other, *other.perhaps))


@dataclass(eq=False)
class TensorValue:
    """It is changed in place where the real tensor is, so all its variables see the change."""

    storage: StorageValue
    place: Place
    dtype: str | None = None
    shape: StatedSizes | None = None
    #: In bytes.
    offset: int | None = 0

    def places(self) -> list[Place]:
        storage = self.storage
        return [self.place, *(Place(s.name).or_nothing(storage.doubt) for s in storage.perhaps)]

    def state_layout(self, shape: object, strides: object) -> None:
        self.shape = sizes_of(shape)
        if self.place == Place(self.storage.name) and self.storage.size is None:
            region = self._region(0, self.shape, sizes_of(strides))
            self.storage.size = region[0].stop if region else None

    def restrided(self, shape: object, strides: object, shift: object) -> "TensorValue":
        """A view that begins `shift` elements after this one."""
        sizes, whole = sizes_of(shape), Place(self.storage.name)
        offset = None
        if type(shift) is int and self.offset is not None:
            offset = self.offset + shift * item_size(self.dtype)
        if not (found := self._region(offset, sizes, sizes_of(strides))):
            # Views that are spelt alike are the same bytes, if their bases begin at one place.
            base = f"at {self.offset}" if self.offset is not None else f"of {next(_BASES)}"
            spelling = _spelt(base, self.dtype, shape, strides, shift)
            place = whole.part(spelling, f"which bytes of {whole.buffer} a view has at run time")
        elif not found[1]:
            cause = f"which bytes of {whole.buffer} a view with crossing strides has"
            place = Place(whole.buffer, found[0]).part(_spelt(shape, strides), cause)
        else:
            region = found[0]
            entire = region.length and region == Region(0, self.storage.size or 0)
            place = Place(whole.buffer, WHOLE if entire else region)
        return TensorValue(self.storage, place, self.dtype, sizes, offset)

    def retyped(self, dtype: str | None) -> "TensorValue":
        """The same bytes. Offsets that count an unknown type's elements say nothing of others."""
        known = is_sized(dtype) and is_sized(self.dtype)
        shape = self.shape if known and item_size(dtype) == item_size(self.dtype) else None
        return TensorValue(self.storage, self.place, dtype, shape, self.offset if known else None)

    def _region(
        self, offset: int | None, shape: StatedSizes, strides: StatedSizes
    ) -> tuple[Region, bool] | None:
        if len(shape) != len(strides):
            raise NotUnderstood("its sizes and its strides differ in number")
        counts, steps = ([n for n in each if n is not None] for each in (shape, strides))
        if offset is None or offset < 0 or len(counts) + len(steps) < 2 * len(shape):
            return None
        found = strided(offset, item_size(self.dtype), counts, steps)
        return found if found[0].stop < LIMIT else None


@dataclass(eq=False)
class ResultList:
    """An operator's results, whose number is not known. Each is made when it is first asked for."""

    #: It is given the variable that takes the result.
    make: Callable[[str], TensorValue]
    items: dict[int, TensorValue] = field(default_factory=dict)


def tensors_in(value: Any) -> list[TensorValue]:
    found, pending, seen = [], [value], set()
    while pending:
        each = pending.pop()
        if isinstance(each, TensorValue):
            found.append(each)
        elif isinstance(each, list | tuple | ResultList) and id(each) not in seen:
            seen.add(id(each))
            pending += each.items.values() if isinstance(each, ResultList) else reversed(each)
    return found


def tensor_of(value: object) -> TensorValue:
    if not isinstance(value, TensorValue):
        raise NotUnderstood("a tensor is needed here")
    return value


def sizes_of(value: object) -> StatedSizes:
    if not isinstance(value, list) or len(value) > 64:
        raise NotUnderstood("a list of at most 64 sizes is needed here")
    return tuple(size if type(size) is int and size >= 0 else None for size in value)


def dtype_of(value: object) -> str | None:
    return value.name.removeprefix("torch.") if isinstance(value, Dotted) else None


def device_of(value: object) -> str | None:
    """The type of a device, which is spelt as a string such as "cuda:0"."""
    return value.partition(":")[0] if isinstance(value, str) else None


def is_sized(dtype: str | None) -> bool:
    return dtype == "bool" or _BITS.fullmatch(dtype or "") is not None


def item_size(dtype: str | None) -> int:
    found = _BITS.fullmatch(dtype or "")
    return int(found[1]) // 8 if found else 1


def _spelt(*parts: object) -> str:
    flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
    words = (each.text if isinstance(each, RunTimeValue) else each for each in flat)
    return " ".join(str(word) for word in words if isinstance(word, int | str))
