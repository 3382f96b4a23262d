"""Run a function on real gloo ranks: one process each, on loopback."""

import gc
import multiprocessing
import os
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist

from tests.support.limits import PATIENCE

#: Importing these is most of a rank's cost, so ranks are forked from a server that has done it.
_PRELOADED = [
    "hypothesis.strategies",
    "pytest",
    "schedproof.api",
    "schedproof.core.inline.bundle",
    "schedproof.core.inline.rendering",
    "schedproof.core.inline.sharding",
    "schedproof.core.overlap",
    "schedproof.frontends.tracing",
    "schedproof.proofs.fx.check",
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torch.distributed.pipelining",
    "transformers.models.auto.modeling_auto",
    "transformers.models.llama.modeling_llama",
]
_SERVED_PID = os.getpid()


def on_gloo(function, world_size=2, *args, timeout=PATIENCE):
    """Return what the top-level `function(rank, *args)` returns on each rank.

    Raises RuntimeError if a rank fails and TimeoutError if one hangs. No process is left behind.
    """
    context = rank_context()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = [
            context.Process(target=_rank, args=(function, rank, world_size, folder, timeout, args))
            for rank in range(world_size)
        ]
        try:
            for process in processes:
                process.start()
            _join(processes, folder, time.monotonic() + timeout)
        finally:
            for process in processes:
                if process.pid is not None:
                    process.kill()
                    process.join()
        return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(world_size)]


def rank_context():
    """The multiprocessing context in which ranks start."""
    if os.getpid() != _SERVED_PID:  # a fork, as in a mutation run, cannot use its parent's server
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    return context


def _join(processes, folder, deadline):
    running = {process.sentinel: rank for rank, process in enumerate(processes)}
    while running:
        ended = wait(list(running), max(0.0, deadline - time.monotonic()))
        if not ended:
            raise TimeoutError(f"ranks {sorted(running.values())} did not finish")
        for rank in map(running.pop, ended):
            processes[rank].join()
            if code := processes[rank].exitcode:
                errors = "\n".join(path.read_text() for path in sorted(folder.glob("*.error")))
                raise RuntimeError(f"rank {rank} ended with status {code}\n{errors}")


def join_world(rank, world_size, folder, timeout=PATIENCE):
    """Make this process a rank of the default group, which meets in `folder`."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(str(folder / "store"), world_size),
        rank=rank,
        world_size=world_size,
        timeout=timedelta(seconds=timeout),
    )


def collect_less():
    """In a new rank: a full collection would copy every page shared with the fork server."""
    gc.freeze()
    gc.set_threshold(50_000)


def _rank(function, rank, world_size, folder, timeout, args):
    collect_less()
    try:
        join_world(rank, world_size, folder, timeout)
        torch.save(function(rank, *args), folder / f"{rank}.pt")
        dist.barrier()  # A rank that leaves early would cut its peers' transfers.
    except Exception:
        (folder / f"{rank}.error").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)
    os._exit(0)  # Tearing down an interpreter with torch in it takes a second.
