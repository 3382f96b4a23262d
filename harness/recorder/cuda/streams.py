"""Streams and events. They run nothing, and say in the trace what waits for what."""

import sys
from typing import Any, Self

import torch

from schedproof.recorder.cuda.devices import as_device, index_of, is_idle, use_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.polling import Poll
from schedproof.recorder.cuda.unmodelled import IPC, report_unmodelled
from schedproof.recorder.sites import site
from schedproof.recorder.trace import fresh_number, thread, trace
from schedproof.specs.recording.events import (
    DEFAULT_STREAM,
    HOST_STREAM,
    AwaitedMark,
    Marked,
    NewStream,
    Synchronized,
)

_REAL_STREAM, _REAL_EVENT = torch.Stream, torch.Event
_CUDA_DEVICE_TYPE = 1
#: For each stream, a number such that the host has waited for all its marks below that.
_passed: dict[int, int] = {}
#: For each stream, the trace's position just after the host last waited for all of it.
_drained_at: dict[int, int] = {}
#: A key of both, for a wait for the whole device.
_EVERY_STREAM = -1
_polls: dict[int, Poll] = {}


def new_mark(stream_number: int) -> int:
    mark = fresh_number()
    trace.add(Marked(mark, stream_number, site()))
    return mark


def await_mark(mark: int, stream_number: int) -> None:
    trace.add(AwaitedMark(mark, stream_number, site()))


def sync_stream(stream_number: int) -> None:
    """The host waits for the stream."""
    await_mark(new_mark(stream_number), HOST_STREAM)
    _note_drained(stream_number)


def has_passed(stream_number: int, number: int) -> bool:
    """The host has waited for what was on the stream when that fresh number was drawn."""
    return number < max(_passed.get(stream_number, 0), _passed.get(_EVERY_STREAM, 0))


def _note_drained(stream_number: int) -> None:
    _passed[stream_number], _drained_at[stream_number] = fresh_number(), trace.position


def _synchronize(device: Any = None) -> None:
    # Without `set_device`, a rank that works on cuda:1 waits here for the idle cuda:0.
    if not is_idle(index_of(device)):
        trace.add(Synchronized(site()))
        _note_drained(_EVERY_STREAM)


def _is_elsewhere(device: Any) -> bool:
    return device is not None and as_device(device).type != "cuda"


class GenericEvent:
    """`torch.Event`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is GenericEvent and _is_elsewhere(args[0] if args else kwargs.get("device")):
            return _REAL_EVENT(*args, **kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        device: Any = None,
        *,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> None:
        #: None until it is recorded. To wait for such an event does nothing, as on CUDA.
        self.mark: int | None = None
        self.device: torch.device | None = None
        self._stream = DEFAULT_STREAM
        self._poll = Poll()

    @property
    def event_id(self) -> int:
        return self.mark or 0

    def record(self, stream: "GenericStream | None" = None) -> None:
        stream = stream or _current_stream()
        self.device, self._stream, self._poll = stream.device, stream.use(), Poll()
        self.mark = new_mark(self._stream)

    def wait(self, stream: "GenericStream | None" = None) -> None:
        if self.mark is not None:
            await_mark(self.mark, (stream or _current_stream()).use())

    def synchronize(self) -> None:
        if self.mark is not None:
            await_mark(self.mark, HOST_STREAM)
            _passed[self._stream] = max(_passed.get(self._stream, 0), self.mark + 1)

    def query(self) -> bool:
        passed = self.mark is None or has_passed(self._stream, self.mark)
        done = passed or self._poll.is_done(sys._getframe(1))
        if done:
            self.synchronize()
        return done

    def elapsed_time(self, end_event: "GenericEvent") -> float:
        """Not zero, since programs divide by it."""
        return 1.0

    def ipc_handle(self) -> bytes:
        report_unmodelled(IPC)
        return bytes(64)

    @classmethod
    def from_ipc_handle(cls, device: Any, handle: bytes) -> Self:
        report_unmodelled(IPC)
        return cls()


class Event(GenericEvent):
    """`torch.cuda.Event`."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        super().__init__()

    @property
    def cuda_event(self) -> int:
        report_unmodelled("an event's raw handle")
        return self.event_id


