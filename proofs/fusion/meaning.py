"""The outputs that a kernel's domains call for, worked out with no loop, guard or address of it."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from schedproof.proofs.fusion.accesses import box, domain_of, is_fill, used_coordinates
from schedproof.proofs.fusion.sites import KernelSites
from schedproof.specs.fusion.expr import evaluate
from schedproof.specs.fusion.interpreter import seeded_inputs
from schedproof.specs.fusion.loops import ElementAt
from schedproof.specs.fusion.operators import COMBINER, CONVERT, MEANING

Values = Mapping[tuple[int, ...], Any]


def intended(program: KernelSites, launch: Mapping[str, int]) -> list[Values]:
    """Each output by element, on the interpreter's default inputs. A `KeyError` if undefined."""
    kernel, identities = program.kernel, {}
    tensors: dict[str, Values] = {}
    for argument, array in zip(kernel.inputs, seeded_inputs(kernel, launch), strict=True):
        tensors[argument.buffer.name] = {i: array[i].item() for i in _points(list(array.shape))}
    for site in program.stores:
        store = site.store
        if is_fill(site):
            identities[site.name] = store.sources[0]
            continue
        domain, convert = domain_of(site), CONVERT[store.target.buffer.dtype]
        used, sides = used_coordinates(domain), zip(box(domain), domain.extents, strict=True)
        extents = [evaluate(extent, launch) if p in used else 1 for p, extent in sides]
        values: dict[tuple[int, ...], Any] = {}
        for point in _points(extents):
            known = {**launch, **{f"p{k}": at for k, at in enumerate(point)}}
            target, *read = (tuple(evaluate(x, known) for x in each) for each in domain.elements)
            operands = []
            for source, element in zip(store.sources, read, strict=True):
                if isinstance(source, ElementAt):
                    name = source.buffer.name
                    source = (
                        tensors[name][element] if element in tensors[name] else identities[name]
                    )
                operands.append(source)
            if store.accumulate:
                operands.append(values.get(target, identities[site.name]))
            values[target] = convert(MEANING[COMBINER.get(store.op, store.op)](*operands))
        tensors[site.name] = values
    return [tensors[each.buffer.name] for each in kernel.outputs]


def _points(extents: list[int]) -> Iterator[tuple[int, ...]]:
    return product(*map(range, extents))
