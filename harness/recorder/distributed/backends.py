"""One back end of one group. Every launch passes through here, into the trace and to the relay."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import torch

from schedproof.recorder.arrivals import land_results
from schedproof.recorder.blocks import block_of, on_device
from schedproof.recorder.distributed.calls import GroupCall
from schedproof.recorder.distributed.deliveries import Delivery
from schedproof.recorder.distributed.futures import before_use
from schedproof.recorder.distributed.hazards import check_layout, check_overlap, watch_arrays
from schedproof.recorder.distributed.labels import labels
from schedproof.recorder.distributed.link import link
from schedproof.recorder.distributed.shelves import Shelf
from schedproof.recorder.distributed.works import RecordedWork, StartedWork
from schedproof.recorder.job import Stopped
from schedproof.recorder.sites import site
from schedproof.recorder.trace import fresh_number, thread, trace
from schedproof.specs.recording.events import (
    HOST_STREAM,
    AwaitedWork,
    Backend,
    Destroyed,
    NewGroup,
    Started,
    Unmodelled,
)

#: torch uses its names again after `destroy_process_group`.
_namesakes: Counter[tuple[str, tuple[int, ...], str]] = Counter()


class BackendOptions:
    """Takes the settings of `ProcessGroupNCCL.Options`. None of them changes any order."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = SimpleNamespace()
        self._timeout = timedelta(minutes=10)


