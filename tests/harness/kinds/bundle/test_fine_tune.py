"""The example that fine-tunes a real model on three ranks."""

import re
import socket
import subprocess
import sys

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples import fine_tune
from tests.support.cli import run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.nightly
def test_stock_transformers_loads_what_three_ranks_have_fine_tuned(tmp_path):
    try:
        snapshot_download(
            MODEL, allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"]
        )
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    bundle, tuned = tmp_path / "smol", tmp_path / "tuned"
    assert run("inline", MODEL, "--tp", 3, "-o", bundle).returncode == 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--master-addr=127.0.0.1", f"--master-port={port}", "--nproc-per-node=3"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, fine_tune.__file__]
    printed = subprocess.check_output([*command, bundle, tuned], text=True, timeout=900)
    print(printed)
    steps = [tuple(map(float, pair)) for pair in re.findall(r"loss (\S+), norm (\S+)", printed)]

    tokenizer = AutoTokenizer.from_pretrained(tuned)
    tokens, labels = fine_tune.lesson(tokenizer)
    stock = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    loss = stock(tokens, labels=labels).loss
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in stock.parameters()])
    assert steps[0] == pytest.approx((loss.item(), norm.item()), rel=1e-3)

    model, report = AutoModelForCausalLM.from_pretrained(tuned, output_loading_info=True)
    assert not any(report.values()), report
    prompt = tokens[labels < 0][None]
    said = model.generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
    assert tokenizer.decode(said, skip_special_tokens=True) == fine_tune.ANSWER
