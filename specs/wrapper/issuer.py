"""Collects a rank's instructions, and keeps what torch would: its streams and its lists of works.

Most wrappers use one stream, and then all that matters is the order of their lines. So a rank is
first read with everything on the host. Anything that lets the host or a second stream run ahead
raises `NeedsStreams`, and the rank is read again with a queue for each stream.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.program import (
    HOST,
    Allocate,
    Free,
    Instruction,
    Launch,
    Listed,
    Operator,
    Wait,
)
from schedproof.specs.wrapper.step import NotUnderstood, WrapperStep
from schedproof.specs.wrapper.values import StorageValue, TensorValue

#: The caller's stream. Streams are named by their index among the objects that Dynamo hands over.
CURRENT = "0"


class NeedsStreams(Exception):
    pass


class InPlaceGather(NamedTuple):
    """An all-gather whose input lies in its output's storage."""

    launch: Launch
    #: How many inputs would fit between the start of the output and its own, if that is known.
    part: float | None


def reading(tensors: Iterable[TensorValue]) -> list[Access]:
    return [Access(place, Mode.READ) for tensor in tensors for place in tensor.places()]


def writing_to(tensors: Iterable[TensorValue]) -> list[Access]:
    return [Access(place, Mode.WRITE) for tensor in tensors for place in tensor.places()]


