"""What the lowering takes for granted of a trace. The recorder sees to it, and a file may not."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at
from schedproof.specs.ranks.program import PEERS
from schedproof.specs.recording import events as e
from schedproof.specs.text.prose import clipped, counted

#: Sizes and offsets, in bytes or in elements, stay below this, so that their sums fit 64 bits.
MAX_SIZE = 2**56
MAX_DIMENSIONS = 64

_ROOTED = ("broadcast", "reduce", "gather", "scatter")
_OTHERS = ("barrier", "all_reduce", "all_gather", "reduce_scatter", "all_to_all")

#: The field whose number each of these introduces.
_INTRODUCES: dict[type, str] = {
    e.CallSite: "site",
    e.Allocated: "buffer",
    e.NewStream: "stream",
    e.Marked: "mark",
    e.NewGroup: "group",
    e.Started: "work",
    e.HandedOff: "handoff",
}
#: Buffers are not among these, since one in pageable memory has no event of its own.
_NUMBERED = ("site", "stream", "mark", "group", "work", "handoff")


def check_trace(events: Sequence[e.TraceEvent], rank: int, world_size: int) -> None:
    """Raises `InputError` at the line of the first event that cannot follow those before it."""
    reader = _TraceChecker(rank, world_size)
    for line, event in enumerate(events, 1):
        try:
            reader.take(event)
        except InputError as error:
            raise error_at(line, f"{type(event).__name__}: {clipped(str(error))}") from None


class _TraceChecker:
    def __init__(self, rank: int, world_size: int) -> None:
        self._rank, self._world_size = rank, world_size
        self._known: dict[str, set[int]] = defaultdict(set)
        self._known["stream"] = {e.HOST_STREAM, e.DEFAULT_STREAM}
        self._group_sizes: dict[int, int] = {}

    def take(self, event: e.TraceEvent) -> None:
        own = _INTRODUCES.get(type(event))
        for field in event.__struct_fields__:
            if field == own:
                self._introduce(field, getattr(event, field))
            elif field in _NUMBERED:
                self._use(field, getattr(event, field))
        match event:
            case e.Ran():
                _check_extents(event.reads + event.writes)
            case e.Allocated():
                _check_sizes("its size", [event.size])
            case e.NewGroup():
                self._check_members(event.members)
                self._group_sizes[event.group] = len(event.members)
            case e.Started():
                if not event.operations:
                    raise InputError("it has no operation")
                for operation in event.operations:
                    self._check_operation(operation, self._group_sizes[event.group])

    def _introduce(self, field: str, number: int) -> None:
        if number in self._known[field]:
            raise InputError(f"there is a {field} {number} already")
        self._known[field].add(number)

    def _use(self, field: str, number: int) -> None:
        if number not in self._known[field]:
            raise InputError(f"no earlier line introduces {field} {number}")

    def _check_members(self, members: Sequence[int]) -> None:
        if self._rank not in members:
            raise InputError(f"rank {self._rank}, whose trace this is, is no member")
        if min(members) < 0 or max(members) >= self._world_size:
            raise InputError(f"a member is outside the world of {self._world_size:,}")
        if len(set(members)) < len(members):
            raise InputError("a member is listed twice")

    def _check_operation(self, operation: e.Operation, members: int) -> None:
        name, group = operation.collective, f"its group of {counted(members, 'rank')}"
        if name not in (*PEERS, *_ROOTED, *_OTHERS):
            raise InputError(f"no collective is named {name!r}")
        if operation.peer is None:
            if name in ("isend", *_ROOTED):  # a receive on gloo may take from any rank
                raise InputError(f"its {name} names no peer")
        elif not 0 <= operation.peer < members:
            raise InputError(f"the peer {operation.peer} is outside {group}")
        for splits in (operation.gives, operation.takes):
            if splits and len(splits) != members:
                raise InputError(f"it has {counted(len(splits), 'split')} for {group}")
            _check_sizes("a split", splits)
        for contents in operation.contents:
            _check_dimensions(contents.shape)
            _check_sizes("a tensor's size", [*contents.shape, prod(contents.shape)])
        if operation.site is not None:
            self._use("site", operation.site)
        _check_extents(operation.reads + operation.writes)


def _check_extents(extents: Sequence[e.Extent]) -> None:
    for extent in extents:
        _check_dimensions(extent.repeats)
        span = extent.length
        for count, stride in reversed(extent.repeats):
            # The search for overlaps rests on this, as `Region` says.
            if count < 1 or not 0 < span <= stride:
                raise InputError("an extent has rows that are empty, or that overlap")
            span += (count - 1) * stride
        strides = [stride for _, stride in extent.repeats]
        _check_sizes("an extent", [extent.start, span, *strides])


def _check_dimensions(dimensions: Sequence[object]) -> None:
    if len(dimensions) > MAX_DIMENSIONS:
        raise InputError(f"a tensor has more than {MAX_DIMENSIONS} dimensions")


def _check_sizes(what: str, numbers: Sequence[int]) -> None:
    if numbers and (min(numbers) < 0 or max(numbers) >= MAX_SIZE):
        raise InputError(f"{what} is negative, or not below the limit of 2**56")
