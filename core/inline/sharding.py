"""This rank's shard of a model, from an imported generated module."""

import os
import re
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers.initialization import no_init_weights

from schedproof.core.inline.cutting import cut_down
from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.pretrained import Pretrained
from schedproof.core.inline.stock import config_for, meta_model, read_config
from schedproof.core.inline.stored import Stored, in_memory
from schedproof.specs.errors import InputError
from schedproof.specs.inline.steps import Steps


def shard(
    module: ModuleType,
    config: Mapping[str, Any],
    steps: Steps,
    *,
    state_dict: Mapping[str, torch.Tensor] | None = None,
    pretrained: str | os.PathLike[str] | None = None,
    mesh: DeviceMesh | None = None,
    average_gradients: bool | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """An ordinary model, in eval mode on the CPU, that holds copies of this rank's weights.

    `config` and `steps` are those of `Rendered`. The weights are those of the whole `state_dict`,
    or else of the `pretrained` hub name or folder, of which only this rank's shards are read.
    """
    groups = process_groups(steps, mesh, average_gradients=average_gradients)
    settings = read_config(config, trust_remote_code=trust_remote_code)
    stock = meta_model(settings, trust_remote_code=trust_remote_code)
    if state_dict is None:
        weights = Pretrained(pretrained, stock)
        dtype = settings.dtype or weights.dtype()
    else:
        state = _complete(state_dict, stock)
        dtype = next(state[name].dtype for name, _ in stock.named_parameters())
    model = _without_weights(getattr(module, type(stock).__name__), settings, dtype)
    wholes = {name: tensor.shape for name, tensor in stock.state_dict().items()}
    layout = cut_down(module, model, groups)
    own = model.state_dict(keep_vars=True)

    def part(name: str, whole: Stored, dtype: torch.dtype) -> torch.Tensor:
        result = torch.empty(own[name].shape, dtype=dtype)
        for in_whole, in_shard in layout(name, whole.shape, groups)[2]:
            result[in_shard] = whole.read(in_whole)
        return result

    if state_dict is None:
        with weights.reading():
            _fill(model, weights, wholes, part, dtype)
        model.generation_config = weights.generation_config()
    else:
        for name, tensor in own.items():  # Some families keep a few tensors in fp32.
            tensor.data = part(name, in_memory(state[name]), state[name].dtype)
    return model.eval()


def _without_weights(kind: Any, config: Any, dtype: torch.dtype) -> Any:
    """The whole model with its buffers, in which each parameter takes the memory of one number."""

    def on_meta(_: Any, __: str, parameter: Any) -> Any:
        if not parameter.is_meta:
            return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        return None  # Tying registers a parameter again, and it must stay the same one.

    with no_init_weights(), register_module_parameter_registration_hook(on_meta):
        model = kind._from_config(config_for(kind, config), dtype=dtype)
    model.tie_weights()
    for parameter in model.parameters():
        blank = torch.zeros((), dtype=parameter.dtype).expand(parameter.shape)
        torch.utils.swap_tensors(parameter, torch.nn.Parameter(blank, parameter.requires_grad))
    return model


def _fill(
    model: Any,
    weights: Pretrained,
    wholes: Mapping[str, torch.Size],
    part: Callable[[str, Stored, torch.dtype], torch.Tensor],
    dtype: torch.dtype,
) -> None:
    """Gives each tensor of a shard its `part` of the weights. Any name of a tied one will do."""
    own, in_fp32 = model.state_dict(keep_vars=True), model._get_dtype_plan(dtype)
    filled: dict[torch.Tensor, str] = {}
    for name, whole in weights.tensors():
        if name not in own:
            continue
        if whole.shape != wholes[name]:
            raise InputError(
                f"{weights.name}: {name} has the shape {list(whole.shape)}, "
                f"but the config's is {list(wholes[name])}"
            )
        kept = any(re.search(glob.replace("*", ".*"), name) for glob in in_fp32)
        values = part(name, whole, torch.float32 if kept else own[name].dtype)
        if filled.setdefault(own[name], name) != name and not torch.equal(own[name], values):
            raise InputError(
                f"{weights.name}: the config ties {name} to {filled[own[name]]}, but their "
                "weights differ: set tie_word_embeddings to false, and generate the bundle again"
            )
        own[name].data = values
    optional = model._keys_to_ignore_on_load_missing or ()
    for name in sorted(name for name, tensor in own.items() if tensor not in filled):
        is_buffer = not isinstance(own[name], torch.nn.Parameter)  # It has its initial values.
        if not (is_buffer and any(re.search(pattern, name) for pattern in optional)):
            raise InputError(f"{weights.name}: the weights lack {name}")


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