class Issuer:
    def __init__(self, *, has_streams: bool) -> None:
        self.has_streams = has_streams
        #: How many wrappers have returned.
        self.calls = 0
        self.instructions: list[Instruction] = []
        self.assumptions: dict[str, None] = {}
        self.gathers: list[InPlaceGather] = []
        #: For each storage, the variables that reuse it, each with the number of instructions then.
        self.reuses: dict[str, list[tuple[int, WrapperStep]]] = defaultdict(list)
        #: The current stream, and whether a device guard is entered.
        self.stream, self.guarded = CURRENT, False
        self.device_index: object = None
        #: The streams that `record_stream` has named for each storage.
        self.recorded: dict[StorageValue, set[str]] = defaultdict(set)
        #: The launches that no wait has found, and the storages that each keeps alive.
        self.in_flight: dict[str, list[StorageValue]] = {}
        self._listed: dict[StorageValue, list[Listed]] = {}
        self._names: Counter[str] = Counter()
        #: The streams on which each buffer is used.
        self._touched: dict[str, set[str]] = defaultdict(set)
        self._ever_listed: set[StorageValue] = set()
        #: Each storage on the device, with the stream whose pool it goes back to.
        self._alive: dict[StorageValue, str] = {}
        #: For each stream, what has gone back to its pool since its last allocation.
        self._freed: dict[str, list[StorageValue]] = defaultdict(list)
        self._released_inputs: list[StorageValue] = []

    def unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}#{self._names[name]}"

    def need_streams(self) -> None:
        if not self.has_streams:
            raise NeedsStreams

    def stream_for(self, tensors: Iterable[TensorValue]) -> str:
        """Inductor leaves its device guard for work on the CPU."""
        devices = {tensor.storage.device for tensor in tensors}
        on_device = devices - {"cpu", None} or (self.guarded and devices != {"cpu"})
        return self.stream if self.has_streams and on_device else HOST

    def issue(self, step: WrapperStep, kind: type[Operator] = Operator, **fields: Any) -> Operator:
        operator = kind(name=self.unique(step.label), origin=step, **fields)
        self.instructions.append(operator)
        for place, _ in (*operator.accesses, *fields.get("transfer", ())):
            self._touched[place.buffer].add(operator.stream)
        return operator

    def issue_copy(
        self,
        step: WrapperStep,
        tensors: Sequence[TensorValue],
        accesses: Sequence[Access],
        *,
        blocks: bool,
    ) -> None:
        """For a call that may move data between the host and a device."""
        devices = {tensor.storage.device for tensor in tensors}
        if not blocks and (None in devices or len(devices) > 1):
            self.need_streams()
            # CUDA may make a copy block if its memory on the CPU is not pinned.
            storages = (tensor.storage for tensor in tensors)
            unsure = {each.name for each in storages if each.device == "cpu" and not each.pinned}
            accesses = [
                Access(place.or_nothing(f"whether {place.buffer} is pinned"), mode)
                if place.buffer in unsure
                else Access(place, mode)
                for place, mode in accesses
            ]
        copy = self.issue(step, stream=self.stream_for(tensors), accesses=accesses)
        if blocks and "cpu" in devices:
            self.hold_host(step, copy)

    def hold_host(self, step: WrapperStep, operator: Operator) -> None:
        """For a call that returns only once its operator has run."""
        if operator.stream != HOST:
            self.issue(step, after=[operator.name])

    def external(self, name: str, dtype: str | None, device: str | None) -> TensorValue:
        storage = StorageValue(self.unique(name), device, external=True)
        if device != "cpu":
            self._alive[storage] = CURRENT
        return TensorValue(storage, Place(storage.name), dtype)

    def allocate(
        self, step: WrapperStep, name: str, dtype: str | None, device: str | None
    ) -> TensorValue:
        storage = StorageValue(self.unique(name or step.label), device)
        tensor = TensorValue(storage, Place(storage.name), dtype)
        if (stream := self.stream_for([tensor])) == HOST:
            return tensor
        self._alive[storage] = stream
        self.instructions += [Free(buffer=each.name) for each in self._freed.pop(stream, ())]
        self.instructions.append(Allocate(buffer=storage.name, size=0, origin=step, stream=stream))
        if stream == CURRENT and self._released_inputs:
            cause = "whether the caller keeps {} alive, since a new buffer may get its memory"
            places = [Place(s.name).or_nothing(cause.format(s.name)) for s in self._released_inputs]
            self.issue(step, stream=stream, accesses=[Access(p, Mode.WRITE) for p in places])
            self._released_inputs = []
        return tensor

    def free_all_but(self, held: Iterable[TensorValue]) -> None:
        """A work keeps its tensors alive until it is awaited."""
        storages = {tensor.storage for tensor in held}.union(*self.in_flight.values())
        storages.update([other for storage in storages for other in storage.perhaps])
        for storage in [each for each in self._alive if each not in storages]:
            stream = self._alive.pop(storage)
            if recorded := self.recorded.get(storage):
                # The pool waits for the streams that were named, and for no other.
                if others := self._touched.get(storage.name, set()) - recorded - {stream, HOST}:
                    raise NotUnderstood(
                        f"{storage.name} is freed by here, and record_stream has not named stream "
                        f"{min(others)}, which uses it"
                    )
            elif storage.external:
                self._released_inputs.append(storage)
            else:
                self._freed[stream].append(storage)

    def list_work(
        self, launch: Operator, results: Sequence[TensorValue], inputs: Sequence[TensorValue]
    ) -> None:
        """torch lists a work under each result's storage, and a send also under its input's."""
        assert isinstance(launch, Launch)
        self.in_flight[launch.name] = [tensor.storage for tensor in (*results, *inputs)]
        for tensor in results:
            self._listed.setdefault(tensor.storage, []).append(Listed(launch.name))
            self._ever_listed.add(tensor.storage)
        for tensor in inputs if launch.call.collective == "isend" else ():
            self._listed.setdefault(tensor.storage, []).append(Listed(launch.name, by_input=True))

    def listed_works(self) -> list[tuple[str, Listed]]:
        return [(storage.name, each) for storage, works in self._listed.items() for each in works]

    def wait(self, step: WrapperStep, tensor: TensorValue) -> None:
        """It takes all that is listed under the tensor's storage, whichever view it is given."""
        own = tensor.storage
        finds = self._listed.pop(own, [])
        if (
            own.external
            and own not in self._ever_listed
            and not finds
            and own.name in self._touched
        ):
            raise NotUnderstood(
                f"it may wait for a transfer of the caller's into {own.name}, which is used above"
            )
        stream = self.stream_for([tensor])
        for each in finds:
            # Only this stream knows that the transfer has ended, so it counts as using its memory.
            for kept in self.in_flight.pop(each.launch, ()):
                for storage in (kept, *kept.perhaps):
                    self._touched[storage.name].add(stream)
        for storage, works in self._listed.items():
            if (own.perhaps or storage.perhaps) and own.may_be(storage):
                finds += [each._replace(doubt=own.doubt or storage.doubt) for each in works]
        self.issue(step, Wait, stream=stream, finds=finds)

    def hand_over(self, step: WrapperStep, tensors: Sequence[TensorValue]) -> None:
        """Once a wrapper returns, its caller may read or write its inputs and its results.

        Its allocations may get the memory of all else. The caller may also wait first, which no
        wrapper shows. So such a race is never sure.
        """
        if self.has_streams:
            self.free_all_but(tensors)
        storages = [tensor.storage for tensor in tensors]
        cause = (
            "whether the caller waits before it uses {}, which is still in use at the return, {}"
        )
        accesses: dict[str, list[Access]] = {CURRENT if self.has_streams else HOST: []}
        for each in dict.fromkeys(s for storage in storages for s in (storage, *storage.perhaps)):
            place = Place(each.name).or_nothing(cause.format(each.name, step.source_line()))
            stream = CURRENT if self.has_streams and each.device != "cpu" else HOST
            accesses.setdefault(stream, []).append(Access(place, Mode.WRITE))
        for each in self._freed[CURRENT]:
            place = Place(each.name).or_nothing(
                f"whether the caller waits before it allocates, since {each.name} is freed and "
                f"still in use at the return, {step.source_line()}"
            )
            accesses[CURRENT].append(Access(place, Mode.WRITE))
        for stream, own in accesses.items():
            self.issue(step, stream=stream, accesses=own)
        self._alive.clear()
        self._freed.clear()
        self.calls += 1