class RecordedBackend:
    kind: ClassVar[Backend]
    Options = _Options = BackendOptions
    supports_splitting = True
    supports_tensor_alloc = supports_shrinking = supports_time_estimate = False
    uid: int
    options: BackendOptions
    #: Sends, receives and collectives that wait for the end of a coalescing manager.
    batch: list[tuple[GroupCall, bool]] | None
    _members: tuple[int, ...]
    _meeting: str
    _eager: bool
    _blocks: bool
    _launches: Counter[str]
    #: The number of the latest work.
    _latest: int | None = None

    def __init__(self, *args: object, **kwargs: object) -> None:
        link.give_up(f"a back end for {self.kind} that was made without new_group")

    @classmethod
    def of(cls, name: str, members: tuple[int, ...], *, eager: bool) -> Self:
        self = object.__new__(cls)
        _namesakes[name, members, cls.kind] += 1
        if (count := _namesakes[name, members, cls.kind]) > 1:
            name = f"{name} #{count}"
        self.uid, self.options, self.batch = fresh_number(), BackendOptions(), None
        self._members, self._eager, self._launches = members, eager, Counter()
        # The hash of a tuple of integers is the same in every process.
        self._meeting = f"{cls.kind} {name} {hash(members)}"
        self._blocks = cls.kind == "nccl" and any(
            os.environ.get(variable, "").lower() in ("1", "y", "yes", "t", "true")
            for variable in ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")
        )
        trace.add(NewGroup(self.uid, name, members, cls.kind, eager, site()))
        if eager or cls.kind == "gloo":
            # Connecting waits for everybody, and a script may count on that for its files.
            Delivery(self._meeting, members, GroupCall(collective="connect")).fetch(can_go_on=True)
        return self

    def name(self) -> str:
        return self.kind

    def rank(self) -> int:
        return self._members.index(link.job.rank)

    def size(self) -> int:
        return len(self._members)

    @property
    def supports_coalescing(self) -> bool:
        return self.kind == "nccl"

    def _get_sequence_number_for_group(self) -> int:
        return self._launches[""]

    def _ignore(self, *args: object) -> None:
        """Timeouts and the like, which a recording has no use for."""

    set_timeout = _set_default_timeout = _add_ephemeral_timeout = _ignore
    _set_sequence_number_for_group = _group_start = _group_end = _ignore

    def shutdown(self) -> None:
        """NCCL first lets its launches end. A rank that has been told to end gets no such wait."""
        if self.kind != "nccl" or _is_ending():
            return
        if self._latest is not None:
            trace.add(AwaitedWork(self._latest, HOST_STREAM, site()))
        if self._latest is not None or self._eager:
            trace.add(Destroyed(self.uid, site()))

    def abort(self) -> None:
        if self._latest is not None and not _is_ending():
            trace.add(Unmodelled("an abort of a process group", site()))

    def submit(self, call: GroupCall, *, asynchronous: bool) -> RecordedWork:
        if self.batch is None:
            return self._launch([call], asynchronous=asynchronous, coalesced=False)
        self.batch.append((call, asynchronous))
        return RecordedWork()

    def end_batch(self) -> RecordedWork:
        batch, self.batch = self.batch, None
        if not batch:
            return RecordedWork()
        # As in torch, the last call decides.
        return self._launch([call for call, _ in batch], asynchronous=batch[-1][1], coalesced=True)

    def _launch(
        self, calls: Sequence[GroupCall], *, asynchronous: bool, coalesced: bool
    ) -> RecordedWork:
        if link.stopped:
            link.stop()
        nccl, number = self.kind == "nccl", fresh_number()
        tensors = [tensor for call in calls for tensor in call.tensors]
        before_use(tensors)
        land_results(tensors)
        with torch._C.DisableTorchFunction():
            # What C++ makes from a tensor's options looks like a host tensor. NCCL takes none.
            strays = [tensor for tensor in tensors if nccl and not on_device(tensor)]
            for tensor in strays:
                block_of(tensor, "device")
            device = nccl or any(map(on_device, tensors))
            for call in calls:
                check_overlap(call, self.rank(), self.size())
                check_layout(call, nccl=nccl)
                if device and not nccl and call.is_message:
                    trace.add(Unmodelled("a gloo send or receive of device memory", site()))
            operations = tuple(call.operation() for call in calls)
            batched = coalesced and any(call.is_message for call in calls)
            stream = thread.stream if device else HOST_STREAM
            trace.add(
                Started(
                    number, self.uid, stream, site(), operations, asynchronous, batched, labels()
                )
            )
            deliveries = [Delivery(*self._meet(call, batched=batched), call) for call in calls]
            shelved = [call for call in calls if device and not (nccl and call.is_message)]
            shelf = Shelf(number, [tensor for call in shelved for tensor in call.tensors])
        for delivery in deliveries:
            delivery.expect()
        launch = StartedWork(
            number=number,
            shelf=shelf,
            deliveries=[
                d for d, c in zip(deliveries, calls, strict=True) if c.collective != "isend"
            ],
            nccl=nccl,
            device=device,
            messages=any(call.is_message for call in calls),
            barrier=calls[0].collective == "barrier",
            read_unseen=bool(strays),
            coalesced=coalesced,
        )
        self._latest = number
        if not asynchronous:
            RecordedWork(launch).wait()
            return RecordedWork()
        if not nccl:
            watch_arrays(calls[0], lambda: launch.awaited)
        return RecordedWork(launch, () if coalesced else calls[0].results, blocks=self._blocks)

    def _meet(self, call: GroupCall, *, batched: bool) -> tuple[str, tuple[int, ...]]:
        """The name and the members of the meeting that a call joins: the next one of its lane."""
        lane, members = "", self._members
        if call.is_message and call.peer is not None:
            ends = link.job.rank, members[call.peer]
            members = ends if call.collective == "isend" else ends[::-1]
            # NCCL ignores tags, but has a communicator for each pair beside the group's.
            channel = (batched or self._eager) if self.kind == "nccl" else call.tag
            lane = f"{members} {channel}"
        counter = lane and f"{lane} {call.collective}"
        self._launches[counter] += 1
        return f"{self._meeting} {lane} {self._launches[counter]}", members


def _is_ending() -> bool:
    """The script's `finally` blocks run because the recorder has ended it."""
    return link.stopped or isinstance(sys.exc_info()[1], Stopped)


class RecordedNccl(RecordedBackend):
    kind = "nccl"
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)
    NCCLConfig: ClassVar[Any] = SimpleNamespace


class RecordedGloo(RecordedBackend):
    kind = "gloo"
