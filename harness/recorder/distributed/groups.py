"""The process group that a program gets: torch's methods, in all their forms, as `GroupCall`s."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from schedproof.recorder.blocks import local, on_device
from schedproof.recorder.distributed import calls
from schedproof.recorder.distributed.backends import RecordedBackend, RecordedGloo, RecordedNccl
from schedproof.recorder.distributed.calls import GroupCall, GroupSeat, Reduction
from schedproof.recorder.distributed.link import link
from schedproof.recorder.distributed.works import RecordedWork

BACKENDS: dict[str, type[RecordedBackend]] = {"nccl": RecordedNccl, "gloo": RecordedGloo}
#: torch's stubs give these methods overloads that no one signature can match.
_ProcessGroup: Any = dist.ProcessGroup


class RecordedGroup(_ProcessGroup):  # type: ignore[misc]
    def __init__(
        self,
        name: str,
        members: tuple[int, ...],
        kinds: Mapping[str, str],
        store: Store,
        device_id: torch.device | None,
    ) -> None:
        """`kinds` names the back end for each type of device."""
        self._seat = GroupSeat(members.index(link.job.rank), len(members))
        super().__init__(*self._seat)
        self.members, self._kinds, self._store = members, kinds, store
        self._name, self._description, self._splits = name, "undefined", 0
        if device_id is not None:
            self.bound_device_id = device_id
        made = {
            kind: BACKENDS[kind].of(name, members, eager=kind == "nccl" and device_id is not None)
            for kind in dict.fromkeys(kinds.values())
        }
        self._backends = {device: made[kind] for device, kind in kinds.items()}
        self._main = made.get("nccl") or made["gloo"]

    # What torch asks about a group.

    def name(self) -> str:
        return self._main.kind

    def getBackendName(self) -> str:
        """For C++. On hearing "gloo", DDP's logger would look for a real back end."""
        return "nccl" if self._main.kind == "nccl" else "recorded"

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    _get_backend_name = name
    group_name, group_desc = property(getGroupName), property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(device) for device in self._backends]

    def _get_backend(self, device: torch.device) -> RecordedBackend:
        if device.type not in self._backends:
            raise RuntimeError(f"No backend type associated with device type {device.type}")
        return self._backends[device.type]

    get_backend = _get_backend

    def get_group_store(self) -> Store:
        return self._store

    def _get_sequence_number_for_group(self) -> int:
        return self._main._get_sequence_number_for_group()

    def _has_hooks(self) -> bool:
        return False

    def _ignore(self, *args: object) -> None:
        """Timeouts and the like, which a recording has no use for."""

    set_timeout = _set_sequence_number_for_group = _enable_collectives_timing = _ignore
    _wait_for_pending_works = _add_ephemeral_timeout = _ignore

    def shutdown(self) -> None:
        self._main.shutdown()

    def abort(self) -> None:
        for backend in dict.fromkeys(self._backends.values()):
            backend.abort()

    def _register_on_completion_hook(self, hook: object) -> None:
        link.give_up("a hook on the completion of collectives")

    def merge_remote_group(self, *args: object, **kwargs: object) -> None:
        link.give_up("merge_remote_group")

    # These came with torch 2.14. Its own would accept a hook, and never call it.

    def register_pre_hook(self, *args: object, **kwargs: object) -> None:
        link.give_up("a hook on a process group")

    register_post_hook = register_abort_hook = register_pre_hook

    def reconfigure(self, *args: object, **kwargs: object) -> None:
        link.give_up("the reconfiguring of a process group")

    def new_window(self, *args: object, **kwargs: object) -> None:
        link.give_up("a window for one-sided transfers")

    def gather_single(self, *args: object, **kwargs: object) -> None:
        link.give_up("gather_single")

    gather_into_tensor = gather_single

    # New groups.

    def join_split(self) -> None:
        """Splitting a communicator needs all of its members, even those that get no new one."""
        self._splits += 1
        RecordedNccl.of(f"split {self._splits} of {self._name}", self.members, eager=True)

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: object = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Sequence[torch.device] | None = None,
    ) -> "RecordedGroup | None":
        if self._main.kind == "nccl":
            self.join_split()
        if self._seat.rank not in ranks:
            return None
        name = group_name or f"{self._name}:split:{list(ranks)}"
        kept = [device.type for device in device_types or self._device_types]
        group = RecordedGroup(
            name,
            tuple(self.members[rank] for rank in ranks),
            {device: self._kinds[device] for device in kept},
            PrefixStore(f"{name}/", self._store),
            self.bound_device_id,
        )
        group._set_group_desc(group_desc or f"{self._description}:split")
        return group

    # Collectives. Where torch takes options, it also takes a bare reduction or root.

    def backend_for(self, tensors: Sequence[Tensor]) -> RecordedBackend:
        device = "cuda" if any(map(on_device, tensors)) else "cpu"
        return self._backends.get(device, self._main)

    def _submit(self, call: GroupCall, opts: object = None) -> RecordedWork:
        backend = self.backend_for(call.tensors)
        return backend.submit(call, asynchronous=getattr(opts, "asyncOp", True))

    def allreduce(
        self, tensors: Any, opts: Any = None, *, op: Any = None, timeout: object = None
    ) -> RecordedWork:
        reduction = _reduction(opts if op is None else op)
        return self._submit(calls.all_reduce(self._seat, _plain(tensors), reduction), opts)

    allreduce_coalesced = allreduce

    def reduce(
        self, tensors: Any, opts: Any = None, op: Any = None, *, root: int | None = None
    ) -> RecordedWork:
        tensors = _plain(tensors)
        reduction = _reduction(opts if hasattr(opts, "reduceOp") else op)
        gloo = self.backend_for(tensors).kind == "gloo"
        call = calls.reduce(self._seat, tensors, reduction, _root(opts, root), gloo=gloo)
        return self._submit(call, opts)

    def broadcast(
        self, tensors: Any, opts: Any = None, timeout: object = None, *, root: int | None = None
    ) -> RecordedWork:
        return self._submit(calls.broadcast(self._seat, _plain(tensors), _root(opts, root)), opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> RecordedWork:
        call = calls.all_gather_lists(self._seat, _lists(outputs), _plain(inputs))
        return self._submit(call, opts)

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> RecordedWork:
        """Its lists are by member, and not by input."""
        return self.allgather(list(zip(*outputs, strict=True)), inputs, opts)

    def all_gather_single(self, outputs: Any, inputs: Any, opts: Any = None) -> RecordedWork:
        return self._submit(calls.all_gather(self._seat, _plain(outputs), _plain(inputs)), opts)

    _allgather_base = all_gather_single
    all_gather_single_coalesced = allgather_into_tensor_coalesced = all_gather_single

    def reduce_scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, *, op: Any = None
    ) -> RecordedWork:
        [output], [parts] = _plain(outputs), _lists(inputs)
        reduction = _reduction(opts if op is None else op)
        return self._submit(calls.reduce_scatter_list(self._seat, output, parts, reduction), opts)

    def reduce_scatter_single(self, outputs: Any, inputs: Any, opts: Any = None) -> RecordedWork:
        call = calls.reduce_scatter(self._seat, _plain(outputs), _plain(inputs), _reduction(opts))
        return self._submit(call, opts)

    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = reduce_scatter_single

    def gather(
        self, outputs: Any, inputs: Any, opts: Any = None, *, root: int | None = None
    ) -> RecordedWork:
        [parts], [tensor] = _lists(outputs), _plain(inputs)
        return self._submit(calls.gather(self._seat, parts, tensor, _root(opts, root)), opts)

    def scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, *, root: int | None = None
    ) -> RecordedWork:
        [tensor], [parts] = _plain(outputs), _lists(inputs)
        return self._submit(calls.scatter(self._seat, tensor, parts, _root(opts, root)), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> RecordedWork:
        output, input = _plain([output, input])
        call = calls.all_to_all(self._seat, output, input, output_split_sizes, input_split_sizes)
        return self._submit(call, opts)

    alltoall_base = all_to_all_single

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> RecordedWork:
        call = calls.all_to_all_lists(self._seat, _plain(outputs), _plain(inputs))
        return self._submit(call, opts)

    def barrier(self, opts: Any = None, *, timeout: object = None) -> RecordedWork:
        device = getattr(opts, "device", None)
        backend = self._backends.get(device.type, self._main) if device else self._main
        return backend.submit(
            GroupCall(collective="barrier"), asynchronous=getattr(opts, "asyncOp", True)
        )

    def monitored_barrier(self, timeout: object = None, wait_all_ranks: bool = False) -> None:
        """gloo builds it from sends and receives, so it does not meet a plain barrier."""
        call = GroupCall(collective="barrier", reduction=Reduction("monitored"))
        self._get_backend(torch.device("cpu")).submit(call, asynchronous=False)

    # Sends and receives.

    def message(
        self, tensors: Any, peer: int, tag: int, *, sends: bool, site: int | None = None
    ) -> RecordedWork:
        [tensor] = _plain(tensors)
        call = calls.message(self._seat, tensor, peer, tag, sends=sends)
        return self._submit(replace(call, site=site))

    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> RecordedWork:
        return self.message(tensors, dstRank, tag, sends=True)

    def recv(self, tensors: Any, srcRank: int, tag: int = 0) -> RecordedWork:
        return self.message(tensors, srcRank, tag, sends=False)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> RecordedWork:
        if self.backend_for(_plain(tensors)).kind == "nccl":
            raise RuntimeError("ProcessGroupNCCL does not support recvAnysource")
        link.give_up("a receive from any source")

    def _start_coalescing(self, device: torch.device) -> None:
        backend = self._backends.get(torch.device(device).type, self._main)
        if not backend.supports_coalescing:
            raise RuntimeError(f"Backend {backend.kind} does not implement startCoalescing")
        backend.batch = []

    def _end_coalescing(self, device: torch.device) -> RecordedWork:
        return self._main.end_batch()


def _plain(tensors: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """A lone tensor counts as a list. Wrappers give way to what they hold."""
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    if any(tensor.layout != torch.strided for tensor in listed):
        link.give_up("a collective of sparse tensors")
    return [t.trigger_wait() if isinstance(t, AsyncCollectiveTensor) else local(t) for t in listed]


def _lists(tensors: Any) -> list[list[Tensor]]:
    """A list of lists, for which a single list may stand."""
    nested = tensors and not isinstance(tensors[0], Tensor)
    return [_plain(parts) for parts in (tensors if nested else [tensors])]


def _root(opts: Any, root: int | None) -> int:
    return int(getattr(opts, "rootRank", opts or 0) if root is None else root)


def _reduction(opts: Any) -> Reduction:
    op = getattr(opts, "reduceOp", opts)
    if op is None:
        return Reduction("sum")
    name = getattr(op, "op", op).name.lower()
    return Reduction(name, op.__getstate__()[1] if name == "premul_sum" else None)
