"""A bug in torch 2.13: Inductor reuses a collective's input while the collective still reads it.

Run `python -m examples.buffer_in_flight`. Two gloo processes compile two spellings of one step.
schedproof checks the code that Inductor emits, and then that code runs with one rank late.
"""

import os
import socket
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives
from torch._inductor.utils import run_and_get_code
from torch.multiprocessing.spawn import start_processes

from schedproof import Report, verify

RANKS, RUNS = 2, 4
c10d = torch.ops._c10d_functional


def wait_then_view(x: torch.Tensor, w: torch.Tensor) -> Any:
    moved = c10d.all_to_all_single(x @ w, [4, 4], [4, 4], "0")
    y = x @ x @ w @ w
    return y.view(16, 4) @ c10d.wait_tensor(moved).view(4, 16), y


def view_then_wait(x: torch.Tensor, w: torch.Tensor) -> Any:
    moved = c10d.all_to_all_single(x @ w, [4, 4], [4, 4], "0").view(4, 16)
    y = x @ x @ w @ w
    return y.view(16, 4) @ c10d.wait_tensor(moved), y


STEPS = (wait_then_view, view_then_wait)


def worst_error(rank: int, step: Callable[..., Any], folder: Path) -> float:
    """Saves this rank's wrapper, and gives its largest error relative to eager mode's result."""
    x, w = torch.randn(2, 8, 8, generator=torch.Generator().manual_seed(rank))
    true, compiled = step(x, w)[0], torch.compile(step, fullgraph=True)
    _, [wrapper] = run_and_get_code(compiled, x, w)
    folder.mkdir(exist_ok=True)
    (folder / f"rank{rank}.py").write_text(wrapper)
    errors = []
    for run in range(RUNS):
        dist.barrier()
        time.sleep(0.05 * 2**run * rank)
        errors.append(float((compiled(x, w)[0] - true).abs().max() / true.abs().max()))
    return max(errors)


def worker(rank: int, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n[:2] == "lo")
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), RANKS)
    patience = timedelta(seconds=300)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=patience)
    errors = torch.tensor([worst_error(rank, step, folder / step.__name__) for step in STEPS])
    dist.all_reduce(errors, dist.ReduceOp.MAX)
    if rank == 0:
        torch.save(errors, folder / "errors.pt")
    dist.barrier()
    dist.destroy_process_group()


def main() -> list[tuple[str, Report, float]]:
    with tempfile.TemporaryDirectory() as folder:
        start_processes(worker, (Path(folder),), RANKS)  # type: ignore[no-untyped-call]
        errors = torch.load(Path(folder, "errors.pt")).tolist()
        names = [step.__name__ for step in STEPS]
        rows = [(n, verify(Path(folder, n)), e) for n, e in zip(names, errors, strict=True)]
    print(rows[-1][1])
    print(f"\n{'step':<17}{'verify':<9}error on gloo")
    for name, report, error in rows:
        print(f"{name:<17}{report.verdict:<9}{error:.1e}")
    return rows


if __name__ == "__main__":
    main()
