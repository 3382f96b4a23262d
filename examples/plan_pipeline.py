"""From a model to a planned pipeline: measure its stages, plan, and train with the plan in torch.

Run `python -m examples.plan_pipeline [FOLDER]`, which leaves `costs.json` and `plan.csv` in FOLDER.
The model is a small Llama with random weights. Its first stage has the embedding and its last has
the head and the loss, so the stages are uneven. The plan runs on two gloo processes, and their
gradients are compared with those of the unsplit model.
"""

import json
import os
import socket
import sys
import tempfile
import time
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime
from torch.multiprocessing.spawn import start_processes
from transformers import LlamaConfig, LlamaForCausalLM

from schedproof import PlannedPipeline, plan_pipeline

RANKS, STAGES, MICROBATCHES, MEMORY = 2, 4, 6, 5
VOCABULARY, SEQUENCE, HIDDEN = 4096, 64, 64


def llama() -> LlamaForCausalLM:
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": HIDDEN, "intermediate_size": 4 * HIDDEN}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=STAGES, num_attention_heads=4))


class Part(nn.Module):
    """One stage: a layer of the model, with the embedding before it or the head after it."""

    def __init__(self, model: LlamaForCausalLM, stage: int) -> None:
        super().__init__()
        body, is_last = model.model, stage == STAGES - 1
        self.embed = body.embed_tokens if stage == 0 else nn.Identity()
        self.rotary, self.layer = body.rotary_emb, body.layers[stage]
        self.head = nn.Sequential(body.norm, model.lm_head) if is_last else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        positions = self.rotary(x, torch.arange(x.shape[1])[None])
        return self.head(self.layer(x, position_embeddings=positions))


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def batch() -> tuple[Tensor, Tensor]:
    """One sequence for each microbatch, and the tokens that follow."""
    generator = torch.Generator().manual_seed(1)
    tokens = torch.randint(VOCABULARY, (MICROBATCHES, SEQUENCE + 1), generator=generator)
    return tokens[:, :-1], tokens[:, 1:]


def measure(repeats: int = 9) -> list[list[int]]:
    """Each stage's F, I and W for one microbatch, in microseconds: the median of a few runs."""
    model, (inputs, targets) = llama(), batch()
    x, costs = inputs[:1], []
    for stage in range(STAGES):
        part = Part(model, stage)
        runs = [_timed(part, stage, x, targets[:1]) for _ in range(repeats)]
        costs.append([round(median(seconds) * 1e6) for seconds in zip(*runs, strict=True)])
        x = part(x).detach().requires_grad_()
    return costs


def _timed(part: Part, stage: int, x: Tensor, targets: Tensor) -> list[float]:
    """Splits the backward with the functions that torch's runtime calls.

    The clock is the process's, which other work on the machine does not move. On a GPU, read the
    wall clock after `torch.cuda.synchronize()` instead.
    """
    marks = [time.process_time()]
    y = loss_of(part(x), targets) if stage == STAGES - 1 else part(x)
    marks.append(time.process_time())
    if stage == 0:  # tokens have no gradient, so torch does this stage's whole backward in W
        marks.append(marks[-1])
        y.backward(torch.ones_like(y))
    else:
        _, left = stage_backward_input([y], None, [x], part.parameters())
        marks.append(time.process_time())
        stage_backward_weight(part.parameters(), left)
    marks.append(time.process_time())
    return [end - start for start, end in pairwise(marks)]


def plan(folder: Path) -> PlannedPipeline:
    (folder / "costs.json").write_text(json.dumps({"stages": measure(), "transfer": 0}) + "\n")
    planned = plan_pipeline(
        ranks=RANKS,
        stages=STAGES,
        microbatches=MICROBATCHES,
        placement="v",
        costs=folder / "costs.json",
        memory=MEMORY,
    )
    planned.schedule.write_csv(folder / "plan.csv")
    return planned


def gradient_error(path: Path, mine: list[int], group: dist.ProcessGroup | None = None) -> float:
    """Trains one step of the stages in `mine`. The error is relative to the largest gradient."""
    model, whole, (inputs, targets) = llama(), llama(), batch()
    device = torch.device("cpu")
    stages = [PipelineStage(Part(model, s), s, STAGES, device, group=group) for s in mine]
    schedule = _PipelineScheduleRuntime(stages, MICROBATCHES, loss_fn=loss_of)
    schedule._load_csv(str(path))
    schedule.step(*([inputs] if 0 in mine else []), target=targets if STAGES - 1 in mine else None)

    loss_of(whole(input_ids=inputs, use_cache=False).logits, targets).backward()
    got, true = (
        torch.cat([p.grad.flatten() for s in mine for p in Part(it, s).parameters()])
        for it in (model, whole)
    )
    return float((got - true).abs().max() / true.abs().max())


def worker(rank: int, path: Path, stages_of: list[list[int]], meeting: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n[:2] == "lo")
    torch.set_num_threads(1)
    store = dist.FileStore(str(meeting / "store"), RANKS)
    patience = timedelta(seconds=600)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=patience)
    error = gradient_error(path, stages_of[rank])
    print(f"rank {rank}, stages {stages_of[rank]}: gradient error {error:.1e}", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    if not error < 1e-5:
        sys.exit("the gradients are not those of the unsplit model")


def main(folder: Path | None = None) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as meeting:
        folder = folder or Path(meeting)
        folder.mkdir(parents=True, exist_ok=True)
        planned = plan(folder)
        print("measured, in microseconds:", (folder / "costs.json").read_text(), end="")
        print(planned, flush=True)
        arguments = (folder / "plan.csv", planned.stages_of, Path(meeting))
        start_processes(worker, arguments, RANKS)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
