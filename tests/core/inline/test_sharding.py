"""`load` gives the shards of what `from_pretrained` gives, and reads nothing else."""

import json
import shutil
from collections import Counter

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from transformers import AutoModelForCausalLM, GenerationConfig
from transformers import core_model_loading as loading

from schedproof import InputError
from schedproof.core.inline import generate, load, pretrained
from schedproof.core.inline.bundle import imported
from schedproof.core.inline.sharding import _without_weights, process_groups
from schedproof.core.inline.stored import Stored, in_memory
from schedproof.frontends.tracing import _as_rank as as_rank
from schedproof.specs.inline.bundle import METADATA, digest, read_bundle
from tests.support.gloo import on_gloo
from tests.support.inline import stock_model, tiny


@pytest.fixture
def read(monkeypatch):
    """How many numbers of each saved tensor have been read."""
    counts = Counter()

    def counted(key, stored):
        def read(box):
            values = stored.read(box)
            counts[key] += values.numel()
            return values

        return Stored(stored.shape, read)

    def opened(file, real=pretrained._opened):
        return {key: counted(key, stored) for key, stored in real(file).items()}

    monkeypatch.setattr(pretrained, "_opened", opened)
    return counts


def loads_the_stock_shards(folder, bundle, rank=1):
    metadata = read_bundle(bundle).metadata
    stock = AutoModelForCausalLM.from_pretrained(folder)
    with as_rank(rank, metadata.steps.tp * metadata.steps.ep * metadata.steps.cp):
        model = load(bundle)
        cut = imported(bundle / metadata.module).shard_state_dict
        wanted = cut(stock.state_dict(), **process_groups(metadata.steps))
    got = dict(model.named_buffers()) | model.state_dict(keep_vars=True)
    torch.testing.assert_close(got, dict(stock.named_buffers()) | wanted, rtol=0, atol=0)
    return model


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    stock_model(tiny("llama", tie_word_embeddings=True)).save_pretrained(folder / "model")
    return generate(folder / "model", folder / "bundle", tp=2, split_vocabulary=True)


@pytest.fixture
def resaved(llama):
    """Empties the model's folder of its weights for one test, and gives them."""
    folder = llama.with_name("model")
    files = {path: path.read_bytes() for path in folder.iterdir()}
    state = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    yield folder, state
    for path in folder.iterdir():
        path.unlink()
    for path, content in files.items():
        path.write_bytes(content)


