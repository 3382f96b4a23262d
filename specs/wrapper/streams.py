"""The calls that order streams. `torch.ops.streams` knows streams and events by an index."""

from collections.abc import Callable

from schedproof.specs.ranks.program import HOST, Launch, Record, Synchronize, WaitEvent
from schedproof.specs.wrapper.invocation import Invocation
from schedproof.specs.wrapper.step import NotUnderstood
from schedproof.specs.wrapper.values import EventValue, StreamValue


def _index(call: Invocation, position: int) -> str:
    call.issuer.need_streams()
    if type(index := call.argument(position)) is not int:
        raise NotUnderstood("its stream or event is not given by a constant")
    return str(index)


def _event(call: Invocation) -> str:
    """Each call of a wrapper gets objects of its own, so an earlier call's event orders nothing."""
    return f"{_index(call, 0)} of call {call.issuer.calls}"


def _record(call: Invocation) -> None:
    call.issuer.issue(call.step, Record, event=_event(call), stream=_index(call, 1))


def _wait(call: Invocation) -> None:
    call.issuer.issue(call.step, WaitEvent, event=_event(call), stream=_index(call, 1))


def _synchronize_event(call: Invocation) -> None:
    call.issuer.issue(call.step, WaitEvent, event=_event(call))


def _follow(call: Invocation, follower: str, leader: str) -> None:
    mark = call.issuer.issue(call.step, stream=leader)
    call.issuer.issue(call.step, stream=follower, after=[mark.name])


def _synchronize_device(call: Invocation) -> None:
    issuer = call.issuer
    issuer.need_streams()
    launches = [each for each in issuer.instructions if isinstance(each, Launch)]
    if any(each.stream == HOST for each in launches):
        raise NotUnderstood("it synchronises the device after a transfer on the CPU")
    if launches:
        issuer.assumptions["synchronising the device ends its transfers, as on NCCL"] = None
    issuer.issue(call.step, Synchronize)


def _record_stream(call: Invocation) -> None:
    call.issuer.recorded[call.tensor().storage].add(_index(call, 1))
    call.issuer.issue(call.step)  # so that `a and b` refuses it, as a call that may not run


def _new_event(call: Invocation) -> EventValue:
    call.issuer.need_streams()
    return EventValue(call.issuer.unique("an event"))


def _current(call: Invocation) -> StreamValue:
    return StreamValue(call.issuer.stream)


def call_on_event(event: EventValue, method: str, call: Invocation) -> None:
    stream = call.argument(1, "stream", _current(call))
    if method not in ("record", "wait", "synchronize") or not isinstance(stream, StreamValue):
        raise NotUnderstood("this use of an event is not known")
    kind = Record if method == "record" else WaitEvent
    held = HOST if method == "synchronize" else stream.name
    call.issuer.issue(call.step, kind, event=event.name, stream=held)


STREAM_CALLS: dict[str, Callable[[Invocation], object]] = {
    "streams.record_event": _record,
    "streams.wait_event": _wait,
    "streams.sync_dealloc": _wait,
    "streams.synchronize_event": _synchronize_event,
    "streams.wait_stream": lambda call: _follow(call, _index(call, 0), _index(call, 1)),
    "streams.synchronize_stream": lambda call: _follow(call, HOST, _index(call, 0)),
    "streams.synchronize_device": _synchronize_device,
    "streams.record_stream": _record_stream,
    "torch.cuda.synchronize": _synchronize_device,
    "torch.xpu.synchronize": _synchronize_device,
    "torch.Event": _new_event,
    "torch.cuda.current_stream": _current,
    "torch.xpu.current_stream": _current,
    "torch._C._cuda_getCurrentRawStream": _current,
    "torch._C._xpu_getCurrentRawStream": _current,
    "torch._dynamo.graph_bytecode_inputs.get_external_object_by_index": (
        lambda call: StreamValue(_index(call, 0))
    ),
}
