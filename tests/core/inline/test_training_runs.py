"""The example script against the stock model: half a run, a checkpoint, and the rest elsewhere."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM

from examples import train_bundle as script
from schedproof.core.inline import generate
from tests.support.cli import run
from tests.support.gloo import on_gloo
from tests.support.inline import tiny

STEPS = 20
#: Relative to the stock model's value. AdamW magnifies the rounding of gradients near zero.
LOSS_ROUNDING, NORM_ROUNDING = 1e-5, 1e-4
RUNS = {
    "tp": ("llama", {"tp": 2}, {"tp": 4}),
    "tp to cp": ("llama", {"tp": 2}, {"cp": 2}),
    "cp": ("llama", {"cp": 2}, {"cp": 4}),
    "dp with tp": ("llama", {"dp": 2, "tp": 2}, {"tp": 4}),
    "dp with cp": ("llama", {"dp": 2, "cp": 2}, {"cp": 2, "tp": 2}),
    "ep": ("qwen3_moe", {"ep": 2}, {"ep": 4}),
    "ep with tp": ("qwen3_moe", {"ep": 2, "tp": 2}, {"dp": 2, "ep": 2}),
}


def runs(sample=None):
    nightly = [pytest.mark.nightly]
    return [pytest.param(name, marks=[] if name == sample else nightly) for name in RUNS]


def save_stock(family, folder):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(tiny(family, num_key_value_heads=4))
    model.save_pretrained(folder / "stock")
    return model


def stock_history(model):
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=script.LEARNING_RATE)
    history = []
    for step in range(STEPS):
        tokens, labels = script.batch(step, model.config.vocab_size)
        loss = torch.nn.functional.cross_entropy(model(tokens).logits.mT, labels)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), script.MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        history.append((loss.item(), norm.item()))
    return torch.tensor(history)


def halves(name, folder):
    """The world size and the script's arguments, before and after the checkpoint."""
    ends = (["--save", "--steps", STEPS // 2], ["--resume", "--steps", STEPS])
    for mesh, (flag, *steps) in zip(RUNS[name][1:], ends, strict=True):
        degrees = {axis: degree for axis, degree in mesh.items() if axis != "dp"}
        bundle = generate(
            folder / "stock", folder / flag.strip("-"), split_vocabulary="tp" in degrees, **degrees
        )
        flags = [f"--{axis}={degree}" for axis, degree in degrees.items()]
        yield math.prod(mesh.values()), [*map(str, (bundle, *flags, *steps, flag, folder / "half"))]


def on_rank(rank, arguments):
    return script.train(script.parse(arguments), "cpu")


@pytest.mark.parametrize("name", runs(sample="tp to cp"))
def test_training_follows_the_stock_model_across_a_checkpoint(name, tmp_path):
    wanted = stock_history(save_stock(RUNS[name][0], tmp_path))
    assert wanted[-1, 0] < 0.9 * wanted[0, 0], "the model learns"
    assert (wanted[:, 1] > script.MAX_NORM).sum() > STEPS // 2, "clipping takes effect"
    history = []
    for world_size, arguments in halves(name, tmp_path):
        first, *others = on_gloo(on_rank, world_size, arguments)
        assert others == [first] * len(others)
        history += first
    losses, norms = (torch.tensor(history) / wanted - 1).abs().amax(0).tolist()
    print(f"{name}: losses within {losses:.1e}, norms within {norms:.1e}")
    assert losses < LOSS_ROUNDING
    assert norms < NORM_ROUNDING


@pytest.mark.parametrize("name", runs())
def test_both_halves_are_proved(name, tmp_path):
    save_stock(RUNS[name][0], tmp_path)
    for world_size, arguments in halves(name, tmp_path):
        done = run("run", "--nproc", world_size, "--allow-writes", script.__file__, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        assert ": proved" in done.stdout
