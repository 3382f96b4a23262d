"""The stock model: its config, and a copy of it without weights."""

import copy
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, PreTrainedConfig

from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import UNTRUSTED

#: A hub name, a folder with a config.json, a config, or a config's JSON data.
Model = str | os.PathLike[str] | PreTrainedConfig | Mapping[str, Any]
#: Configs and models make an object for each of these, even on the meta device.
_MOST = {"layers?|blocks": 1_000, "experts|labels": 100_000}


def read_config(model: Model, *, trust_remote_code: bool = False) -> Any:
    """A config of our own. Only a hub name, or a model with its own code, may use the network."""
    try:
        if isinstance(model, PreTrainedConfig):
            return copy.deepcopy(model)
        if isinstance(model, Mapping):
            _check_counts(model)
            return _from_data(dict(copy.deepcopy(model)), trust_remote_code)
        local = Path(model).exists() or Path(model).is_absolute()
        if local and not (Path(model) / "config.json").is_file():
            raise InputError(f"{model}: expected a folder with a config.json")
        _check_counts(PreTrainedConfig.get_config_dict(model)[0])
        return AutoConfig.from_pretrained(model, trust_remote_code=trust_remote_code)
    except InputError:
        raise
    except Exception as error:  # Configs validate themselves, with errors of many kinds.
        name = "the config" if isinstance(model, Mapping) else model
        raise InputError(f"{name}: {cause(error)}") from error


def config_data(config: Any) -> dict[str, Any]:
    """JSON data from which `read_config` makes the config again."""
    data: dict[str, Any] = json.loads(config.to_json_string(use_diff=False))
    name = data.pop("_name_or_path", "")
    if "auto_map" in data:  # It says where the model's code is.
        data["_name_or_path"] = recorded_name(name)
    return data


def recorded_name(name: str | os.PathLike[str]) -> str:
    """A hub name, or a folder as it is known from any working directory."""
    return str(Path(name).resolve()) if name and Path(name).is_dir() else os.fspath(name)


def meta_model(config: Any, *, trust_remote_code: bool = False) -> Any:
    if getattr(config, "quantization_config", None):
        raise InputError(f"{config.model_type}: quantized weights cannot be split")
    try:
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
                copy.deepcopy(config), trust_remote_code=trust_remote_code, dtype=torch.float32
            )
    except Exception as error:
        raise InputError(f"{config.model_type}: no causal LM to build: {cause(error)}") from error


def config_for(kind: Any, config: Any) -> Any:
    """What the causal LM `kind` is built from: of a multimodal config, perhaps the text part."""
    is_text_part = kind.config_class is config.sub_configs.get("text_config")
    return config.get_text_config() if is_text_part else config


def cause(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return UNTRUSTED
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def _check_counts(data: Mapping[str, Any]) -> None:
    for key, value in data.items():
        if isinstance(value, Mapping):
            _check_counts(value)
        for things, most in _MOST.items():
            counts = re.fullmatch(rf"(n_|num_|moe_num_|encoder_|decoder_)\w*({things})", str(key))
            if counts and isinstance(value, int) and value > most:
                raise InputError(f"the config's {key} is {value:,}, past the limit of {most:,}")


def _from_data(data: dict[str, Any], trust_remote_code: bool) -> Any:
    if "AutoConfig" in data.get("auto_map", ()) and trust_remote_code:
        if not data.get("_name_or_path"):
            raise InputError("the config has no _name_or_path, which says where its own code is")
        kind = type(read_config(data["_name_or_path"], trust_remote_code=True))
    elif data.get("model_type") in CONFIG_MAPPING:
        kind = CONFIG_MAPPING[data["model_type"]]
    else:
        hint = "; its own code runs only with --trust-remote-code" if "auto_map" in data else ""
        raise InputError(f"transformers has no model type {data.get('model_type')!r}{hint}")
    return kind.from_dict(kind._decode_special_floats(data))
