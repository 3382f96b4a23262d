"""Each store's operator, operands and domain are those that the fusion defines.

The other claims hold a kernel to its domains. This one holds the domains to the fusion, which it
reads directly: it shares no index arithmetic with the lowering. The first coordinates of a domain
are its tensor's root axes, less the broadcast ones, and any others only repeat the work.

A reshape's are its logical axes. It means what it does in torch: an element keeps its place in
row-major order. The splits and merges that the lowering follows play no part in that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from schedproof.proofs.fusion.accesses import box, domain_of, is_fill, used_coordinates
from schedproof.proofs.fusion.decide import Requirement
from schedproof.proofs.fusion.sites import KernelSites, Site, equal, row_major, within
from schedproof.specs.fusion.expr import ONE, ZERO, Expr, all_of, const, product
from schedproof.specs.fusion.loops import Argument, ElementAt
from schedproof.specs.fusion.operators import COMBINER
from schedproof.specs.fusion.tensors import Axis, AxisKind, Fusion, FusionTensor, Merge, Split

#: A constant, or a buffer's name and, for each index of its element, the axis that gives it.
_Operand = float | tuple[str, Sequence[Axis | None]]


def follows(program: KernelSites, fusion: Fusion) -> Iterator[Requirement]:
    kernel = program.kernel
    for arguments, tensors in ((kernel.inputs, fusion.inputs), (kernel.outputs, fusion.outputs)):
        found = [(x.buffer.name, x.buffer.dtype, len(x.shape)) for x in arguments]
        wanted = [(x.name, x.dtype, len(x.elements)) for x in tensors]
        yield _requirement("the kernel's arguments are the fusion's", const(found == wanted))
        for argument, tensor in zip(arguments, tensors, strict=False):
            same = _same(argument.shape, [axis.extent for axis in tensor.elements])
            yield _requirement(f"{tensor.name} has the shape that the fusion gives it", same)
            if tensor.allocation is not None and len(argument.strides) == len(tensor.elements):
                sentence = f"{tensor.name} is laid out as its allocation domain says"
                yield _requirement(sentence, _laid_out(argument, tensor, tensor.allocation))
    stores: dict[str, list[Site]] = {}
    for site in program.stores:
        if not is_fill(site):
            stores.setdefault(site.name, []).append(site)
    for tensor in fusion.tensors():
        if (operation := tensor.definition) is None:
            continue
        operands: list[_Operand] = []
        for each, places in zip(operation.operands, operation.pairs, strict=True):
            if not isinstance(each, FusionTensor):
                operands.append(each)
                continue
            axes = [
                None if place is None or axis.kind is AxisKind.BROADCAST else tensor.root[place]
                for axis, place in zip(each.elements, places, strict=True)
            ]
            pairs = zip(each.elements, axes, strict=True)
            fits = all_of(
                theirs.extent.equals(ours.extent if ours else 1) for theirs, ours in pairs
            )
            yield _requirement(f"the sizes of {each.name} are those of {tensor.name}", fits)
            operands.append((each.name, axes))
        root = tensor.logical if tensor.groups else tensor.root
        op, last = operation.name, stores.pop(tensor.name, [])
        if first := stores.pop(partial := f"{tensor.name}_partial", []):
            yield from _computes(first, tensor, op, root, operands)
            op, root, operands = "set", tensor.elements, [(partial, tensor.elements)]
        yield from _computes(last, tensor, op, root, operands)
    for name in stores:
        yield _requirement(f"the fusion computes {name}", const(False))


def _laid_out(argument: Argument, tensor: FusionTensor, allocation: list[Axis]) -> Expr:
    """Only an argument's layout can be seen. Any other is right if reads find their elements."""
    parts, dense = [], ONE
    for axis in reversed(allocation):
        if axis.kind is AxisKind.ITERATION:
            place = tensor.elements.index(axis)
            if not tensor.contiguity or tensor.contiguity[place]:
                parts.append(argument.strides[place].equals(dense))
            dense = argument.strides[place] * argument.shape[place]
    return all_of(parts)


