"""This rank's shard of a model, from an imported generated module."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from transformers import AutoModelForCausalLM
from transformers.initialization import no_init_weights

from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.stock import cause, meta_model, read_config
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import METADATA
from schedproof.specs.inline.steps import Steps


def shard(
    module: ModuleType,
    config: Mapping[str, Any],
    steps: Steps,
    *,
    state_dict: Mapping[str, torch.Tensor] | None = None,
    pretrained: str | os.PathLike[str] | None = None,
    mesh: DeviceMesh | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """An ordinary model, in eval mode on the CPU, that holds copies of this rank's weights.

    `config` and `steps` are those of `Rendered`. The weights are those of the whole `state_dict`,
    or else of the `pretrained` hub name or folder.
    """
    groups = process_groups(steps, mesh)
    settings = read_config(config, trust_remote_code=trust_remote_code)
    stock = meta_model(settings, trust_remote_code=trust_remote_code)
    generation = None
    if state_dict is None:
        whole = _pretrained(pretrained, settings, trust_remote_code)
        state_dict, generation = whole.state_dict(), whole.generation_config
    state = _complete(state_dict, stock)
    dtype = next(state[name].dtype for name, _ in stock.named_parameters())
    with no_init_weights():  # Memory that is never written to costs nothing.
        model = getattr(module, type(stock).__name__)._from_config(settings, dtype=dtype)
    model.tie_weights()
    module.parallelize(model, **groups)
    own = model.state_dict(keep_vars=True)
    shards = module.shard_state_dict(state, **groups)
    for name, tensor in own.items():
        if tensor.dtype != shards[name].dtype:  # Some families keep a few tensors in fp32.
            tensor.data = tensor.data.to(shards[name].dtype)
    model.load_state_dict(shards)
    if generation is not None:
        model.generation_config = generation
    return model.eval()


def _pretrained(name: str | os.PathLike[str] | None, config: Any, trust_remote_code: bool) -> Any:
    if name is None:
        raise InputError("the model has no pretrained weights on record: pass a state_dict")
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise InputError(
            f'the weights\' folder {name} is gone: pass a state_dict, or correct "model" in '
            f"{METADATA}"
        )
    try:
        # The stock class, because transformers converts old checkpoints only for its own classes.
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, config=config, trust_remote_code=trust_remote_code, output_loading_info=True
        )
    except Exception as error:
        raise InputError(f"{name}: no weights could be read: {cause(error)}") from error
    model, report = loaded
    if report["missing_keys"]:
        raise InputError(f"{name}: the weights lack {min(report['missing_keys'])}")
    return model


def _complete(state_dict: Mapping[str, torch.Tensor], stock: Any) -> dict[str, torch.Tensor]:
    """The whole state, with tied weights filled in. One that does not fit is refused."""
    expected = stock.state_dict(keep_vars=True)
    if extra := sorted(state_dict.keys() - expected.keys()):
        raise InputError(f"the state dict has {extra[0]}, which the model lacks")
    given = {id(expected[name]): tensor for name, tensor in state_dict.items()}
    for name, tensor in expected.items():
        if id(tensor) not in given:
            raise InputError(f"the state dict lacks {name}")
        if given[id(tensor)].shape != tensor.shape:
            raise InputError(
                f"the state dict's {name} has the shape {list(given[id(tensor)].shape)}, "
                f"but the whole model's is {list(tensor.shape)}"
            )
    return {name: given[id(tensor)].detach() for name, tensor in expected.items()}
