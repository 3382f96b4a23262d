"""What is rendered, and what is refused."""

import ast
import json
import re

import pytest
import torch
from msgspec.structs import replace
from transformers.models.llama import modeling_llama as llama

from schedproof.core.inline.rendering import render
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s
from tests.support.inline import render_tiny, tiny


def test_a_folder_and_the_record_render_the_same_bytes(tmp_path):
    tiny("qwen3").save_pretrained(tmp_path)
    first = render(tmp_path, tp=2, cp=2)
    recorded = json.loads(json.dumps(first.config))
    assert render(recorded, tp=2, cp=2) == first
    assert render(recorded, steps=first.steps) == first


def test_the_module_needs_nothing_of_ours_and_has_only_what_it_uses():
    text = render_tiny("llama", tp=2).text
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    assert {node.level for node in imports} == {0}
    assert not re.search(r"(import|from) schedproof\S*( import|$)", text, re.M)  # Warnings name it.
    assert "def all_reduce" in text
    assert "all_to_all" not in text


def test_the_body_follows_its_steps():
    whole = dict.fromkeys(["model.embed_tokens", "lm_head"], "replicated")
    right = render_tiny("llama", **tp(whole))
    steps = (s.SumInputGradient(), s.Compute(), s.AddBias(), s.SumOutput())
    regions = tuple(replace(region, steps=steps) for region in right.steps.regions)
    wrong = render(right.config, steps=replace(right.steps, regions=regions))
    order = re.compile(r"output = (SumForward|output \+)")
    assert order.findall(right.text) == ["SumForward", "output +"] * 2
    assert order.findall(wrong.text) == ["output +", "SumForward"] * 2


def tp(entries):
    return {"tp": 2, "overrides": {"tp": entries}}


DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("llama", {}, "nothing to do"),
        ("llama", {"tp": 0}, "tp must be a positive integer"),
        ("llama", {"tp": 4}, "tp=4 does not divide the 2 KV heads"),
        ("llama", {"tp": 2, "config": {"intermediate_size": 7}}, "7 outputs of gate_proj"),
        ("llama", {"ep": 2}, "no ep plan"),
        ("qwen3_moe", {"ep": 3}, "ep=3 does not divide the 4 experts"),
        ("qwen3_moe", {"ep": 2, "cp": 2}, "ep together with cp"),
        ("gpt_oss", {"tp": 2}, "no tp plan that splits any of its layers"),
        ("starcoder2", {"tp": 2, "config": {"residual_dropout": 0.1}}, "after its rowwise o_proj"),
        ("gemma2", {"cp": 2}, "layer type 'sliding_attention'"),
        ("mistral", {"cp": 2}, "sliding_window=4096"),
        ("llama", {"cp": 2, "config": {"rope_parameters": DYNAMIC}}, "rope type 'dynamic'"),
        ("llama", tp({"model.layer.0": "replicated"}), "'model.layer.0' matches no module"),
        ("llama", tp({"model.layers.0": "diagonal"}), "style 'diagonal'"),
        ("llama", tp({"*.*.0.mlp.down_proj": "replicated"}), "2 colwise and 0 rowwise"),
        ("llama", tp({"*.*.0.mlp.act_fn": "colwise"}), "only a Linear"),
        ("llama", {"tp": 2, "overrides": {"pp": {}}}, "unknown key 'pp'"),
        ("llama", {"tp": 2, "overrides": ["tp"]}, "expected a mapping"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(family, options, message):
    with pytest.raises(InputError, match=message):
        render_tiny(family, **options)


@pytest.mark.parametrize(
    ("axis", "work", "operator"),
    [
        ("tp", lambda x: x / x.mean(-1, keepdim=True), "mean"),
        ("tp", lambda x: x.roll(1, -1), "roll"),
        ("tp", lambda x: x.view(1, -1, 2, x.shape[-1] // 2).flip(2).flatten(2), "view"),
        ("cp", lambda x: x.cumsum(1), "cumsum"),
        ("cp", lambda x: x + torch.arange(x.shape[1], device=x.device)[:, None], "arange"),
    ],
)
def test_work_across_the_split_axis_is_refused(monkeypatch, axis, work, operator):
    def forward(self, x):
        return self.down_proj(work(self.gate_proj(x)) * self.up_proj(x))

    monkeypatch.setattr(llama.LlamaMLP, "forward", forward)
    with pytest.raises(InputError, match=f"model.layers.0.mlp: {operator} works across"):
        render_tiny("llama", **{axis: 2})


@pytest.mark.parametrize("key", ["num_hidden_layers", "num_labels", "num_local_experts"])
def test_a_config_with_a_huge_count_is_refused_before_anything_is_built(tmp_path, key):
    config = {"model_type": "llama", "text_config": {key: 10**12}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for model in (tmp_path, config):
        with pytest.raises(InputError, match=f"{key} is 1,000,000,000,000, past the limit"):
            render(model, tp=2)


def test_a_models_own_code_does_not_run_untrusted(tmp_path):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match="--trust-remote-code"):
        render(tmp_path, tp=2)
