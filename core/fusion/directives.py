"""The calls that schedule many tensors at once, by hand or for a scheduler.

An empty selection stands for everything, and a position of -1 for all loops.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from schedproof.core.fusion.correspondence import axis_groups, fixed_loops
from schedproof.core.fusion.domains import check_parallel_type, wrap
from schedproof.core.fusion.inlining import corresponding_positions, inline
from schedproof.core.fusion.propagation import replay, spanning_tree
from schedproof.core.fusion.ring_options import request_ring
from schedproof.core.fusion.values import TensorList
from schedproof.core.fusion.view import AMBIENT, Graph, TensorView
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import BLOCK, FusionTensor, ParallelType


def _fusion_of(call: str, first: Sequence[FusionTensor], others: Collection[FusionTensor]) -> Graph:
    if not isinstance(others, list | tuple | set | frozenset):
        raise FusionError(f"{call}: expected a list of tensors, not {type(others).__name__}")
    views = []
    for tensor in (*first, *others):
        if not isinstance(tensor, TensorView):
            raise FusionError(f"{call}: expected a TensorView, not {type(tensor).__name__}")
        views.append(tensor)
    if not (fusion := views[0].fusion if views else AMBIENT.get(None)):
        raise FusionError(f"{call}: name the tensors, or call it inside `with FusionDefinition()`")
    needed = set(fusion.tensors())
    for tensor in views:
        if tensor not in needed:
            why = "feeds no output" if tensor.fusion is fusion else "belongs to another fusion"
            raise FusionError(f"{call}: {tensor.name} {why}")
    return fusion


def _position(call: str, tensor: FusionTensor, pos: int) -> int:
    return wrap(pos, len(tensor.loop) + 1, f"{call}: {tensor.name}'s position")


def _propagate(
    call: str,
    fusion: Graph,
    reference: FusionTensor,
    position: int,
    within: Collection[FusionTensor] | None,
) -> None:
    fixed = {tensor: tensor.loop[: fixed_loops(tensor)] for tensor in fusion.tensors()}
    positions = {reference: position}
    for source, target in spanning_tree(fusion, reference, within=within):
        target.loop, positions[target] = replay(source, target, positions[source])
        if target.loop[: len(fixed[target])] != fixed[target]:
            raise FusionError(f"{call} would change a loop of {target.name} that is inlined")


def transform_like(
    reference_tv: FusionTensor, selected_tensors: Collection[FusionTensor] = ()
) -> None:
    """Replays the reference's splits and merges. The walk does not cross unselected tensors."""
    call = "transform_like"
    fusion = _fusion_of(call, [reference_tv], selected_tensors)
    with fusion.atomic():
        _propagate(call, fusion, reference_tv, len(reference_tv.loop), selected_tensors or None)


def bounded_transform_backward(
    from_tv: FusionTensor,
    pos: int,
    to: Collection[FusionTensor],
    propagate_parallel_type: bool = False,
) -> None:
    """Replays the first `pos` loops on the tensors between `to`, or the inputs, and `from_tv`."""
    call = "bounded_transform_backward"
    fusion = _fusion_of(call, [from_tv], to)
    position = _position(call, from_tv, pos)
    boundary = set(to or fusion.inputs)
    between: set[FusionTensor] = set()
    for tensor in Graph(outputs=TensorList([from_tv])).tensors():
        if any(each in boundary or each in between for each in tensor.producers):
            between.add(tensor)
    if not between:
        raise FusionError(f"{call}: no tensor of `to` is an ancestor of {from_tv.name}")
    with fusion.atomic():
        _propagate(call, fusion, from_tv, position, between)
        if propagate_parallel_type:
            types = set(ParallelType) - {ParallelType.vectorize, ParallelType.mma}
            parallelize_like(from_tv, -1, between, types)


def parallelize_like(
    reference_tv: FusionTensor,
    pos: int = -1,
    selected_tensors: Collection[FusionTensor] = (),
    selected_parallel_types: Collection[ParallelType] = frozenset(),
    propagate_padding: bool = True,
) -> None:
    """Copies the types of the first `pos` loops, serial included, to all but the inputs.

    No axis is padded to a warp here, so `propagate_padding` has nothing to copy.
    """
    call = "parallelize_like"
    fusion = _fusion_of(call, [reference_tv], selected_tensors)
    chosen = selected_parallel_types
    if not isinstance(chosen, Collection) or not all(isinstance(t, ParallelType) for t in chosen):
        raise FusionError(f"{call}: expected a set of ParallelType, not {chosen!r}")
    groups = axis_groups(fusion)
    types = {
        groups[axis]: axis.parallel_type
        for axis in reference_tv.loop[: _position(call, reference_tv, pos)]
        if not chosen or axis.parallel_type in chosen
    }
    changes = {
        axis: types[groups[axis]]
        for tensor in selected_tensors or fusion.tensors()
        for axis in tensor.loop
        if tensor.definition and tensor is not reference_tv and groups[axis] in types
    }
    for axis, parallel_type in changes.items():
        check_parallel_type(axis, parallel_type)
    for axis, parallel_type in changes.items():
        axis.parallel_type = parallel_type


def inline_most(selected_tensors: Collection[FusionTensor] = ()) -> None:
    """Inlines each tensor as deeply as it can be."""
    fusion = _fusion_of("inline_most", [], selected_tensors)
    tensors = selected_tensors or fusion.tensors()
    inline(fusion, {tensor: len(tensor.loop) for tensor in tensors}, best_effort=True)


def inline_at(
    reference_tv: FusionTensor,
    pos: int = -1,
    best_effort: bool = False,
    selected_tensors: Collection[FusionTensor] = (),
) -> None:
    """Inlines tensors where `pos` falls in them. With `best_effort`, as near to it as is legal."""
    fusion = _fusion_of("inline_at", [reference_tv], selected_tensors)
    found = corresponding_positions(fusion, reference_tv, _position("inline_at", reference_tv, pos))
    chosen = {t: n for t, n in found.items() if not selected_tensors or t in selected_tensors}
    inline(fusion, chosen, best_effort=bool(best_effort))


def warp_specialize(
    tv: FusionTensor,
    number_of_stages: int,
    prefetch_distance: int,
    parallel_type: ParallelType,
    num_registers: tuple[int, int] | None = None,
) -> None:
    """Asks for a ring that extra threads along `parallel_type` fill while the others compute."""
    _fusion_of("warp_specialize", [tv], ())
    if parallel_type not in BLOCK:
        raise FusionError(f"warp_specialize: {parallel_type} is not block_x, block_y or block_z")
    request_ring(tv, number_of_stages, prefetch_distance, parallel_type, num_registers)
