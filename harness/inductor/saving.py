"""Notes each call of a compiled graph in a folder of ranks."""

import atexit
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._inductor.output_code import CompiledFxGraph

from schedproof.frontends.compiling import has_peers
from schedproof.specs.errors import InputError
from schedproof.specs.fx.groups import live_groups
from schedproof.specs.wrapper import WrapperSaver


def save_calls(compiled: CompiledFxGraph, folder: Path) -> None:
    """Graphs are compiled in another order than they run, and once however often they run."""
    if has_peers():
        saver, groups = (
            _saver(folder, dist.get_rank(), dist.get_world_size(), _run()),
            live_groups(),
        )
    else:
        saver, groups = _saver(folder, 0, 1, ""), {}
    code, call = compiled.source_code, compiled.current_callable
    assert call is not None

    def noted(inputs: list[Any]) -> Any:
        saver.called(code, groups)
        return call(inputs)

    compiled.current_callable = noted


@cache
def _saver(folder: Path, rank: int, world_size: int, run: str) -> WrapperSaver:
    """All of a rank's compiles that save to one folder share one list of calls."""
    saver = WrapperSaver(folder, rank=rank, world_size=world_size, run=run)
    atexit.register(_finish, saver)
    return saver


def _finish(saver: WrapperSaver) -> None:
    with suppress(InputError):  # A temporary folder is gone by now.
        saver.finish()


def _run() -> str:
    """The first rank to ask names the run in the group's store. No rank waits for another."""
    if dist.get_backend() == "fake":
        return ""
    store = dist.distributed_c10d._get_default_store()
    return store.compare_set("schedproof/run", "", uuid.uuid4().hex).decode()
