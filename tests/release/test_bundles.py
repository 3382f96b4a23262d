"""The bundles that 0.2.0 wrote are still proved, load, and train."""

import json
import shutil
from importlib.metadata import version

import pytest
import torch
from transformers import AutoModelForCausalLM

from schedproof import verify
from schedproof.core.inline import clip_grad_norm_, full_state_dict, load
from schedproof.core.inline.bundle import files_of
from schedproof.core.inline.stock import read_config
from schedproof.core.inline.version1.rendering import render
from schedproof.frontends.tracing import _as_rank as as_rank
from schedproof.specs.inline.bundle import METADATA, digest, read_bundle
from tests.release import breaks
from tests.release.interface import STORED
from tests.support.cli import run
from tests.support.gloo import on_gloo
from tests.support.inline import stock_model
from tests.support.plans import codes

MORE = sorted(path.stem for path in STORED.glob("bundles/*.json"))


def restored(stored, folder):
    """The very bundle that the release wrote, as its hashes show."""
    folder.mkdir()
    shutil.copy(STORED / stored, folder / METADATA)
    metadata = read_bundle(folder).metadata
    assert version("transformers") == metadata.transformers, "see constraints.txt"
    degrees = {axis: getattr(metadata.steps, axis) for axis in ("tp", "ep", "cp")}
    options = {"overrides": metadata.overrides, "trust_remote_code": False}
    rendered = render(metadata.config, **degrees, **options)
    files = files_of(rendered)
    assert {name: digest(content) for name, content in files.items()} == metadata.hashes
    assert rendered.steps == metadata.steps
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return restored(f"bundle/{METADATA}", tmp_path_factory.mktemp("release") / "bundle")


def test_a_bundle_is_still_proved_with_the_same_report(first, monkeypatch):
    monkeypatch.chdir(first.parent)
    done = run("verify", "bundle", "--engine", "graph", "--format", "json")
    report = json.loads((STORED / "bundle/report.json").read_text())
    assert breaks.in_json(report, json.loads(done.stdout)) == []
    assert done.returncode == 0


@pytest.mark.parametrize("name", MORE)
def test_each_strategy_is_generated_again_byte_for_byte(name, tmp_path):
    assert len(list(restored(f"bundles/{name}.json", tmp_path / "b").iterdir())) == 3


@pytest.mark.nightly
@pytest.mark.parametrize("name", MORE)
def test_each_strategy_is_still_proved(name, tmp_path):
    report = verify(restored(f"bundles/{name}.json", tmp_path / "b"))
    assert report.verdict == "proved", str(report)


def test_an_edited_bundle_is_refuted_and_never_run(first, tmp_path):
    bundle = shutil.copytree(first, tmp_path / "bundle")
    metadata = json.loads((bundle / METADATA).read_text())
    module = bundle / metadata["module"]
    module.write_text(f"{module.read_text()}open({str(tmp_path / 'ran')!r}, 'w')\n")
    metadata["hashes"][module.name] = digest(module.read_bytes())
    (bundle / METADATA).write_text(json.dumps(metadata))
    assert codes(verify(bundle, engine="graph")) == ["edited-bundle"]
    assert not (tmp_path / "ran").exists()


def test_a_bundle_loads_its_shards_and_is_ready_to_train(first):
    whole = stock_model(read_config(read_bundle(first).metadata.config)).state_dict()
    with as_rank(1, 2):
        model = load(first, state_dict=whole)
        assert {k: v.shape for k, v in full_state_dict(model).items()} == {
            k: v.shape for k, v in whole.items()
        }
    name = "model.layers.0.mlp.down_proj.weight"
    assert torch.equal(model.get_parameter(name), whole[name][:, 24:])


def trains(rank, bundle, saved):
    stock = stock_model(read_config(read_bundle(bundle).metadata.config))
    model = load(bundle, state_dict=stock.state_dict())
    tokens = torch.arange(3, 11)[None]
    for each in (stock, model):
        each(tokens, labels=tokens).loss.backward()
    wanted = torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0)
    torch.testing.assert_close(clip_grad_norm_(model, 1.0), wanted, rtol=1e-4, atol=0)
    torch.testing.assert_close(full_state_dict(model), dict(stock.state_dict()))
    model.save_pretrained(saved)
    again = AutoModelForCausalLM.from_pretrained(saved)
    torch.testing.assert_close(again.state_dict(), stock.state_dict())
    return wanted.item()


@pytest.mark.nightly
def test_a_bundle_loads_clips_and_saves_as_the_whole_model(first, tmp_path):
    assert min(on_gloo(trains, 2, first, tmp_path / "saved")) > 1