def _computes(
    sites: list[Site], tensor: FusionTensor, op: str, root: list[Axis], operands: list[_Operand]
) -> Iterator[Requirement]:
    name = tensor.name
    yield _requirement(f"one store computes {name}", const(len(sites) == 1))
    for site in sites:
        store, domain = site.store, domain_of(site)
        # As text, since 1 == 1.0 and 0.0 == -0.0, and a NaN does not equal itself.
        found = [x.buffer.name if isinstance(x, ElementAt) else repr(x) for x in store.sources]
        wanted = [x[0] if isinstance(x, tuple) else repr(x) for x in operands]
        sentence = f"{name} is stored as the {tensor.dtype} {op}({', '.join(wanted)})"
        form = (store.op, store.accumulate, store.target.buffer.dtype, found)
        yield _requirement(sentence, const(form == (op, op in COMBINER, tensor.dtype, wanted)))

        axes = [axis for axis in root if axis.kind is not AxisKind.BROADCAST]
        point = dict(zip(axes, box(domain), strict=False))
        covers = _same(domain.extents[: len(axes)], [axis.extent for axis in axes])
        only = used_coordinates(domain) <= set(point.values())
        yield _requirement(f"{name} is computed over its own axes", all_of([covers, const(only)]))

        given = (within(box(domain), domain.extents),)
        accessed = [(name, tensor.elements), *operands]
        for operand, element in zip(accessed, domain.elements, strict=False):
            if tensor.groups and operand is not accessed[0]:
                yield from _reshapes(tensor, [_index(x, point) for x in root], element, given)
            elif isinstance(operand, tuple):
                goal = _same(element, [_index(axis, point) for axis in operand[1]])
                sentence = f"each point of {name} uses the element of {operand[0]} defined for it"
                yield _requirement(sentence, goal, given)


def _reshapes(
    tensor: FusionTensor, point: Sequence[Expr], read: Sequence[Expr], given: tuple[Expr, ...]
) -> Iterator[Requirement]:
    (source,) = tensor.producers
    old, new = ([axis.extent for axis in each.elements] for each in (source, tensor))
    asked = [size for group in tensor.groups for size in group.sizes]
    shaped = _same(new, [size or extent for size, extent in zip(asked, new, strict=True)])
    yield _requirement(f"{tensor.name} has the shape that reshape was given", shaped)
    sentence = f"{tensor.name} has the elements of {source.name} in row-major order"
    if len(read) != len(old):
        yield _requirement(sentence, const(False))
        return

    def agree(ours: slice, theirs: slice) -> Expr:
        place = row_major(point[ours], new[ours]).equals(row_major(read[theirs], old[theirs]))
        return all_of([product(new[ours]).equals(product(old[theirs])), place])

    # However both shapes are cut into consecutive runs, the wholes agree if all the runs do.
    runs, i, j = [], 0, 0
    for group in tensor.groups:
        runs.append(agree(slice(i, i := i + len(group.sizes)), slice(j, j := j + group.axes)))
    runs.append(agree(slice(i, None), slice(j, None)))
    inside = within(read, old)
    shortcut = _requirement("", all_of([inside, *runs]), given)
    goal = all_of([inside, agree(slice(None), slice(None))])
    yield replace(_requirement(sentence, goal, given), shortcut=shortcut)


def _index(axis: Axis | None, point: Mapping[Axis, Expr]) -> Expr:
    """An axis of an rfactor's first stage may be cut from those of the point."""
    if axis is None:
        return ZERO
    if axis in point:
        return point[axis]
    if isinstance(made := axis.definition, Split):
        whole, width = _index(made.input, point), made.inner.extent
        return whole % width if axis is made.inner else whole // width
    if isinstance(made, Merge):
        return _index(made.outer, point) * made.inner.extent + _index(made.inner, point)
    return ZERO


def _same(found: Sequence[Expr], wanted: Sequence[Expr]) -> Expr:
    return equal(found, wanted) if len(found) == len(wanted) else const(False)


def _requirement(sentence: str, goal: Expr, given: tuple[Expr, ...] = ()) -> Requirement:
    return Requirement("not-the-fusion", sentence, given, goal)
