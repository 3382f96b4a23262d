"""Notes each call of a compiled graph in a folder of ranks."""

import atexit
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._inductor.output_code import CompiledFxGraph

from schedproof.frontends.compiling import has_peers
from schedproof.specs.errors import InputError
from schedproof.specs.fx.groups import live_groups
from schedproof.specs.wrapper import WrapperSaver

#: For each folder, this process's writer, and the default group that it began under, if any.
_savers: dict[Path, tuple[WrapperSaver, "weakref.ref[dist.ProcessGroup] | None"]] = {}


def save_calls(compiled: CompiledFxGraph, folder: Path) -> None:
    """Graphs are compiled in another order than they run, and once however often they run."""
    groups = live_groups() if has_peers() else {}
    code, call = compiled.source_code, compiled.current_callable
    assert call is not None

    def noted(inputs: list[Any]) -> Any:
        saver_for(folder).called(code, groups)
        return call(inputs)

    compiled.current_callable = noted


def saver_for(folder: Path) -> WrapperSaver:
    """All of a rank's compiles that save to one folder share one list of calls.

    A new list replaces the earlier run's at once. A new default group begins one, but the end of a
    group does not: the rank would then take itself for a world of one, and remove its peers' lists.
    """
    world = dist.group.WORLD if has_peers() else None
    if folder in _savers:
        saver, began = _savers[folder]
        if world is None or (began is not None and began() is world):
            return saver
        if began is not None:  # Without a group, its list lay where that of rank 0 may be by now.
            saver.finish()
    if world is None:
        saver = WrapperSaver(folder, rank=0, world_size=1)
    else:
        saver = WrapperSaver(folder, rank=world.rank(), world_size=world.size(), run=_run())
    _savers[folder] = saver, None if world is None else weakref.ref(world)
    return saver


@atexit.register
def finish_saving() -> None:
    for saver, _ in _savers.values():
        with suppress(InputError):  # A temporary folder is gone by now.
            saver.finish()


def _run() -> str:
    """The first rank to ask names the run in the group's store. No rank waits for another."""
    if dist.get_backend() == "fake":
        return ""
    store = dist.distributed_c10d._get_default_store()
    return store.compare_set("schedproof/run", "", uuid.uuid4().hex).decode()
