"""The overlap pass beside PyTorch's `schedule_overlap_bucketing` (reorder only).

Both get the same table of costs: the default model's, with the transfers scaled to a multiple of
the compute time. One simulator times both orders, and one model weighs their live bytes. Pass times
are the least CPU time of three runs, without `recompile()`, the snapshot or the claim on memory.
"""

import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.table import Grid, Row
from examples.models import RECIPES, fsdp_graph, inductor_overlap, inductor_reorder, toy_cost
from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.list_scheduler import best_order
from schedproof.core.overlap.step import Step

#: For about 1,000 and about 10,000 nodes.
LAYERS = {"fsdp-llama": (4, 40), "fsdp-gpt2": (4, 44), "tp-llama": (4, 39), "moe": (10, 98)}
#: Communication as a multiple of compute.
MIXES = (0.3, 1, 3)
ROUNDING = 1 + 1e-9
_LATENCY_MS, _TRIALS = 5, 15


def run():
    results = [compare(name, layers) for name, sizes in LAYERS.items() for layers in sizes]
    rows, quicker, proved, shorter = zip(*results, strict=True)
    header = ["graph", "nodes", "quicker", "with proof", *(f"communication {m}x" for m in MIXES)]
    return [
        Grid(header, rows),
        Row("the pass, at worst", f"{min(quicker):.1f}x quicker", "5x", min(quicker) >= 5),
        Row("with its proof, at worst", f"{min(proved):.1f}x quicker", "2x", min(proved) >= 2),
        Row("steps no longer than PyTorch's", f"on {sum(shorter)} graphs", "all", all(shorter)),
        real_step(),
    ]


def compare(name, layers):
    given = RECIPES[name](layers=layers).gm
    default = Step(given)
    position = {node.name: index for index, node in enumerate(default.nodes)}

    def order(module):
        return [position[node.name] for node in module.graph.nodes]

    steps, seconds = [], []
    for mix in MIXES:
        cost = _scaled(default, mix)
        theirs, ours = snapshot(given), snapshot(given)
        peer = cpu_seconds(inductor_reorder, theirs, cost)[0]
        own = cpu_seconds(AutoOverlapPass().reorder, ours, PassConfig(cost=cost))[0]
        proof, report = cpu_seconds(verify, ours, against=given, engine="graph")
        assert report, report
        seconds.append((peer, own, own + proof))
        step = Step(given, cost)
        steps.append(_simulated(step, order(theirs), order(ours)))
    peer, own, proved = map(min, zip(*seconds, strict=True))
    shown, shorter = zip(*steps, strict=True)
    row = [name, f"{len(position):,}", f"{peer / own:.1f}x", f"{peer / proved:.1f}x", *shown]
    return row, peer / own, peer / proved, all(shorter)


def _simulated(step, theirs, ours):
    """The three steps, and whether neither of ours is longer than PyTorch's."""
    equal = best_order(step, max(step.peak(theirs), step.limit(0)))
    times = [step.time(order) / step.bound() for order in (theirs, ours, equal)]
    met = max(times) <= times[0] * ROUNDING and step.peak(equal) <= step.peak(theirs)
    return " / ".join(f"{time:.3f}" for time in times), met


def _scaled(step, mix):
    scale = mix * sum(step.work) / sum(time for _, time in step.transfers.values())
    costs = {node.name: work for node, work in zip(step.nodes, step.work, strict=True)}
    costs |= {step.nodes[index].name: scale * time for index, (_, time) in step.transfers.items()}
    return lambda node: costs[node.name]


def cpu_seconds(action, *args, **kwargs):
    # Otherwise a full collection of the traced models lands on one side by chance.
    gc.freeze()
    start = time.process_time()
    result = action(*args, **kwargs)
    seconds = time.process_time() - start
    gc.unfreeze()
    return seconds, result


def real_step():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (folder,), nprocs=2)
        given, theirs, ours = map(float, Path(folder, "medians").read_text().split())
    return Row(
        f"FSDP Llama (2 layers, hidden 512) on two gloo ranks, {_LATENCY_MS} ms added to each "
        f"collective: median of {_TRIALS} steps",
        f"input {given:.0f} ms; PyTorch {theirs:.0f} ms; ours {ours:.0f} ms",
    )


def _rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    traced = fsdp_graph("llama", layers=2, rank=rank, hidden=512)

    def cost(node):
        return _LATENCY_MS if "c10d" in str(node.target) and toy_cost(node) else toy_cost(node)

    modules = [
        snapshot(traced.gm),
        inductor_overlap(snapshot(traced.gm), cost),
        AutoOverlapPass().run(snapshot(traced.gm), PassConfig(cost=cost)),
    ]
    expected = traced.gm(*traced.args)
    times = {_with_latency(module): [] for module in modules}
    for _ in range(_TRIALS):
        for module, samples in times.items():
            dist.barrier()
            start = time.perf_counter()
            outputs = module(*traced.args)
            samples.append(1e3 * (time.perf_counter() - start))
            assert all(map(torch.equal, outputs, expected))
    if rank == 0:
        Path(folder, "medians").write_text(
            " ".join(str(statistics.median(t)) for t in times.values())
        )
    dist.destroy_process_group()


def _with_latency(module):
    """Each wait returns no sooner than the latency after its launch."""

    def deadline():
        return time.perf_counter() + _LATENCY_MS / 1e3

    def sleep_until(moment):
        time.sleep(max(0, moment - time.perf_counter()))

    graph = module.graph
    for wait in AutoOverlapPass()._find_wait_nodes(graph):
        with graph.inserting_after(wait.args[0]):
            moment = graph.call_function(deadline)
        with graph.inserting_before(wait):
            graph.call_function(sleep_until, (moment,))
    module.recompile()
    return module
