"""The programs that `recording` times. Each returns its CPU seconds, without imports."""

import time

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

WORLD_SIZE = 256
#: Layers, width, and tokens in a batch. The first is so small that its time is nearly all Python's.
SMALL = {"a Llama of width 16": (2, 16, 16), "a Llama of width 128": (4, 128, 256)}


def _llama(layers, width, vocabulary=256, heads=2):
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=width * 7 // 2,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=min(heads, 8),
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def _shard(model, mesh):
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)


def _stepper(model, tokens, device):
    # The CPU would choose the optimizer's other loop.
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    batch = torch.arange(tokens, device=device).remainder(256).view(2, -1)

    def step():
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _seventy_billion():
    return _llama(80, 8192, 128_256, 64)


def large_step():
    start = time.process_time()
    mesh = init_device_mesh("cuda", (WORLD_SIZE,))
    with torch.device("meta"):
        model = _seventy_billion()
    _shard(model, mesh)
    _stepper(model.to_empty(device="cuda"), 2048, "cuda")()
    return time.process_time() - start


def fake_large_step():
    """One rank, with torch's fake process group. Nothing is recorded."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=WORLD_SIZE, store=FakeStore())
    start = time.process_time()
    mesh = init_device_mesh("cpu", (WORLD_SIZE,))
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = _seventy_billion()
        _shard(model, mesh)
        _stepper(model, 2048, "cpu")()
    return time.process_time() - start


def small_step(name, device):
    """The quickest of three rounds, after one that warms up."""
    torch.set_num_threads(1)
    layers, width, tokens = SMALL[name]
    step = _stepper(_llama(layers, width).to(device), tokens, device)
    rounds = []
    for _ in range(4):
        start = time.process_time()
        for _ in range(10):
            step()
        rounds.append((time.process_time() - start) / 10)
    return min(rounds[1:])


def sharded_steps(steps):
    """Only the steps count, since a fixed cost would flatter the ratio."""
    model = _llama(2, 16)
    _shard(model, init_device_mesh("cuda", (2,)))
    step = _stepper(model, 16, "cuda")
    step()
    start = time.process_time()
    for _ in range(steps):
        step()
    return time.process_time() - start
