"""Where a rank's shards lie, which a version 1 module does not say itself."""

from types import ModuleType
from typing import Any

from schedproof.specs.inline.steps import shard_start, shard_stop


def shard_layout(
    module: ModuleType, wholes: dict[str, Any], name: str, given: Any, groups: Any
) -> Any:
    """As the `shard_layout` of later modules. `wholes` has the whole model's shapes."""
    shape = wholes.get(name, given)
    cuts = (
        (entry["axis"], entry["degree"], dim)
        for entry in module.PARALLEL_PLAN
        for path, dim in entry["split"].items()
        if name.endswith(f".{path}") and name.removesuffix(f".{path}") in entry["modules"]
    )
    box, axes = [slice(0, size) for size in shape], []
    for axis, degree, dim in cuts:
        place = shape[dim], groups[axis].rank(), degree
        box[dim] = slice(shard_start(*place), shard_stop(*place))
        axes.append(axis)
    in_shard = tuple(slice(0, span.stop - span.start) for span in box)
    return tuple(shape), tuple(axes), [(tuple(box), in_shard)]
