"""Runs one operator that touches data, and records it."""

from typing import Any

import torch
from torch import Tensor

from schedproof.recorder.blocks import block_in
from schedproof.recorder.cuda.generators import drawing_on_device
from schedproof.recorder.cuda.storages import note_moved
from schedproof.recorder.host import guessed, note_hollow
from schedproof.recorder.operators import accesses, hollow
from schedproof.recorder.operators.copies import copied
from schedproof.recorder.operators.operands import Touched, operands_of, tensors_in
from schedproof.recorder.operators.traits import Conduct, Traits, argument
from schedproof.recorder.sites import site
from schedproof.specs.recording.events import Pool

_META = torch.device("meta")
_PRIME = 4093


class OperatorCall:
    __slots__ = ("args", "kwargs", "operands", "operator", "tensors", "traits")

    def __init__(
        self,
        operator: Any,
        traits: Traits,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tensors: list[Tensor],
    ) -> None:
        self.operator, self.traits, self.args, self.kwargs = operator, traits, args, kwargs
        self.tensors = tensors
        self.operands = operands_of(tensors)

    def record(self, placing: str | None, *, hollowing: bool) -> Any:
        """`placing` is where the program asked for the results. `hollowing` is `--hollow`."""
        traits, args, kwargs, operands = self.traits, self.args, self.kwargs, self.operands
        conduct, name = traits.conduct, traits.name
        device = void = False
        presumed = placing is None
        for _, block in operands:
            device |= block.memory == "device"
            void |= block.hollow
            presumed &= block.presumed
        reads = operands if traits.reads and conduct is not Conduct.ALLOCATES else []
        void &= bool(reads)
        memory = self._memory(placing, device)
        device = memory == "device" or (device and bool(reads))
        active = traits.switch is None or bool(argument(traits.switch, args, kwargs))
        writes = self._written() if traits.writes and active else []
        sizes = [t.untyped_storage().nbytes() for t, _ in writes] if traits.resizes else ()
        if writes:
            targets = {id(tensor) for tensor, _ in writes}
            reads = [operand for operand in reads if id(operand[0]) not in targets]
            if void and traits.overwrites and not any(block.hollow for _, block in reads):
                void = not all(_is_whole(tensor) for tensor, _ in writes)

        if traits.counts or name in accesses.MASKED_PUTS:
            sizing = accesses.counted(traits, args, kwargs)
            accesses.host_waits(sizing)
            if any(block.hollow for _, block in sizing):
                guessed(name)
        if void or hollowing:
            result, void = self._run_hollow(device and active, void=void, hollowing=hollowing)
        else:
            try:
                result = self._run(device and active)
            except NotImplementedError:
                # Only CUDA has this kernel. Its results are then hollow, if their shapes are known.
                found = hollow.outline(self.operator, traits, args, kwargs) if device else None
                if found is None:
                    raise
                result, void = found.filled(self.tensors), True

        place = site()
        if sizes:
            writes = [_regrown(*pair) for pair in zip(writes, sizes, strict=True)]
        for tensor, block in writes:
            block.hollow = void or (block.hollow and not traits.overwrites)
            if void and block.memory != "device":
                note_hollow(tensor.untyped_storage())
        results = [result] if type(result) is Tensor else tensors_in([result])
        fresh = accesses.allocate(
            results, memory, place, presumed=presumed and not memory, hollow=void
        )
        if conduct is Conduct.ALLOCATES:
            return result
        # The other end of a copy may be a number, or a meta tensor.
        if conduct is Conduct.COPIES and reads and (writes or fresh):
            self._copied(place, fresh, writes)
        elif not device:
            accesses.ran_on_host(name, place, reads, writes + fresh)
        else:
            accesses.ran_on_device(name, place, reads, writes + fresh)
            if traits.answers and accesses.compares_values(name, args):
                accesses.host_waits(reads)
        return result

    def _memory(self, placing: str | None, device: bool) -> Pool | None:
        if placing == "device" or (placing is None and device):
            return "device"
        name = self.traits.name
        # Torch gives a pinned target to a copy from the device that must not block.
        staged = device and name == "_to_copy" and self.kwargs.get("non_blocking")
        return "pinned" if placing == "pinned" or staged or name == "_pin_memory" else None

    def _written(self) -> list[Touched]:
        given = [argument(parameter, self.args, self.kwargs) for parameter in self.traits.writes]
        if len(given) == 1 and self.operands and given[0] is self.operands[0][0]:
            return self.operands[:1]
        return operands_of(tensors_in(given))

    def _run(self, device: bool) -> Any:
        if device and self.traits.random:
            with drawing_on_device(self.kwargs):
                return self.traits.kernel(*self.args, **self.kwargs)
        return self.traits.kernel(*self.args, **self.kwargs)

    def _run_hollow(self, device: bool, *, void: bool, hollowing: bool) -> tuple[Any, bool]:
        """The result, and whether its values are missing. `void` says that an operand's are."""
        traits = self.traits
        if traits.answers:
            if not void:
                return self._run(device), False
            guessed("item" if traits.name == "_local_scalar_dense" else traits.name)
            return hollow.guess(traits.name, self.tensors[0]), True
        on_meta = len(self.operands) < len(self.tensors) and "device" not in self.kwargs
        if traits.conduct is Conduct.ALLOCATES or on_meta or self.kwargs.get("device") == _META:
            return self._run(device), False
        large = hollowing and traits.reads and any(hollow.is_large(t) for t, _ in self.operands)
        # What is made from small operands is small, but a factory's result may be anything.
        if void or large or not (self.operands and traits.reads):
            found = hollow.outline(self.operator, traits, self.args, self.kwargs)
            if found is not None and (void or large or found.large):
                result = found.filled(self.tensors)
                if traits.random:
                    self._skip_draws(device, result)
                return result, True
        if void:
            hollow.settle(self.operands)
        return self._run(device), void

    def _skip_draws(self, device: bool, result: Any) -> None:
        """Ranks whose real draws would have left their generators apart must not now agree."""
        if device:
            with drawing_on_device(self.kwargs):
                return
        count = sum(tensor.numel() for tensor in tensors_in([result]))
        torch.rand(1 + count % _PRIME, generator=self.kwargs.get("generator"))

    def _copied(self, place: int, fresh: list[Touched], writes: list[Touched]) -> None:
        name, args = self.traits.name, self.args
        if writes:
            targets, sources = writes, operands_of(tensors_in(args[1:2]))
            blocking = not (len(args) > 2 and args[2])
        else:
            targets, sources = fresh, self.operands
            blocking = not self.kwargs.get("non_blocking")
        pairs = list(zip(sources, targets, strict=False))
        if all(block.memory == "device" for pair in pairs for _, block in pair):
            accesses.ran_on_device(name, place, sources, targets)
            return
        for source, target in pairs:
            copied(name, place, source, target, blocking=blocking)


def _is_whole(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _regrown(operand: Touched, size: int) -> Touched:
    """A storage that has grown has moved."""
    tensor, _ = operand
    storage = tensor.untyped_storage()
    if storage.nbytes() == size:
        return operand
    note_moved(storage, size)
    return tensor, block_in(storage)
