"""Our buckets beside those of PyTorch's `schedule_overlap_bucketing(collective_bucketing=True)`.

The graphs and mixes are those of `overlap`. Each pass is told the default model's costs, with the
transfers scaled. Then that model times the graph that comes out, copies and all, so neither pass is
taken at its word. Ours may use as much memory as PyTorch's did.
"""

import torch.distributed as dist

from benchmarks.overlap import LAYERS, MIXES, ROUNDING, cpu_seconds
from benchmarks.table import Grid, Row
from examples.models import RECIPES, inductor_reorder
from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.step import Step
from schedproof.specs.fx.costs import LATENCY, NETWORK_BYTES

#: Two of the largest weights of these small models.
_BUCKET_BYTES = 1 << 16
_KINDS = {"bucket_all_gathers": True, "bucket_reduce_scatters": True, "bucket_all_reduces": True}


def run():
    results = [compare(name, layers) for name, sizes in LAYERS.items() for layers in sizes]
    rows, proved, shorter = zip(*results, strict=True)
    header = ["graph", "nodes", "launches", "quicker", "with proof"]
    return [
        Grid([*header, *(f"communication {mix}x" for mix in MIXES)], rows),
        Row("with its proof, at worst", f"{min(proved):.1f}x quicker", "3x", min(proved) >= 3),
        Row(
            "steps no longer than PyTorch's, at no more memory",
            f"on {sum(shorter)} graphs",
            "all",
            all(shorter),
        ),
    ]


def compare(name, layers):
    given = RECIPES[name](layers=layers).gm
    default = Step(given)
    seconds, shown, shorter, launches = [], [], [], {}
    for mix in MIXES:
        scale = mix * sum(default.work) / sum(time for _, time in default.transfers.values())
        cost = _cost(_timed(given, scale), scale)
        theirs, ours = snapshot(given), snapshot(given)
        options = {"collective_bucketing": True, "custom_runtime_estimation": cost}
        peer = cpu_seconds(inductor_reorder, theirs, cost, **options)[0]
        steps = [_timed(theirs, scale)]
        settings = _KINDS | {"cost": cost, "latency": scale * LATENCY}
        settings["max_memory_growth"] = max(0, steps[0].limit(0) / default.limit(0) - 1)
        config = PassConfig(bucket_bytes=_BUCKET_BYTES, **settings)
        own = cpu_seconds(AutoOverlapPass().reorder, ours, config)[0]
        proof, report = cpu_seconds(verify, ours, against=given, same_nodes=False, engine="graph")
        assert report, report
        seconds.append((peer, own, own + proof))
        # Only rank 0 is traced. The others have the same collectives and costs.
        ranks = [snapshot(given) for _ in range(dist.get_world_size())]
        together = AutoOverlapPass().run_ranks(ranks, PassConfig(**settings))[0]
        steps += [_timed(ours, scale), _timed(together, scale)]
        times = [step.time(range(len(step.nodes))) / sum(default.work) for step in steps]
        peaks = [step.limit(0) for step in steps]
        shown.append(" / ".join(f"{time:.3f}" for time in times))
        shorter.append(max(times) <= times[0] * ROUNDING and max(peaks) <= peaks[0])
        launches[mix] = " / ".join(str(len(step.transfers)) for step in (default, *steps[:2]))
    peer, own, proved = map(min, zip(*seconds, strict=True))
    row = [name, f"{len(default.nodes):,}", launches[1], f"{peer / own:.1f}x"]
    return [*row, f"{peer / proved:.1f}x", *shown], peer / proved, all(shorter)


def _timed(module, scale):
    step = Step(module)
    step.transfers = {at: (group, scale * time) for at, (group, time) in step.transfers.items()}
    return step


def _cost(step, scale):
    costs = {node.name: work for node, work in zip(step.nodes, step.work, strict=True)}
    costs |= {step.nodes[index].name: time for index, (_, time) in step.transfers.items()}

    def cost(node, size=None):
        """PyTorch also asks what a launch would take at another size."""
        if size is None:
            return costs.get(node.name, 0.0)
        return scale * (LATENCY + size / NETWORK_BYTES)

    return cost
