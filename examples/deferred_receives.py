"""A bug in torch 2.13: `defer_pp_recv=True` can cross messages, which gives wrong gradients.

Run `python -m examples.deferred_receives`. It checks torch's own schedules with no process group,
then runs each on two gloo processes and compares its gradients with those of the unsplit model.
"""

import copy
import os
import socket
import tempfile
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import get_schedule_class
from torch.multiprocessing.spawn import start_processes
from torch.nn.functional import mse_loss

from schedproof import verify

RANKS, STAGES, MICROBATCHES, WIDTH = 2, 4, 4, 8
NAMES = ("Interleaved1F1B", "LoopedBFS", "InterleavedZeroBubble", "ZBVZeroBubble", "DualPipeV")
CASES = [(name, defer) for name in NAMES for defer in (False, True)]


def build(name: str, defer: bool, stages: list[Any]) -> Any:
    kind: Any = get_schedule_class(name)
    return kind(stages, MICROBATCHES, loss_fn=mse_loss, defer_pp_recv=defer)


def on_paper(name: str, defer: bool) -> Any:
    """Every rank works out the whole schedule from these few numbers, so no model is needed."""
    sizes = {"num_stages": STAGES, "group_size": RANKS, "group_rank": 0}
    stages = [SimpleNamespace(stage_index=0, submod=None, **sizes) for _ in range(STAGES // RANKS)]
    return build(name, defer, stages)


def gradient_error(rank: int, name: str, defer: bool) -> float:
    """The largest error in this rank's gradients, relative to the largest true gradient."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        *(
            torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())
            for _ in range(STAGES)
        )
    )
    inputs, targets = torch.randn(2, 2 * MICROBATCHES, WIDTH)
    whole = copy.deepcopy(model)
    torch.autograd.backward(mse_loss(whole(inputs), targets))
    placement = on_paper(name, defer).stage_index_to_group_rank
    mine = [stage for stage in range(STAGES) if placement[stage] == rank]
    stages = [PipelineStage(model[stage], stage, STAGES, torch.device("cpu")) for stage in mine]
    build(name, defer, stages).step(
        *([inputs] if 0 in mine else []), target=targets if STAGES - 1 in mine else None
    )
    got, true = (
        torch.cat(
            [p.grad.flatten() for s in mine for p in it[s].parameters() if p.grad is not None]
        )
        for it in (model, whole)
    )
    return float((got - true).abs().max() / true.abs().max())


def worker(rank: int, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n[:2] == "lo")
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), RANKS)
    patience = timedelta(seconds=100)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=patience)
    errors = torch.tensor([gradient_error(rank, *case) for case in CASES])
    dist.all_reduce(errors, dist.ReduceOp.MAX)
    if rank == 0:
        torch.save(errors, folder / "errors.pt")
    dist.barrier()
    dist.destroy_process_group()


def main() -> list[tuple[str, bool, str, float]]:
    # These are gloo's rules. Under the default transport, which is NCCL's, more of these hang.
    reports = {case: verify(on_paper(*case), p2p="buffered") for case in CASES}
    print("ZBVZeroBubble with defer_pp_recv=True:", reports["ZBVZeroBubble", True], flush=True)
    with tempfile.TemporaryDirectory() as folder:
        start_processes(worker, (Path(folder),), RANKS)  # type: ignore[no-untyped-call]
        errors = torch.load(Path(folder, "errors.pt")).tolist()
    rows = [(*case, str(reports[case].verdict), e) for case, e in zip(CASES, errors, strict=True)]
    print(f"\n{'schedule':<23}{'defer_pp_recv':<15}{'verify':<9}gradient error on gloo")
    for name, defer, verdict, error in rows:
        print(f"{name:<23}{defer!s:<15}{verdict:<9}{error:.1e}")
    return rows


if __name__ == "__main__":
    main()
