"""Futures of works, and of the callbacks that are chained to them.

To torch, each is complete from the start. What a real one would wait for is its `arrival`.
C++, such as DDP's reducer, waits for a future without telling Python. So it finds fresh aliases of
the result there, and the first operator on one of them counts as the wait. Python gets the tensors
themselves, so that `value()` with no `wait()` does not pass for one.
"""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from schedproof.recorder.blocks import block_of, on_device, quietly
from schedproof.recorder.cuda.polling import Poll
from schedproof.recorder.cuda.streams import Stream, await_mark, new_mark
from schedproof.recorder.trace import fresh_number, thread, trace
from schedproof.specs.recording.events import HandedOff, TookOver, UsedOn

#: Holds the host, or the current stream, until a value is there.
Arrival = Callable[[], None]
#: By the `id` of an alias that has not been used yet.
_aliases: dict[int, tuple[Arrival, "weakref.ref[Tensor]"]] = {}


class RecordedFuture(torch.futures.Future[Any]):
    def __init__(self, value: Any, arrival: Arrival, *, holds_host: bool, device: bool) -> None:
        """gloo's futures hold the host. One that knows the `device` holds the current stream."""
        super().__init__()
        buffers = _device_buffers(value) if device else []

        def arrive() -> None:
            arrival()
            for buffer in buffers:
                trace.add(UsedOn(buffer, thread.stream))

        self._value, self._arrive = value, arrive
        self.holds_host, self._device = holds_host, device
        self._waited, self._poll = False, Poll("done")
        self.set_result(tree_map_only(Tensor, self._alias, value))

    def _alias(self, tensor: Tensor) -> Tensor:
        with quietly():
            alias = tensor.detach() if type(tensor) is Tensor else tensor.data
        key, aliases = id(alias), _aliases
        aliases[key] = self._arrive, weakref.ref(alias, lambda _: aliases.pop(key, None))
        return alias

    def value(self) -> Any:
        return self._value

    def wait(self) -> Any:
        self._arrive()
        self._waited = True
        return self._value

    def done(self) -> bool:
        """NCCL's futures are done at once. To say so of gloo's, the host must have waited."""
        if self.holds_host and not self._waited and self._poll.is_done(sys._getframe(1)):
            self.wait()
        return self._waited or not self.holds_host

    def then(self, callback: Callable[[Any], Any]) -> "RecordedFuture":
        """gloo runs a callback on a thread of its own, and CUDA gives it a stream of its own.

        Here it runs at once, so the recording waits for the collective at this point.
        """
        mark = None
        with ExitStack() as stack:
            ended = stack.enter_context(_another_thread()) if self.holds_host else None
            if self._device:
                stack.enter_context(Stream())
            self._arrive()
            value = callback(self)
            # A future has an event only for the devices on which its value's tensors lie.
            if self._device and _device_buffers(value):
                mark = new_mark(thread.stream)

        def arrival() -> None:
            if ended is not None:
                trace.add(TookOver(ended))
            if mark is not None:
                await_mark(mark, thread.stream)

        return RecordedFuture(value, arrival, holds_host=self.holds_host, device=self._device)

    def add_done_callback(self, callback: Callable[[Any], Any]) -> None:
        self.then(callback)


def _device_buffers(value: Any) -> list[int]:
    tensors = [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
    return [block_of(tensor).number for tensor in tensors if on_device(tensor)]


@contextmanager
def _another_thread() -> Iterator[int]:
    """The events inside are a new thread's. Gives the handoff with which that thread ends."""
    began, ended, caller = fresh_number(), fresh_number(), thread.number
    trace.add(HandedOff(began))
    thread.number = fresh_number()
    try:
        trace.add(TookOver(began))
        yield ended
        trace.add(HandedOff(ended))
    finally:
        thread.number = caller


def before_use(tensors: Iterable[Tensor]) -> None:
    """Call it before every operator, views included."""
    if _aliases:
        for tensor in tensors:
            if (found := _aliases.pop(id(tensor), None)) is not None:
                found[0]()


def collect_all(futures: list[Any], plain: Callable[[list[Any]], Any]) -> Any:
    """As in torch, its wait holds no stream: only a wait for each of the futures does."""
    if not any(isinstance(future, RecordedFuture) for future in futures):
        return plain(futures)
    others = plain([future for future in futures if not isinstance(future, RecordedFuture)])
    ours = [future for future in futures if isinstance(future, RecordedFuture)]

    def arrival() -> None:
        others.wait()
        for future in ours:
            if future.holds_host:
                future.wait()

    holds_host = any(future.holds_host for future in ours)
    return RecordedFuture(list(futures), arrival, holds_host=holds_host, device=False)
