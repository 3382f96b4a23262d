"""What loading needs of a version 1 module, and what a model from one cannot do."""

import warnings
from types import ModuleType
from typing import Any

from schedproof.specs.inline.steps import shard_start, shard_stop

_OUTDATED = (
    "this model is from a bundle of schedproof 0.2.0, and {}. Generate the bundle again with "
    "`schedproof inline`, and use schedproof.core.inline.{}"
)


def shard_layout(module: ModuleType, name: str, shape: Any, groups: Any) -> Any:
    """As the `shard_layout` of later modules, for a whole `shape`. There is always one box."""
    cuts = (
        (entry["axis"], dim)
        for entry in module.PARALLEL_PLAN
        for path, dim in entry["split"].items()
        if name.endswith(f".{path}") and name.removesuffix(f".{path}") in entry["modules"]
    )
    box, axes = [slice(0, size) for size in shape], []
    for axis, dim in cuts:
        place = shape[dim], groups[axis].rank(), groups[axis].size()
        box[dim] = slice(shard_start(*place), shard_stop(*place))
        axes.append(axis)
    in_shard = tuple(slice(0, span.stop - span.start) for span in box)
    return tuple(shape), tuple(axes), [(tuple(box), in_shard)]


def warn_when_trained(module: ModuleType, model: Any) -> None:
    """Once on backward, and once on saving. Under CP alone nothing is cut, and all is right."""
    if not any(entry["split"] for entry in module.PARALLEL_PLAN):
        return
    clipping = _Once("torch's clipping would see only this rank's gradients", "clip_grad_norm_")
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(clipping)
    saving = "its state_dict, checkpoints and save_pretrained hold only this rank's shards"
    model.register_state_dict_pre_hook(_Once(saving, "full_state_dict"))


class _Once:
    def __init__(self, fault: str, call: str) -> None:
        self.unsaid = [_OUTDATED.format(fault, call)]

    def __call__(self, *_: object) -> None:
        if self.unsaid:
            warnings.warn(self.unsaid.pop(), stacklevel=2)
