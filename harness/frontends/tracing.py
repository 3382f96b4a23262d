"""Traces every rank in one process, on PyTorch's fake process group."""

import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives  # Registers the collectives' fake kernels.
from torch import fx
from torch.distributed import distributed_c10d
from torch.fx.experimental.proxy_tensor import PythonKeyTracer
from torch.fx.traceback import has_preserved_node_meta
from torch.testing._internal.distributed.fake_pg import FakeStore

from schedproof.specs.errors import InputError
from schedproof.specs.fx.groups import live_groups, record_groups

_Built = TypeVar("_Built")
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
#: The tables in which `torch.distributed` keeps its groups.
_TABLES = "pg_map pg_names pg_group_ranks pg_backend_config tags_to_pg pg_to_tag"


def trace_ranks(build: Callable[[int], _Built], world_size: int) -> list[_Built]:
    """Calls `build(rank)` as each rank of a fake process group, and returns the results.

    `build` makes its groups and its model, and returns a `GraphModule`, or a list or tuple of them.
    Each graph remembers its rank's groups for `verify`, and its nodes their source lines. The
    process's own groups are set aside meanwhile, so no other thread may use them.
    """
    if not callable(build):
        raise InputError(f"build must be a function of the rank, not a {type(build).__name__}")
    if type(world_size) is not int or world_size < 1:
        raise InputError(f"world_size must be a positive whole number, not {world_size!r}")
    results: list[_Built] = []
    owners: dict[fx.GraphModule, int] = {}
    with _groups_set_aside(), _source_lines():
        for rank in range(world_size):
            with _as_rank(rank, world_size), torch.random.fork_rng(devices=[]):
                results.append(build(rank))
                groups = live_groups()
            for module in _graphs(results[-1], rank):
                if owners.setdefault(module, rank) != rank:
                    raise InputError(
                        f"build gave ranks {owners[module]} and {rank} the same GraphModule: "
                        "trace inside build"
                    )
                record_groups(module, rank, world_size, groups)
    return results


def _graphs(built: object, rank: int) -> list[fx.GraphModule]:
    parts: list[Any] = list(built) if isinstance(built, list | tuple) else [built]
    if parts and all(isinstance(part, fx.GraphModule) for part in parts):
        return parts
    types = " and ".join(dict.fromkeys(type(part).__name__ for part in parts)) or "nothing"
    raise InputError(f"build({rank}) must return a GraphModule, or a list of them; got {types}")


@contextmanager
def _groups_set_aside() -> Iterator[None]:
    """Hides live groups without ending them: their peers would not join them again."""
    c10d: Any = distributed_c10d
    world = c10d._world
    tables = [getattr(world, name) for name in (*_TABLES.split(), "pg_coalesce_state")]
    saved, comms = [dict(table) for table in tables], list(world.comms)
    default, count, hook = world.default_pg, world.group_count, sys.excepthook
    backend, method = c10d._backend, c10d._default_pg_init_method
    names = dict(world.pg_names)
    for table in (*tables, world.comms):
        table.clear()
    for name in names.values():
        c10d._unregister_process_group(name)
    c10d._update_default_pg(None)
    world.group_count = 0
    try:
        yield
    finally:
        for table, entries in zip(tables, saved, strict=True):
            table.update(entries)
        world.comms.extend(comms)
        for group, name in names.items():
            c10d._register_process_group(name, group)
        c10d._update_default_pg(default)
        world.group_count, sys.excepthook = count, hook
        c10d._backend, c10d._default_pg_init_method = backend, method
        _forget_rank()


@contextmanager
def _as_rank(rank: int, world_size: int) -> Iterator[None]:
    _forget_rank()
    dist.init_process_group("fake", rank=rank, world_size=world_size, store=FakeStore())
    try:
        yield
    finally:
        if dist.is_initialized():
            # Ending the default group would also drop the names that users registered themselves.
            for name in distributed_c10d._world.pg_names.values():
                torch._C._distributed_c10d._unregister_process_group(name)
            with mock.patch.object(distributed_c10d, "_unregister_all_process_groups"):
                dist.destroy_process_group()


def _forget_rank() -> None:
    """These caches take the meshes of two ranks for equal, and would replay one rank's work."""
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    if "torch.distributed.tensor" in sys.modules:
        from torch.distributed.tensor import _redistribute, debug

        debug._clear_sharding_prop_cache()
        _redistribute._gen_transform_infos.cache_clear()
        _redistribute.clear_redistribute_planner_cache()


@contextmanager
def _source_lines() -> Iterator[None]:
    """`make_fx` records no stack unless it is asked to, and then only frames named `forward`."""
    create_node = PythonKeyTracer.create_node

    def with_stack(tracer: PythonKeyTracer, *args: Any, **kwargs: Any) -> fx.Node:
        node = create_node(tracer, *args, **kwargs)
        # Where a graph is traced again, its nodes inherit the first trace's lines.
        if node.op == "call_function" and not node.stack_trace and not has_preserved_node_meta():
            node.stack_trace = _user_stack()
        return node

    with mock.patch.object(PythonKeyTracer, "create_node", with_stack):
        yield


def _user_stack() -> str:
    frames = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if frame.f_code is trace_ranks.__code__:
            break
        if file != __file__ and not file.startswith((_TORCH, "<string>", "<eval_with_key>")):
            source = linecache.getline(file, line).strip()
            frames.append(f'File "{file}", line {line}, in {name}\n    {source}')
    return "\n  ".join(reversed(frames))
