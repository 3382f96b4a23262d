"""A real training step under `inductor_options`, beside Inductor alone, on two gloo ranks.

Every collective waits 5 ms on a thread of its own before gloo runs it, and a rank's collectives run
one at a time, as on one NCCL stream. Both overlap passes get the same table of costs, and the same
room: Inductor's defaults allow 1 GB more memory, which these models cannot reach, and buckets of
about 10 MiB. The compiled steps take turns, and each one's gradients are compared with eager's.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch._inductor.fx_passes import overlap_scheduling
from torch.distributed.tensor import DTensor
from torch.utils.flop_counter import flop_registry

from benchmarks.table import Grid, Row
from examples.models import fsdp_model, moe_model, tp_model
from schedproof import inductor_options

_MODELS = {
    "FSDP Llama": partial(fsdp_model, "llama", layers=2, hidden=512),
    "TP Llama": partial(tp_model, layers=2, hidden=512),
    "MoE": partial(moe_model, layers=2, hidden=512),
}
_COLUMNS = ("plain Inductor", "Inductor's overlap and bucketing", "ours")
_LATENCY_MS, _WARM_UPS, _TRIALS = 5, 3, 31
#: Round figures for one core and for gloo on loopback, in a millisecond.
_FLOPS, _BYTES = 50e6, 1e6


def run():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (folder,), nprocs=2)
        steps = json.loads(Path(folder, "steps.json").read_text())
    rows = [[name, *map(_spread, columns)] for name, columns in steps.items()]
    results = [Grid(["median step (quartiles)", *_COLUMNS], rows)]
    for name, columns in steps.items():
        *peers, ours = map(statistics.median, columns)
        ratio = ours / min(peers)
        results.append(Row(f"{name}: ours over the quicker peer", f"{ratio:.2f}", "1", ratio <= 1))
    return results


def _spread(samples):
    low, median, high = statistics.quantiles(samples)
    return f"{median:.0f} ms ({low:.0f} to {high:.0f})"


def _rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    sys.setswitchinterval(1e-4)  # The link's thread must not wait long for the interpreter.
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    steps = {name: _times(*build(rank=rank)) for name, build in _MODELS.items()}
    if rank == 0:
        Path(folder, "steps.json").write_text(json.dumps(steps))
    dist.destroy_process_group()


def _times(model, batch):
    torch._dynamo.reset()
    expected = _gradients(model, model, batch)
    times = {torch.compile(model, fullgraph=True, options=each): [] for each in _options()}
    # Inductor's roofline model imports triton even when every cost is given.
    with mock.patch.object(overlap_scheduling, "estimate_roofline_runtime_ms", _cost):
        for compiled in times:
            found = _gradients(compiled, model, batch)
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    with _SlowLink(dist.group.WORLD):
        for _ in range(_WARM_UPS + _TRIALS):
            for compiled, samples in times.items():
                dist.barrier()
                start = time.perf_counter()
                _gradients(compiled, model, batch)
                samples.append(1e3 * (time.perf_counter() - start))
    return [samples[_WARM_UPS:] for samples in times.values()]


def _gradients(step, model, batch):
    gradients = torch.autograd.grad(step(batch), [*model.parameters()])
    return [each.to_local() if isinstance(each, DTensor) else each for each in gradients]


def _options():
    theirs = {
        "enable_overlap_scheduling": True,
        "collective_bucketing": True,
        "compute_estimator": "analytical",
        "enable_fusion_regions": False,  # They are priced by a GPU's bandwidth.
        "custom_runtime_estimation": _cost,
    }
    ours = inductor_options(
        cost=_cost,
        latency=_LATENCY_MS,
        max_memory_growth=None,
        bucket_bytes=10 * 2**20,
        bucket_all_gathers=True,
        bucket_reduce_scatters=True,
        bucket_all_reduces=True,
    )
    return {}, {f"aten_distributed_optimizations.{key}": theirs[key] for key in theirs}, ours


def _cost(node, size=None):
    """In milliseconds. `size` is the bytes of a bucket that Inductor is weighing."""
    name = str(node.target)
    if "c10d" in name and "wait_tensor" not in name:
        values = torch.utils._pytree.tree_leaves(node.meta["val"])
        return _LATENCY_MS + (size or sum(value.nbytes for value in values)) / _BYTES
    if count := flop_registry.get(getattr(node.target, "overloadpacket", None)):
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
        return count(*args, **kwargs, out_val=node.meta["val"]) / _FLOPS
    return 0.0


class _SlowLink(dist.ProcessGroup):
    """While it is entered, functional collectives reach `group` through it."""

    def __init__(self, group):
        super().__init__(group.rank(), group.size())
        self._group, self._thread = group, ThreadPoolExecutor(1)

    def __enter__(self):
        self._answer_as(self)
        # Inductor's buckets use this operator, which calls no method that Python can override.
        self._kernels = torch.library.Library("_c10d_functional", "IMPL")
        self._kernels.impl("all_gather_into_tensor_out", self._gather_into, "CPU")

    def __exit__(self, *_):
        self._answer_as(self._group)
        self._kernels._destroy()
        self._thread.shutdown()

    def _answer_as(self, group):
        c10d._unregister_process_group(self._group.group_name)
        c10d._register_process_group(self._group.group_name, group)

    def _late(self, collective, *args):
        def transfer():
            time.sleep(_LATENCY_MS / 1e3)
            getattr(self._group, collective)(*args).wait()

        return _Work(self._thread.submit(transfer))

    def allreduce(self, *args):
        return self._late("allreduce", *args)

    def allreduce_coalesced(self, *args):
        return self._late("allreduce_coalesced", *args)

    def _gather_into(self, shard, _size, _name, *, out):
        c10d._register_work(out, self._late("_allgather_base", out, shard))
        return out

    def all_gather_single_coalesced(self, *args):
        return self._late("all_gather_single_coalesced", *args)

    def reduce_scatter_single_coalesced(self, *args):
        return self._late("reduce_scatter_single_coalesced", *args)

    def all_to_all_single(self, *args):
        return self._late("all_to_all_single", *args)


class _Work(dist.Work):
    def __init__(self, future):
        super().__init__()
        self._future = future

    def wait(self, timeout=None):
        self._future.result()
        return True
