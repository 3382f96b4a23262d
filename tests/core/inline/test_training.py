"""Clipping, checkpoints and saving of shards, on real gloo ranks, against the stock model."""

import contextlib
import copy
import io
import re
import tempfile
import warnings
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.utils import clip_grad_norm_ as stock_clip
from transformers import AutoModelForCausalLM

from schedproof.core.inline import clip_grad_norm_, full_state_dict, generate
from schedproof.core.inline.sharding import shard
from schedproof.core.inline.stock import read_config
from tests.support import cli
from tests.support.gloo import on_gloo
from tests.support.inline import imported, render_tiny, stock_model, tiny
from tests.support.shared import ROOT

ONE_LAYER = {"num_hidden_layers": 1}
PACKED = {"tp": {"*.*.*.mlp.gate_up_proj": "packed_colwise", "*.*.*.mlp.down_proj": "rowwise"}}
TWO_RANKS = {
    "tp, tied": ("llama", {"tp": 2, "config": ONE_LAYER | {"tie_word_embeddings": True}}),
    "tp, packed": ("phi3", {"tp": 2, "config": ONE_LAYER, "overrides": PACKED}),
}
OTHER_AXES = {
    "ep": ("qwen3_moe", {"ep": 2, "config": ONE_LAYER}),
    "cp": ("llama", {"cp": 2, "config": ONE_LAYER}),
}
FOUR_RANKS = {
    "tp and cp": ("llama", {"tp": 2, "cp": 2}),
    "tp and ep": ("qwen3_moe", {"tp": 2, "ep": 2}),
    "tp and dp": ("phi3", {"tp": 2, "overrides": PACKED}),
    "ep and dp": ("qwen3_moe", {"ep": 2}),
}


def build(rendered, mesh=None):
    stock = stock_model(read_config(rendered.config))
    with tempfile.TemporaryDirectory() as folder:
        module = imported(rendered, folder)
        state = stock.state_dict()
        average = mesh is not None and "dp" in mesh.mesh_dim_names
        options = {"state_dict": state, "mesh": mesh, "average_gradients": average}
        model = shard(module, rendered.config, rendered.steps, **options)
    return stock, model, module


def backward(model):
    """Gives the gradients of one loss, whatever part of the batch this rank has."""
    torch.manual_seed(1)
    parts = torch.randint(3, 64, (4, 8)), torch.randn(4, 8, 64)
    groups = model.inline_sharding.groups if hasattr(model, "inline_sharding") else {}
    for axis, dim in (("dp", 0), ("ep", 0), ("cp", 1)):
        if group := groups.get(axis):
            parts = [part.chunk(group.size(), dim)[group.rank()] for part in parts]
    model.zero_grad()
    loss = (model(parts[0], use_cache=False).logits * parts[1]).sum()
    (loss * (groups["dp"].size() if "dp" in groups else 1)).backward()


def adam(model):
    # With the usual eps, Adam blows up gradients that are zero but for rounding.
    return torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)


def training_state(model, optimizer):
    return dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))


def resume(model, folder):
    model.zero_grad()  # Or torch would leave the optimizer's state empty, and load none.
    optimizer = adam(model)
    state = training_state(model, optimizer)
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
    )
    return optimizer


def step(model, optimizer, clip):
    backward(model)
    norm = clip(model, 0.5)
    optimizer.step()
    return norm.item()


def stock_step(model, optimizer):
    return step(model, optimizer, lambda model, limit: stock_clip(model.parameters(), limit))


def read_back(folder):
    return AutoModelForCausalLM.from_pretrained(folder, local_files_only=True).state_dict()


def gap(got, wanted):
    assert got.keys() == wanted.keys()
    return max((got[name] - wanted[name]).abs().max().item() for name in wanted)


def train(rendered, folder, mesh=None):
    """One step, then a second one after a checkpoint in each direction."""
    stock, model, module = build(rendered, mesh)
    ours, theirs = adam(model), adam(stock)
    found = {"norms": (step(model, ours, module.clip_grad_norm_), stock_step(stock, theirs))}
    saved = module.full_state_dict(model)
    found["first step"] = gap(saved, stock.state_dict())
    model.save_pretrained(folder / "whole")
    stock.save_pretrained(folder / "by stock")
    dist.barrier()
    files = (load_file(folder / name / "model.safetensors") for name in ("whole", "by stock"))
    found["files"] = gap(*files)
    found["saved"] = gap(read_back(folder / "whole"), saved)
    dcp.save(training_state(model, ours), checkpoint_id=folder / "shards")
    dcp.save(training_state(stock, theirs), checkpoint_id=folder / "stock")
    stock_step(stock, theirs)

    other, model, _ = build(rendered, mesh)
    optimizer = resume(other, folder / "shards")
    found["loaded"] = gap(other.state_dict(), saved)
    stock_step(other, optimizer)
    found["stock from shards"] = gap(other.state_dict(), stock.state_dict())
    for source in ("stock", "shards"):
        step(model, resume(model, folder / source), clip_grad_norm_)
        found[f"shards from {source}"] = gap(full_state_dict(model), stock.state_dict())
    return found


