"""Cuts a model down to a shard that trains, whichever version its generated module is of."""

from functools import partial
from types import ModuleType
from typing import Any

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
    return layout
