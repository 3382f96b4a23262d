"""Puts our groups, stores and futures where torch looks for its own.

`init_process_group`, `new_group` and the collectives stay torch's, with all their checks.
"""

import inspect
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, PrefixStore, Store, TCPStore
from torch.distributed import distributed_c10d

from schedproof.recorder.distributed import absent, futures
from schedproof.recorder.distributed.backends import RecordedGloo, RecordedNccl
from schedproof.recorder.distributed.groups import BACKENDS, RecordedGroup
from schedproof.recorder.distributed.link import link
from schedproof.recorder.distributed.stores import RelayedFileStore, RelayedTcpStore
from schedproof.recorder.job import Job
from schedproof.recorder.sites import site

c10d: Any = distributed_c10d
_torchs_new_group = c10d._new_process_group_helper
_torchs_batch = c10d.batch_isend_irecv
_torchs_p2p_op = c10d.P2POp.__init__
_torchs_future = torch.futures.Future.__init__


def install(job: Job, connection: Connection) -> None:
    link.open(job, connection)
    c10d._NCCL_AVAILABLE = True
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout
    c10d.P2POp.__init__ = _p2p_op
    torch.futures.Future.__init__ = _future  # type: ignore[method-assign]
    for module in (dist, c10d, torch._C._distributed_c10d):
        vars(module)["ProcessGroupNCCL"] = RecordedNccl
    _replace(
        (_torchs_new_group, _new_group),
        (_torchs_batch, _batch),
        (dist.ProcessGroupGloo, RecordedGloo),
        (TCPStore, RelayedTcpStore),
        (FileStore, RelayedFileStore),
        (dist.rpc.init_rpc, lambda *args, **kwargs: link.give_up("torch.distributed.rpc")),
        (torch.futures.collect_all, partial(futures.collect_all, plain=torch.futures.collect_all)),
        (torch.futures.wait_all, lambda futures: [future.wait() for future in futures]),
    )
    if len(job.recorded) < job.world_size:
        _replace(*absent.stand_ins())


def _replace(*pairs: tuple[Any, object]) -> None:
    """In each of torch's modules that has imported the original already."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torch."):
            names = getattr(module, "__dict__", {})
            for original, stand_in in pairs:
                if names.get(key := original.__name__) is original:
                    names[key] = stand_in


def _new_group(*args: Any, **kwargs: Any) -> tuple[Any, Store | None]:
    """In place of `_new_process_group_helper`, through which torch makes every group."""
    bound = inspect.signature(_torchs_new_group).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    config = c10d.BackendConfig(given["backend"])
    kinds = config.get_device_backend_map()
    if set(kinds.values()) == {"fake"}:  # It communicates with nobody, here or in a real run.
        return _torchs_new_group(*args, **kwargs)  # type: ignore[no-any-return]
    for kind in set(kinds.values()) - BACKENDS.keys():
        link.give_up(f"the back end {kind}")
    name, ranks, tag = given["group_name"], given["global_ranks_in_group"], given["pg_tag"]
    if name in c10d._world.pg_names.values():
        raise ValueError(f"a group named {name} has already been created")
    if tag and (existing := c10d._find_pg_by_ranks_and_tag(tag, ranks)):
        return existing, c10d._world.pg_map[existing][1]
    if ranks:
        world = c10d._get_default_group()
        if not isinstance(world, RecordedGroup):
            link.give_up("a real group within a fake one")
        members = tuple(world.members[rank] for rank in ranks)
        # A hashed name means `use_local_synchronization`: the other ranks do not come here.
        if world.bound_device_id and world.name() == kinds.get("cuda") == "nccl" and name.isdigit():
            world.join_split()
        if link.job.rank not in members:
            return dist.GroupMember.NON_GROUP_MEMBER, None
    else:
        members = _world_members(given["group_rank"], given["group_size"])
    store = PrefixStore(f"{name}/", given["store"])
    group = RecordedGroup(name, members, kinds, store, given["device_id"])
    group._set_group_desc(given["group_desc"] or "undefined")
    c10d._register_pg_in_world(
        group,
        backend_name=given["backend"],
        store=store,
        group_name=name,
        backend_config=str(config),
        pg_tag=f"user:{tag}" if tag else None,
        add_to_default_tag=not tag,
    )
    return group, store


def _world_members(rank: int, size: int) -> tuple[int, ...]:
    job = link.job
    if size == 1:
        return (job.rank,)
    if (rank, size) != (job.rank, job.world_size):
        raise ValueError(
            f"init_process_group was given rank {rank} of {size}, "
            f"but this process is recorded as rank {job.rank} of {job.world_size}"
        )
    return tuple(range(size))


def _future(self: Any, *, devices: Any = None) -> None:
    if devices:
        link.give_up("a Future that the program made with devices")
    _torchs_future(self)


def _p2p_op(self: Any, *args: Any, **kwargs: Any) -> None:
    _torchs_p2p_op(self, *args, **kwargs)
    self._schedproof_site = site()


def _batch(p2p_op_list: list[Any]) -> Any:
    """torch's `batch_isend_irecv` coalesces only on a group of its own class."""
    c10d._check_p2p_op_list(p2p_op_list)
    group, device = p2p_op_list[0].group, p2p_op_list[0].tensor.device
    if not isinstance(group, RecordedGroup):
        return _torchs_batch(p2p_op_list)

    def start(op: Any) -> dist.Work:
        tensor = torch.view_as_real(op.tensor) if op.tensor.is_complex() else op.tensor
        sends = op.op is dist.isend
        return group.message(tensor, op.group_peer, op.tag, sends=sends, site=op._schedproof_site)

    if not group.backend_for([p2p_op_list[0].tensor]).supports_coalescing:
        return [start(op) for op in p2p_op_list]
    with c10d._coalescing_manager(group, device, async_ops=True) as manager:
        for op in p2p_op_list:
            start(op)
    return manager.works
