"""How many of a tensor's loops it can share with its consumers."""

from __future__ import annotations

from collections.abc import Mapping

from schedproof.core.fusion.correspondence import match, paired_axes, unmappable
from schedproof.core.fusion.domains import ancestors
from schedproof.core.fusion.propagation import spanning_tree
from schedproof.core.fusion.spans import Spans
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import Axis, AxisKind, Fusion, FusionTensor, ParallelType


def _obstacle(
    tensor: FusionTensor,
    place: int,
    consumers: list[FusionTensor],
    held: Mapping[Axis, str],
    best_effort: bool,
) -> str | None:
    """Why the loop at `place` cannot be shared, given that those outside it can."""
    apart = [ParallelType.vectorize, ParallelType.tma]
    if best_effort:
        apart.append(ParallelType.unroll)
    axis = tensor.loop[place]
    if axis.kind is AxisKind.REDUCTION:
        return "is a reduction"
    if axis.parallel_type in apart:
        return f"is marked {axis.parallel_type.name}"
    if reasons := sorted(held[each] for each in ancestors([axis]) if each in held):
        return reasons[0]
    for consumer in consumers:
        if not (matched := match(tensor, consumer, place + 1)):
            return f"is not the next loop of {consumer.name}"
        if (theirs := consumer.loop[matched - 1].parallel_type) in apart:
            return f"is marked {theirs.name} in {consumer.name}"
    return None


def _held(fusion: Fusion) -> dict[Axis, str]:
    """The logical axes that no consumer can share a loop of, and why."""
    held = dict.fromkeys(unmappable(fusion), "is needed again after a reduction over it")
    if reshapes := [tensor for tensor in fusion.tensors() if tensor.groups]:
        for tensor in filter(Spans(fusion).opaque, reshapes):
            for theirs, ours in paired_axes(tensor):
                if ours not in tensor.logical:
                    held[theirs] = f"is reshaped by {tensor.name} into axes that exist without it"
    return held


def inline(fusion: Fusion, positions: Mapping[FusionTensor, int], *, best_effort: bool) -> None:
    """Sets all of these compute-at positions, or none. A position never falls."""
    held, uses = _held(fusion), fusion.consumers()
    settled = {}
    for tensor, wanted in positions.items():
        found = ((n, _obstacle(tensor, n, uses[tensor], held, best_effort)) for n in range(wanted))
        most, why = next((each for each in found if each[1]), (wanted, None))
        position = most if best_effort else wanted
        while position and tensor.loop[position - 1].kind is AxisKind.BROADCAST:
            position -= 1
        if position > most:
            raise FusionError(
                f"{tensor.name} cannot be inlined at {position}, only at {most}: "
                f"its loop {tensor.loop[most]} {why}"
            )
        if tensor.definition:
            settled[tensor] = max(tensor.compute_at, position)
    for tensor, position in settled.items():
        tensor.compute_at = position


def corresponding_positions(
    fusion: Fusion, reference: FusionTensor, position: int
) -> dict[FusionTensor, int]:
    """Carries a position outwards, lowering it wherever the loops stop matching."""
    feeding = ancestors(reference.loop[:position])
    axes = [axis for axis in reference.logical if axis in feeding]
    positions = {reference: position}
    for source, target in spanning_tree(fusion, reference, axes=axes):
        matches = (match(source, target, n) for n in range(positions[source], -1, -1))
        positions[target] = next(each for each in matches if each is not None)
    return positions
