"""What can be checked of a ring when it is requested. Lowering checks the rest."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile

from schedproof.core.fusion.correspondence import match
from schedproof.core.fusion.domains import integer
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import (
    AxisKind,
    FusionTensor,
    MemoryType,
    ParallelType,
    Ring,
)

_ROUTES = (
    (MemoryType.global_, MemoryType.shared),
    (MemoryType.global_, MemoryType.local),
    (MemoryType.shared, MemoryType.local),
)


def ring_place(shared: Mapping[int, ParallelType], ring: Ring) -> int | None:
    """Which of a tensor's shared loops, given as types by place, steps through the slots.

    Of the serial ones outside all that are unrolled, it is the first if specialised, else the last.
    """
    outside = takewhile(lambda place: shared[place] is not ParallelType.unroll, shared)
    places = [place for place in outside if shared[place] is ParallelType.serial]
    return places[0 if ring.specialized_on else -1] if places else None


def request_ring(
    tensor: FusionTensor,
    stages: int,
    prefetch: int,
    specialized_on: ParallelType | None = None,
    registers: tuple[int, int] | None = None,
) -> None:
    refusal = f"{tensor.name} cannot be circular-buffered"
    if integer(stages, f"{refusal}: the number of stages") < 2:
        raise FusionError(f"{refusal}: it needs at least 2 stages, not {stages}")
    if not -stages <= integer(prefetch, f"{refusal}: the prefetch distance") < stages:
        raise FusionError(f"{refusal}: the prefetch {prefetch} is not in {-stages}..{stages - 1}")
    if registers is not None:
        if not isinstance(registers, tuple | list) or len(registers) != 2:
            raise FusionError(f"{refusal}: num_registers is (loader, compute), not {registers!r}")
        loader, compute = registers = (registers[0], registers[1])
        if any(
            integer(n, f"{refusal}: a register count") not in range(24, 257, 8) for n in registers
        ):
            raise FusionError(f"{refusal}: register counts are multiples of 8 in 24..256")
        if loader > compute:
            raise FusionError(f"{refusal}: loaders get more registers than compute threads")
    if not tensor.definition or tensor.definition.call != "set":
        raise FusionError(f"{refusal}: it is not a plain copy")
    (source,) = tensor.producers
    if (source.memory_type, tensor.memory_type) not in _ROUTES:
        raise FusionError(f"{refusal}: it must copy global to shared or local, or shared to local")
    if not tensor.compute_at:
        raise FusionError(f"{refusal}: it is not inlined")
    ring = Ring(stages, prefetch % stages, specialized_on, registers)
    axes = enumerate(tensor.loop[: tensor.compute_at])
    shared = {at: axis.parallel_type for at, axis in axes if axis.kind is not AxisKind.BROADCAST}
    if (place := ring_place(shared, ring)) is None:
        raise FusionError(f"{refusal}: it shares no serial loop that is outside all unrolled ones")
    if (match(source, tensor, source.compute_at) or 0) > place:
        raise FusionError(f"{refusal}: its producer {source.name} is inlined past the ring axis")
    tensor.ring = ring
