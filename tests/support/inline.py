"""Tiny models, and a comparison of their generated shards with the stock model on gloo ranks."""

import dataclasses
import inspect
import json
import tempfile
from pathlib import Path

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM
from transformers.models.llama import modeling_llama

from schedproof.core.inline import bundle
from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.rendering import render
from schedproof.core.inline.sharding import shard
from schedproof.core.inline.stock import read_config

#: Errors are relative to the largest stock value of each tensor.
ROUNDING = 2e-4
BATCH, LENGTH = 2, 8
_TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "num_experts_per_tok": 2,
    "rotary_dim": 4,
    "mamba_n_heads": 4,
    "mamba_d_state": 8,
    "mamba_chunk_size": 8,
    "n_shared_experts": 1,
    "num_kv_shared_layers": 0,
    "moe_k": 2,
    "moe_topk": 2,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 16),
    "vocab_size_per_layer_input": 64,
    **dict.fromkeys(["attention_bias", "mlp_bias", "use_bias", "qkv_bias"], True),
}
_LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
_LATENT |= {"v_head_dim": 8, "num_key_value_heads": 4}
# What the sizes above leave invalid.
_FAMILIES = {
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "zaya": {"num_experts_per_tok": 1},
    "phi4_multimodal": {
        "vision_config": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2},
        "audio_config": {"hidden_size": 32, "intermediate_size": 32, "num_blocks": 1},
    },
    "kolibri1_1": {"head_dim": 16, "index_num_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "gemma3n_text": {"layer_types": ["sliding_attention", "full_attention"]},
}


def tiny(model_type, **changes):
    """A small config of a family, with biases where it has them and without dropout."""
    kind = CONFIG_MAPPING[model_type]
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    sizes = _TINY | (_LATENT if "kv_lora_rank" in defaults else {})
    sizes |= {kind.attribute_map.get(name, name): size for name, size in sizes.items()}
    sizes = {name: size for name, size in sizes.items() if name in defaults}
    sizes |= {name: 0.0 for name in defaults if "dropout" in name or name.endswith("pdrop")}
    if model_type == "llama4":  # a wrapper, whose sizes are in its text config
        sizes = {"text_config": tiny("llama4_text").to_dict()}
    return kind(**sizes | _FAMILIES.get(model_type, {}) | changes)


def stock_model(config):
    """The same on every rank, with large weights and non-zero biases, so that faults show."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(1.0 if "norm" in name else 0.0, 0.2)
    return model.eval()


def save_with_own_code(folder, model_type="own"):
    """A tiny Llama whose folder brings its config class and its modeling file."""
    stock_model(tiny("llama")).save_pretrained(folder)
    classes = {"AutoConfig": "settings.OwnConfig", "AutoModelForCausalLM": "own.LlamaForCausalLM"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": model_type, "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "settings.py").write_text(
        "from transformers import LlamaConfig\n"
        f"class OwnConfig(LlamaConfig):\n    model_type = {model_type!r}\n"
    )
    source = inspect.getsource(modeling_llama).replace("from ...", "from transformers.")
    (folder / "own.py").write_text(
        source.replace(".configuration_llama import", ".settings import OwnConfig as")
    )


def imported(rendered, folder):
    path = Path(folder) / rendered.file_name
    path.write_text(rendered.text)
    return bundle.imported(path)


def compare(rendered, *, prepare=None, mesh=None):
    """On a gloo rank: the errors of this rank's logits and gradients, against the stock model's.

    `rendered` is from `render`, with any steps. `prepare(model)` may change the stock model first.
    Returns {"logits": error, "gradients": largest error, "worst": that parameter's name,
    "split": how many parameters but the embedding's and the head's this rank has in part}.
    """
    stock = stock_model(read_config(rendered.config))
    if prepare:
        prepare(stock)
    groups = process_groups(rendered.steps, mesh)
    with tempfile.TemporaryDirectory() as folder:
        module = imported(rendered, folder)
        state = stock.state_dict()
        model = shard(module, rendered.config, rendered.steps, state_dict=state, mesh=mesh)

    def mine(tensor):
        for axis, dim in (("ep", 0), ("cp", 1)):
            if axis in groups:
                tensor = tensor.chunk(groups[axis].size(), dim)[groups[axis].rank()]
        return tensor

    torch.manual_seed(1)
    ids = torch.randint(3, 64, (BATCH * rendered.steps.ep, LENGTH))
    expected = stock(ids, use_cache=False).logits
    weights = torch.randn_like(expected)
    (expected * weights).sum().backward()
    logits = model(mine(ids), use_cache=False).logits
    (logits * mine(weights)).sum().backward()

    wanted = module.shard_state_dict(_gradients(stock), **groups)
    # Some gradients are zero but for rounding, such as that of a key's bias without rope.
    floor = 1e-2 * torch.stack([g.abs().max() for g in wanted.values()]).median().item()
    errors = {name: _error(got, wanted[name], floor) for name, got in _gradients(model).items()}
    worst = max(errors, key=errors.get)
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    vocabulary = {id(each) for end in ends for each in end.parameters()}
    split = [
        name
        for name, each in model.named_parameters()
        if each.numel() < state[name].numel() and id(each) not in vocabulary
    ]
    found = {"logits": _error(logits, mine(expected), 0), "gradients": errors[worst]}
    return found | {"worst": worst, "split": len(split)}


def compare_all(rank, renderings):
    """For `on_gloo(compare_all, ranks, {name: rendered})`."""
    return {name: compare(rendered) for name, rendered in renderings.items()}


def matches(errors):
    return errors["logits"] < ROUNDING and errors["gradients"] < ROUNDING


def render_tiny(model_type, *, config=None, **options):
    options.setdefault("split_vocabulary", options.get("tp", 1) > 1)
    return render(tiny(model_type, **config or {}), **options)


def _gradients(model):
    named = model.named_parameters()
    return {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in named}


def _error(got, wanted, floor):
    error = (got - wanted).abs().max() / max(wanted.abs().max().item(), floor, 1e-12)
    return error.nan_to_num(float("inf")).item()
