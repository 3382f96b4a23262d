"""The values of a collective: what a launch posts, and how the results reach their tensors.

A delivery keeps no tensor alive, since that would move a free.
"""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import torch
from torch import Tensor

from schedproof.recorder.arrivals import bounds, due
from schedproof.recorder.blocks import LARGE, block_in, block_of, quietly
from schedproof.recorder.distributed.calls import GroupCall
from schedproof.recorder.distributed.link import link
from schedproof.recorder.host import note_hollow
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.recorder.wire import Fetch, Portion, Post, Reply
from schedproof.specs.recording.events import Guessed

_FOLDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "avg": torch.add,
    "premul_sum": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}
#: While `values_stand_in` is in force on this thread.
_trust = threading.local()


class _Target:
    """Where a tensor lies, for as long as something else keeps its storage."""

    def __init__(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        self.storage, self.key = weakref.ref(storage), id(storage)
        self.dtype, self.size = tensor.dtype, tensor.nbytes
        self.layout = int(tensor.storage_offset()), tensor.shape, tensor.stride()
        self.start, self.end = bounds(tensor)

    def fill(self, data: memoryview | None, *, hollow: bool) -> None:
        storage = self.storage()
        if storage is None or not self.size or storage.nbytes() < self.end:
            return
        if data is not None:
            tensor = torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)
            tensor.copy_(torch.frombuffer(bytearray(data), dtype=self.dtype).view(tensor.shape))
        if hollow or self.size == storage.nbytes():
            block_in(storage).hollow = hollow
        if hollow:
            note_hollow(storage)


class Delivery:
    """One member's side of a meeting, from its post until its results have landed."""

    def __init__(self, meeting: str, members: tuple[int, ...], call: GroupCall) -> None:
        self._meeting = meeting
        self._collective, self._reduction = call.collective, call.reduction.name
        self._sources, self._takes = call.sources, call.takes
        self._lock = threading.Lock()
        self._trusts = getattr(_trust, "given", False)
        self.done = False
        with quietly():
            hollow = any(block_of(tensor).hollow for tensor in call.reads)
            self._too_large = link.job.hollow and any(
                tensor.numel() > LARGE
                and (hollow or tensor.is_floating_point() or block_of(tensor).hollow)
                for tensor in call.tensors
            )
            self._targets = [_Target(tensor) for tensor in call.writes] if call.sources else []
            shares = [Portion(None, True)] if self._too_large else _shares(call, hollow=hollow)
        link.send(Post(meeting, members, call.signature(), shares, bool(call.sources)))

    def expect(self) -> None:
        """From now on, a touch of its results waits for them."""
        for key in {target.key for target in self._targets}:
            due.setdefault(key, []).append(self)

    def fills(self, storage: torch.UntypedStorage, start: int, end: int) -> bool:
        return any(
            target.storage() is storage and max(start, target.start) < min(end, target.end)
            for target in self._targets
        )

    def fetch(self, *, can_go_on: bool) -> None:
        """Waits for all members. With `can_go_on`, only for as long as any rank can move."""
        with self._lock:
            if self.done:
                return
            answer = link.ask(Fetch, self._meeting, can_go_on)
            if answer.reply is Reply.LATER:
                return
            if guessed := answer.reply is Reply.GUESS:
                trace.add(Guessed(f"the result of {self._collective}, in a stuck run", site()))
            if self._targets:
                with quietly():
                    self._land(answer.shares, guessed=guessed)
            self.done = True
            for key in {target.key for target in self._targets}:
                due[key].remove(self)
                if not due[key]:
                    del due[key]

    def _land(self, shares: dict[int, Portion], *, guessed: bool) -> None:
        given = [shares[source] for source in self._sources if source in shares]
        lacking = len(given) < len(self._sources) and (guessed or not self._trusts)
        hollow = lacking or any(share.hollow for share in given)
        size = sum(target.size for target in self._targets)
        data: bytes | None
        if self._too_large or any(share.values is None for share in given):
            data, hollow = None, True
        elif given:
            # The first member that gave something stands in for each that did not.
            values = [shares.get(source, given[0]).values or [] for source in self._sources]
            self._check_splits(shares)
            data = self._combined(values)[:size].ljust(size, b"\0")
        elif self._collective == "broadcast" and not guessed:
            # In place of a root that is not recorded, a member's own value is the best there is.
            data = None
        else:
            data = bytes(size)
        start = 0
        for target in self._targets:
            end = start + target.size
            target.fill(None if data is None else memoryview(data)[start:end], hollow=hollow)
            start = end

    def _check_splits(self, shares: dict[int, Portion]) -> None:
        """Only the taker knows how much it expects of each member of an all-to-all."""
        itemsize = self._targets[0].dtype.itemsize
        for source, share in shares.items() if self._takes else ():
            if sum(map(len, share.values or ())) != self._takes[source] * itemsize:
                link.stop()

    def _combined(self, values: Sequence[Sequence[bytes]]) -> bytes:
        columns = list(zip(*values, strict=True))
        if not self._reduction:
            return b"".join(part for column in columns for part in column)
        results = []
        for column, target in zip(columns, self._targets, strict=True):
            if target.size:
                parts = (torch.frombuffer(bytearray(part), dtype=target.dtype) for part in column)
                result = reduce(_FOLDS[self._reduction], parts)
                if self._reduction == "avg":
                    result = (result / len(column)).to(target.dtype)
                results.append(_bytes_of(result))
        return b"".join(results)


@contextmanager
def values_stand_in() -> Iterator[None]:
    """Inside, what stands in for the ranks that are not recorded is computed with, as if true."""
    before, _trust.given = getattr(_trust, "given", False), True
    try:
        yield
    finally:
        _trust.given = before


def _shares(call: GroupCall, *, hollow: bool) -> list[Portion]:
    if not call.reads:
        return []
    factor = call.reduction.factor

    def scaled(tensor: Tensor) -> Tensor:
        return tensor if factor is None else (tensor * factor).to(tensor.dtype)

    lists = call.cut() if call.cut else [call.reads]
    return [Portion([_bytes_of(scaled(tensor)) for tensor in parts], hollow) for parts in lists]


def _bytes_of(tensor: Tensor) -> bytes:
    """Not by `numpy`, after which a storage can never be resized."""
    data = bytearray(tensor.nbytes)
    if data:
        torch.frombuffer(data, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)
    return bytes(data)