def test_a_rank_reads_its_shards_of_several_files_and_tied_weights_once(llama, resaved, read):
    folder, _ = resaved
    whole = stock_model(tiny("llama", tie_word_embeddings=True)).bfloat16()
    whole.generation_config = GenerationConfig(max_length=7)
    whole.save_pretrained(folder, max_shard_size="10KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"dtype": "float32"}))
    model = loads_the_stock_shards(folder, llama)
    assert read.total() == size(model) < size(whole)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.generation_config.max_length == 7
    assert all(p.untyped_storage().nbytes() == p.nbytes for p in model.parameters())


def test_a_rank_reads_only_its_experts_of_those_that_are_saved_one_by_one(tmp_path, read):
    whole = stock_model(tiny("qwen3_moe", num_experts=12, num_hidden_layers=1)).bfloat16()
    whole.save_pretrained(tmp_path / "model")
    bundle = generate(tmp_path / "model", tmp_path / "bundle", ep=2)
    model = loads_the_stock_shards(tmp_path / "model", bundle)
    assert {int(key.split(".")[5]) for key in read if ".experts." in key} == set(range(6, 12))
    assert (read.total(), model.dtype) == (size(model), torch.bfloat16)


def test_a_conversion_that_needs_whole_tensors_gets_only_its_own(llama, read, monkeypatch):
    name = "layers.0.mlp.up_proj.weight"
    mapping = [loading.WeightConverter(name, name, [loading.Interleave(0)])]
    monkeypatch.setattr(pretrained, "get_model_conversion_mapping", lambda _: mapping)
    with as_rank(1, 2):
        model = load(llama)
    saved = load_file(llama.with_name("model") / "model.safetensors")[f"model.{name}"]
    assert torch.equal(model.get_parameter(f"model.{name}"), saved[1::2])
    assert read.total() == size(model) + saved.numel() // 2


def test_pickled_weights_of_the_inner_model_load_too(llama, resaved):
    folder, state = resaved
    inner = {name.removeprefix("model."): tensor for name, tensor in state.items()}
    torch.save(inner, folder / "pytorch_model.bin")
    (folder / "generation_config.json").unlink()
    assert loads_the_stock_shards(folder, llama, rank=0).generation_config.eos_token_id == 2


def save_in_pieces(rank, folder, state):
    mesh = init_device_mesh("cpu", (2,))
    pieces = {name: distribute_tensor(t, mesh, [Shard(t.dim() - 1)]) for name, t in state.items()}
    pieces["lm_head.weight"] = state["model.embed_tokens.weight"]
    dcp.save(pieces, storage_writer=dcp.HuggingFaceStorageWriter(folder, save_distributed=True))


def test_a_distributed_checkpoint_of_transformers_loads_unless_a_rank_is_missing(llama, resaved):
    folder, state = resaved
    on_gloo(save_in_pieces, 2, str(folder), state)
    loads_the_stock_shards(folder, llama)
    min(folder.glob("shard-*")).unlink()
    with as_rank(0, 2), pytest.raises(InputError, match=r"model\..*a piece that starts at 0"):
        load(llama)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state.pop("model.norm.weight"), "lack model.norm.weight"),
        (lambda state: state.update({"model.norm.weight": torch.ones(64)}), r"shape \[64\]"),
        (lambda state: state.update({"lm_head.weight": torch.ones(64, 32)}), "weights differ"),
        (None, "no weights could be read from model.safetensors"),
    ],
)
def test_weights_that_do_not_fit_are_refused(llama, resaved, edit, message):
    folder, state = resaved
    if edit:
        edit(state)
        save_file(state, folder / "model.safetensors")
    else:
        (folder / "model.safetensors").write_bytes(b"cut short")
    with as_rank(0, 2), pytest.raises(InputError, match=message):
        load(llama)


def test_a_bundle_from_another_transformers_says_so(llama, tmp_path):
    bundle = shutil.copytree(llama, tmp_path / "bundle")
    metadata = json.loads((bundle / METADATA).read_text()) | {"transformers": "4.0"}
    (bundle / METADATA).write_text(json.dumps(metadata))
    with as_rank(0, 2), pytest.warns(UserWarning, match="generated with transformers 4.0") as said:
        load(bundle)
    assert said[0].filename == __file__
    (bundle / metadata["module"]).write_bytes(text := b"from transformers import Gone")
    metadata["hashes"][metadata["module"]] = digest(text)
    (bundle / METADATA).write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=r"with transformers 4\.0.*cannot import name 'Gone'"):
        load(bundle)


def test_the_whole_model_is_never_allocated():
    kind = type(stock_model(tiny("llama")))
    model = _without_weights(kind, tiny("llama"), torch.float32)
    assert {p.untyped_storage().nbytes() for p in model.parameters()} == {4}


@pytest.mark.parametrize(
    "convert",
    [
        lambda a, b: torch.cat([torch.stack([a, b]), torch.stack([b, a])], dim=1),
        lambda a, b: torch.transpose(torch.stack([a, b, a], dim=-1), dim0=0, dim1=2),
        lambda a, b: torch.chunk(torch.cat([a, b], dim=-1), 3, dim=1)[1],
        lambda a, b: torch.chunk(torch.cat([a, b], dim=-1), 3, dim=1)[2],
    ],
)
def test_a_box_of_a_converted_tensor_is_that_of_torch(convert):
    tensors = torch.arange(40).view(2, 4, 5)
    wanted, stored = convert(*tensors), convert(*map(in_memory, tensors))
    box = tuple(slice(1, size) for size in wanted.shape)
    assert stored.shape == wanted.shape
    assert torch.equal(stored.read(box), wanted[box])
