"""Cuts a model down to a shard that trains, whichever version its generated module is of."""

from functools import partial
from types import ModuleType
from typing import Any

import torch

from schedproof.core.inline.training import prepare_training
from schedproof.core.inline.version1.loading import shard_layout


def cut_down(module: ModuleType, model: Any, groups: dict[str, Any]) -> Any:
    """Changes `model` in place, and returns its `shard_layout`."""
    wholes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    module.parallelize(model, **groups)
    if hasattr(module, "shard_layout"):
        return module.shard_layout
    layout = partial(shard_layout, module, wholes)
    prepare_training(model, groups, layout)  # A later module's `parallelize` does this itself.
    if hasattr(module, "substituted"):
        model.base_model.register_forward_pre_hook(partial(_warn_of_fsdp, model.inline_sharding))
    return layout


def _warn_of_fsdp(sharding: Any, model: Any, _: Any) -> None:
    """Version 1's `substituted` does not notice when FSDP hides or replaces its stand-ins."""
    if torch.compiler.is_compiling():
        return
    if any(hasattr(module, "_is_fsdp_managed_module") for module in model.modules()):
        sharding.warn_once(
            "Inside FSDP, a bundle from schedproof 0.2.0 can give wrong outputs and gradients. "
            "Generate the bundle again."
        )