class GenericStream:
    """`torch.Stream`. Two objects with one number are one stream."""

    device_type = _CUDA_DEVICE_TYPE

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is GenericStream and _is_elsewhere(args[0] if args else kwargs.get("device")):
            return _REAL_STREAM(*args, **kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        device: Any = None,
        priority: int = 0,
        *,
        stream_id: int | None = None,
        device_index: int | None = None,
        device_type: int | None = None,
    ) -> None:
        self.device_index = index_of(device if device_index is None else device_index)
        self.device = as_device(self.device_index)
        self.priority = priority
        if stream_id is None:
            self.number = fresh_number()
            trace.add(NewStream(self.number, site()))
        else:
            self.number = stream_id + DEFAULT_STREAM
        self._outer: list[tuple[int, int]] = []

    @property
    def stream_id(self) -> int:
        """Zero for the default stream."""
        return self.number - DEFAULT_STREAM

    @property
    def native_handle(self) -> int:
        """It is taken in order to launch work that no operator shows."""
        report_unmodelled("a stream's raw handle")
        return self.stream_id

    def use(self) -> int:
        """The stream's number, for work that is put on it."""
        use_device(self.device)
        return self.number

    def record_event(self, event: GenericEvent | None = None) -> GenericEvent:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: GenericEvent) -> None:
        event.wait(self)

    def wait_stream(self, stream: "GenericStream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        sync_stream(self.use())

    def query(self) -> bool:
        drained = trace.position in (_drained_at.get(self.number), _drained_at.get(_EVERY_STREAM))
        # `current_stream()` gives a new object each time.
        poll = _polls.setdefault(self.number, Poll())
        done = drained or poll.is_done(sys._getframe(1))
        if done:
            self.synchronize()
        return done

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        self._outer.append((thread.stream, index_of(None)))
        _set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        thread.stream, index = self._outer.pop()
        torch.cuda.set_device(index)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, GenericStream)
            and self.number == other.number
            and self.device == other.device
        )

    def __hash__(self) -> int:
        return self.number

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} stream_id={self.stream_id}>"


class Stream(GenericStream):
    """`torch.cuda.Stream`."""

    @property
    def cuda_stream(self) -> int:
        return self.native_handle

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None, **kwargs: Any) -> None:
        report_unmodelled("an external stream")
        super().__init__(device)


def _describe(number: int, index: int) -> tuple[int, int, int]:
    return number - DEFAULT_STREAM, index, _CUDA_DEVICE_TYPE


def _current_stream(index: int | None = None) -> Stream:
    number = DEFAULT_STREAM if is_idle(index_of(index)) else thread.stream
    return Stream(index, stream_id=number - DEFAULT_STREAM)


def _set_stream(stream: GenericStream) -> None:
    _set_stream_by_id(stream.stream_id, stream.device_index, stream.device_type)


def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    # Each device has a current stream, and the trace follows that of the rank's own.
    if stream_id:
        use_device(device_index)
    if not is_idle(device_index):
        thread.stream = stream_id + DEFAULT_STREAM
    torch.cuda.set_device(device_index)


def install() -> None:
    patch(torch, Stream=GenericStream, Event=GenericEvent)
    for module in (torch.cuda, torch.cuda.streams):
        patch(module, Stream=Stream, Event=Event, ExternalStream=ExternalStream)
    patch(
        torch._C,
        _cuda_getCurrentStream=lambda index: _describe(_current_stream(index).number, index),
        _cuda_getDefaultStream=lambda index: _describe(DEFAULT_STREAM, index),
        _cuda_getStreamFromExternal=lambda pointer, index: _describe(
            ExternalStream(pointer, index).number, index
        ),
        _cuda_getCurrentRawStream=lambda index: _current_stream(index).native_handle,
        _cuda_setStream=_set_stream_by_id,
        _cuda_synchronize=_synchronize,
        _accelerator_getStream=_current_stream,
        _accelerator_setStream=_set_stream,
        _accelerator_synchronizeDevice=lambda index: _synchronize(index),
    )