@contextlib.contextmanager
def warned(found, key):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    found[key] = [str(w.message) for w in caught if w.category is RuntimeWarning]


def stock_calls(rendered):
    found = {}
    stock, model, _ = build(rendered)
    backward(stock), backward(model)
    with warned(found, "other calls"):
        stock_clip(stock.parameters(), 1.0)
        torch.optim.Adafactor(stock.parameters())
        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        stock_clip(model.model.norm.parameters(), 1.0)
        torch.nn.utils.clip_grad_value_(model.parameters(), 1.0)
        clip_grad_norm_(model, 1.0)
        training_state(model, adam(model))
    with warned(found, "clip_grad_norm_(model, max_norm)"):
        stock_clip(model.parameters(), 1.0)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    with warned(found, "full_state_dict(model)"):
        get_state_dict(model, adam(model), options=StateDictOptions(full_state_dict=True))
    with warned(found, "AdamW"):
        factored = torch.optim.Adafactor(model.parameters())
    with warned(found, "torch.save"):
        factored.step()
        factored.state_dict()
    with warned(found, "bfloat16"):
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(torch.ones(()))
        scaler.step(adam(model))
    _, model, _ = build(rendered)
    backward(model)
    with warned(found, "get_total_norm"):
        torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    with warned(found, "dp=group"):
        torch.nn.parallel.DistributedDataParallel(model)
    with pytest.raises(ValueError, match="call resize_token_embeddings on the stock model"):
        model.resize_token_embeddings(70)
    return found


def other_ways(rank, rendered, folder):
    stock, model, _ = build(rendered)
    found = {"boxes": max(len(boxes) for _, _, boxes in model.inline_sharding.cuts.values())}
    whole = stock.state_dict()
    backward(stock), backward(model)
    found["largest gradient"] = (
        clip_grad_norm_(model, 1e9, norm_type=torch.inf).item(),
        stock_clip(stock.parameters(), 1e9, norm_type=torch.inf).item(),
    )
    if rank == 1:
        model.zero_grad()
    left = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    own = torch.nn.utils.get_total_norm([gradient.clone() for gradient in left]).item()
    found["lopsided"] = clip_grad_norm_(model, 1.0).item(), own

    state = model.state_dict()
    stager = DefaultStager(StagingOptions(False, False, False, False))
    writers = {
        "copied": lambda to: dcp.save(copy.deepcopy(state), checkpoint_id=to),
        "cast": lambda to: dcp.save({k: v.double() for k, v in state.items()}, checkpoint_id=to),
        "async": lambda to: dcp.async_save(state, checkpoint_id=to).result(),
        "staged": lambda to: dcp.save(stager.stage(state), checkpoint_id=to),
    }
    for way, write in writers.items():
        write(folder / way)
        read = {name: torch.zeros_like(tensor) for name, tensor in whole.items()}
        dcp.load(read, checkpoint_id=folder / way)
        found[way] = gap(read, whole)

    model.zero_grad()
    optimizer = adam(model)
    moments = training_state(model, optimizer)["optim"]
    set_optimizer_state_dict(model, optimizer, moments)
    found["live types"] = {type(v) for state in optimizer.state.values() for v in state.values()}
    dcp.save(optimizer.state_dict(), checkpoint_id=folder / "moments")
    sizes = dcp.FileSystemReader(folder / "moments").read_metadata().state_dict_metadata
    found["moments"] = [
        sizes[f"state.{index}.exp_avg"].size == parameter.shape
        for index, parameter in enumerate(stock.parameters())
    ]

    stream = io.BytesIO()
    torch.save(state, stream)
    stream.seek(0)
    stored = torch.load(stream, weights_only=True)
    found["stored types"] = {type(tensor) for tensor in stored.values()}
    found["sizes"] = all(state[k].size() == p.shape for k, p in model.named_parameters())
    for way, source in (("per rank", stored), ("from whole", whole)):
        for parameter in model.parameters():
            parameter.data.zero_()
        model.load_state_dict(source)
        found[way] = gap(full_state_dict(model), whole)

    gathered = full_state_dict(model, rank0_only=True)
    found["rank 0 only"] = gathered and gap(gathered, whole)
    if rank == 0:
        with pytest.raises(RuntimeError, match="every rank must call save_pretrained"):
            model.save_pretrained(folder / "alone", timeout=0.05)
        found["left behind"] = (folder / "alone").exists()
        model.save_pretrained(folder / "given", state_dict=gathered)
        (folder / "file").touch()
    dist.barrier()
    with pytest.raises((NotADirectoryError, RuntimeError)) as failure:
        model.save_pretrained(folder / "file" / "below")
    found["failure"] = failure.typename
    model.save_pretrained(folder / "plain shards", state_dict=stored, max_shard_size="10KB")
    for way in ("given", "plain shards"):
        found[way] = gap(read_back(folder / way), whole)
    return found


def train_each(rank, renderings, folder):
    return {name: train(rendered, folder / name) for name, rendered in renderings.items()}


