"""Shows the wrong gradients that FSDP2's `set_all_reduce_hook` can give, without schedproof.

In PyTorch 2.13, `foreach_reduce` allocates a reduce-scatter's output on one stream, and the hook
and the cast that follows use it on another. Without HSDP nothing keeps that tensor alive, so the
next layer's reduce-scatter may get its memory while the hook's stream has yet to read it.

FSDP2 is PyTorch's own here, on two real gloo ranks. **The streams and the allocator are
emulated**, on the CPU: the hook's stream runs its kernels only when something waits for it, and a
freed block goes to the next allocation on its stream. CUDA allows both, and promises neither.

How far the fault is confirmed: by this emulation, by reading `foreach_reduce`, and by its own
comments, which describe the same fault under HSDP and the reference that prevents it there. It has
not been seen on a GPU, and PyTorch's maintainers have not confirmed it.

    python -m examples.fsdp2_wrong_gradients
"""

import os
import tempfile
import weakref
from collections import defaultdict, deque
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultReduceScatter
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

CASES = {
    "a late stream alone": {"late": True},
    "reused blocks alone": {"reuse": True},
    "both": {"late": True, "reuse": True},
    "both, and the hook keeps its tensor": {"late": True, "reuse": True, "keep": True},
}


class Stream:
    """Only a late stream has a backlog. The others run each kernel at once."""

    def __init__(self, priority=0, *, late=False):
        self.late = late
        self.backlog = deque()

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.wait_stream(event.stream)

    def wait_stream(self, other):
        with _disable_current_modes(), torch.no_grad():
            while other.backlog:
                other.backlog.popleft()()


class Event:
    def record(self, stream=None):
        self.stream = stream or torch.cpu.current_stream()


class CachingReduceScatter(DefaultReduceScatter):
    """FSDP2's reduce-scatter, with its buffers from a pool for each stream."""

    def __init__(self, *, reuse):
        self.reuse = reuse
        self.pools = defaultdict(list)
        self.blocks = {}

    def allocate(self, size, *, dtype, device):
        pool = self.pools[torch.cpu.current_stream(), *size, dtype]
        block = pool.pop() if pool and self.reuse else torch.empty(size, dtype=dtype)
        self.blocks[block.data_ptr()] = block
        tensor = torch.from_dlpack(block)  # The same memory, with a lifetime of its own.
        weakref.finalize(tensor.untyped_storage(), pool.append, block)
        return tensor

    def memory_of(self, tensor):
        """A queued kernel knows an address, and keeps no tensor alive."""
        block = self.blocks.get(tensor.untyped_storage().data_ptr())
        if block is None:
            return tensor
        return block.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class LateKernels(TorchDispatchMode):
    """Puts the operators of a late stream in its backlog."""

    def __init__(self, allocator):
        super().__init__()
        self.allocator = allocator

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        stream, kwargs = torch.cpu.current_stream(), kwargs or {}
        if not stream.late or operator.is_view:
            return operator(*args, **kwargs)
        operands = tree_map_only(torch.Tensor, self.allocator.memory_of, args)
        if operator._schema.is_mutable:
            stream.backlog.append(lambda: operator(*operands, **kwargs))
            return args[0]
        result = torch.empty_like(operator(*args, **kwargs))
        stream.backlog.append(lambda: result.copy_(operator(*operands, **kwargs)))
        return result


def gradients(mesh, *, late=False, reuse=False, keep=False):
    """This rank's shard of each layer's gradient, after one backward pass."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4)))
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    allocator, hook_stream, kept = CachingReduceScatter(reuse=reuse), Stream(late=late), []
    for layer in model:
        layer.set_custom_reduce_scatter(allocator)
        layer.set_all_reduce_hook(kept.append if keep else lambda _: None, stream=hook_stream)
    loss = model(torch.randn(8, 16)).float().square().sum()
    with LateKernels(allocator):
        loss.backward()
    assert not hook_stream.backlog, "FSDP2 waits for the hook's stream before backward returns"
    return [layer.weight.grad.to_local() for layer in model]


def errors(rank):
    """For each case, each layer's largest error as a share of its largest true gradient."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    with patch.multiple(torch.cpu, Stream=Stream, Event=Event, _current_stream=Stream()):
        truth = gradients(mesh)
        return {
            name: [
                float((got - true).abs().max() / true.abs().max())
                for got, true in zip(gradients(mesh, **case), truth, strict=True)
            ]
            for name, case in CASES.items()
        }


def run_rank(rank, folder):
    store = dist.FileStore(str(Path(folder, "store")), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    found = errors(rank)
    if rank == 0:
        print("The error in each layer's gradient. Streams and allocator are emulated.\n")
        for name, shares in found.items():
            print(f"{name:<37}", *(f"{share:>5.0%}" for share in shares))
    dist.destroy_process_group()


def main():
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run_rank, (folder,), nprocs=2)


if __name__ == "__main__":
    main()
