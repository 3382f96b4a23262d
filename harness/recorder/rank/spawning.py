"""`mp.spawn` and `start_processes`, whose children become the ranks."""

import atexit
import io
import os
import sys
from collections.abc import Callable
from multiprocessing import context, reduction, resource_sharer, spawn
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch.multiprocessing

from schedproof.recorder.job import Job
from schedproof.recorder.orders import SpawnedCode, Spawning
from schedproof.recorder.rank.children import escape, without_watch
from schedproof.recorder.rank.control import Control
from schedproof.recorder.rank.seeds import seed_random
from schedproof.recorder.rank.stacks import escape_here

_UNFOLLOWED = "a second `mp.spawn`, or one that a rank makes"


class SpawnedRanks:
    """Stands in for torch's `ProcessContext`. If a child fails, the parent ends this process."""

    def __init__(self, control: Control) -> None:
        self._joined = control.joined

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        if done := self._joined.acquire(timeout=-1 if timeout is None else timeout):
            self._joined.release()
        return done

    def pids(self) -> list[int]:
        return []


class _Courier:
    """What multiprocessing asks of a `Popen`, to pickle queues and shared tensors for a child."""

    DupFd = resource_sharer.DupFd

    def duplicate_for_child(self, descriptor: int) -> int:
        return descriptor


def install(job: Job, control: Control, escapes: Path, *, forked: bool) -> None:
    home: Any = sys.modules["torch.multiprocessing.spawn"]
    original, pid = home.start_processes, os.getpid()
    hash_seed = os.environ["PYTHONHASHSEED"]
    if forked:  # until the fork, every rank is the same launcher
        os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0"))

    def start_processes(
        fn: Callable[..., object],
        args: tuple[object, ...] = (),
        nprocs: int = 1,
        join: bool = True,
        daemon: bool = False,
        start_method: str = "spawn",
        **more: object,
    ) -> object:
        if dist.is_initialized() or os.getpid() != pid or nprocs < 1:  # helpers, and no ranks
            return original(fn, args, nprocs, join, daemon, start_method, **more)
        if forked:
            os.environ.update(job.variables())
            seed_random(job.rank + 1)
            fn(job.rank, *args)
            os._exit(0)
        children = None
        if start_method != "fork":
            children = SpawnedCode(tuple(_pickled(fn, args, index) for index in range(nprocs)))
        elif any(map(_is_shared, args)):  # each rank would make its own
            escape(escapes, "a queue, a lock or memory that forked ranks share")
        environment = without_watch(dict(os.environ))
        if environment.get("PYTHONHASHSEED") == hash_seed:  # the parent knows whose choice it was
            del environment["PYTHONHASHSEED"]
        call = escape_here(_UNFOLLOWED)
        control.joined.acquire(blocking=False)
        control.send(Spawning(nprocs, children, environment, str(Path.cwd()), call))
        ranks = SpawnedRanks(control)
        if join:
            ranks.join()
            return None
        atexit.register(ranks.join)
        return ranks

    home.start_processes = vars(torch.multiprocessing)["start_processes"] = start_processes


def _is_shared(value: object) -> bool:
    if isinstance(value, torch.nn.Module):
        return any(map(_is_shared, value.parameters()))
    if isinstance(value, torch.Tensor):
        return bool(value.is_shared())
    return "multiprocessing" in type(value).__module__


def _pickled(function: Callable[..., object], arguments: tuple[object, ...], index: int) -> bytes:
    """Each child needs its own, since a descriptor is handed over once."""
    pickles = io.BytesIO()
    courier: Any = _Courier()
    context.set_spawning_popen(courier)
    try:
        reduction.dump(spawn.get_preparation_data(f"SpawnProcess-{index + 1}"), pickles)
        reduction.dump((function, arguments), pickles)
    finally:
        context.set_spawning_popen(None)
    return pickles.getvalue()