def two_ranks(rank, renderings, folder):
    found = train_each(rank, renderings, folder)
    found["warnings"] = stock_calls(renderings["tp, tied"])
    return found | other_ways(rank, renderings["tp, packed"], folder)


def four_ranks(rank, renderings, folder):
    found = {}
    for name, rendered in renderings.items():
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=tuple(name.split(" and "))[::-1])
        found[name] = train(rendered, folder / name, mesh)
    return found


def run(function, ranks, cases, folder):
    renderings = {name: render_tiny(family, **options) for name, (family, options) in cases.items()}
    return on_gloo(function, ranks, renderings, folder)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return run(two_ranks, 2, TWO_RANKS, tmp_path_factory.mktemp("training"))


def assert_trains(results):
    assert len({result["norms"][0] for result in results}) == 1
    for result in results:
        ours, stock = result["norms"]
        assert stock > 0.5
        assert ours == pytest.approx(stock, rel=1e-5)
        assert result["files"] < 1e-5
        assert result["saved"] == result["loaded"] == 0
        for key in ("first step", "stock from shards", "shards from stock", "shards from shards"):
            assert result[key] < 1e-5, key


@pytest.mark.parametrize("case", TWO_RANKS)
def test_a_shard_clips_saves_and_resumes_as_the_stock_model(ranks, case):
    assert_trains([rank[case] for rank in ranks])


@pytest.mark.nightly
def test_so_does_a_shard_of_the_experts_or_the_context(tmp_path):
    ranks = run(train_each, 2, OTHER_AXES, tmp_path)
    for case in OTHER_AXES:
        assert_trains([rank[case] for rank in ranks])


@pytest.mark.nightly
def test_so_does_a_shard_on_two_axes(tmp_path):
    ranks = run(four_ranks, 4, FOUR_RANKS, tmp_path)
    for case in FOUR_RANKS:
        assert_trains([rank[case] for rank in ranks])


def test_another_norm_is_the_whole_models_too(ranks):
    for ours, stock in (rank["largest gradient"] for rank in ranks):
        assert ours == pytest.approx(stock, rel=1e-5)


def test_a_rank_without_gradients_gets_the_norm_of_the_others(ranks):
    (first, own), (second, nothing) = (rank["lopsided"] for rank in ranks)
    assert nothing == 0
    assert first == second == pytest.approx(own)


@pytest.mark.parametrize("way", ["copied", "cast", "async", "staged"])
def test_a_checkpoint_of_a_copy_of_the_state_is_whole(ranks, way):
    assert ranks[0]["boxes"] > 1  # A packed projection is among the tensors.
    assert [rank[way] for rank in ranks] == [0, 0]


def test_the_optimizers_own_state_dict_is_whole_in_a_checkpoint_and_plain_in_use(ranks):
    for rank in ranks:
        assert set(rank["moments"]) == {True}
        assert rank["live types"] == {torch.Tensor}


def test_each_ranks_own_file_holds_plain_shards_and_loads(ranks):
    for rank in ranks:
        assert rank["stored types"] == {torch.Tensor}
        assert rank["sizes"]
        assert rank["per rank"] == rank["from whole"] == 0


def test_rank_0_alone_saves_a_whole_state_and_never_a_shard(ranks):
    assert [rank["rank 0 only"] for rank in ranks] == [0, {}]
    assert not ranks[0]["left behind"]
    assert ranks[0]["given"] == ranks[0]["plain shards"] == 0


def test_a_failure_to_write_reaches_every_rank(ranks):
    assert [rank["failure"] for rank in ranks] == ["NotADirectoryError", "RuntimeError"]


def test_a_stock_call_that_is_wrong_for_a_shard_warns_once_and_names_the_way_out(ranks):
    for rank in ranks:
        found = dict(rank["warnings"])
        assert found.pop("other calls") == []
        assert len(found) == 7
        for advice, (message,) in found.items():
            assert advice in message


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="that load or parallelize returned, and got generator"):
        clip_grad_norm_(torch.nn.Linear(1, 1).parameters(), 1.0)
    with pytest.raises(ValueError, match="norm_type must be above 0"):
        clip_grad_norm_(SimpleNamespace(inline_sharding=None), 1.0, norm_type=0)


@pytest.mark.nightly
def test_the_manuals_script_is_proved_and_writes_the_whole_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stock_model(tiny("llama")).save_pretrained("stock")
    generate("stock", "smol", tp=2)
    pages = ("guides/inline-parallelism.md", "reference/kinds/inline-training.md")
    texts = ((ROOT / "docs" / page).read_text() for page in pages)
    scripts = (re.search(r"```py\b.*?\n(.*?)```", text, re.S)[1] for text in texts)
    (tmp_path / "train.py").write_text("".join(scripts))
    done = cli.run("run", "--allow-writes", "--nproc-per-node", "2", "train.py")
    assert done.returncode == 0, done.stdout + done.stderr
    before, after = (read_back(tmp_path / name) for name in ("stock", "tuned"))
    assert 0 < gap(after, before) < 1e-4
