"""`same-values` beside the other claims, on FSDP Llama as Inductor buckets it. CPU seconds."""

import gc
import time
from unittest import mock

import torch
import transformers
from torch._inductor.fx_passes import bucketing
from torch._inductor.pattern_matcher import stable_topological_sort

from benchmarks.table import Grid, Row
from examples import models
from schedproof import snapshot, verify
from schedproof.proofs.fx import comparison
from schedproof.specs.fx.groups import record_groups

_RANKS = 8
_SIZES = {
    "hidden 64": {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 8},
    "Llama 3 70B": {"hidden_size": 8192, "intermediate_size": 28_672, "num_attention_heads": 64},
}
#: The sizes, the layers, the ranks that are checked together, and Inductor's modes. Each case has
#: about 10,000 nodes in all.
_CASES = [
    ("hidden 64", 34, 1, ["default"]),
    ("Llama 3 70B", 34, 1, ["default", "custom_ops"]),
    ("Llama 3 70B", 4, _RANKS, ["default"]),
]


def run():
    grid, ratios, verdicts = [], [], set()
    for sizes, layers, ranks, modes in _CASES:
        traced = _traced(_SIZES[sizes], layers)
        before = [_as_rank(traced, rank) for rank in range(ranks)]
        for mode in modes:
            after = [_bucketed(_as_rank(traced, rank), rank, mode) for rank in range(ranks)]
            ours, others, verdict = min(_timed(after, before) for _ in range(2))
            ratios.append(ours / others)
            verdicts.add(verdict)
            nodes = sum(len(graph.graph.nodes) for graph in before)
            times = [f"{ours:.2f} s", f"{others:.2f} s", f"{ratios[-1]:.2f}x"]
            grid.append([sizes, str(ranks), f"{nodes:,}", f"`{mode}`", *times, verdict])
    header = ["sizes", "ranks", "nodes", "mode", "`same-values`", "the rest", "ratio", "verdict"]
    met = max(ratios) <= 2 and verdicts == {"proved"}
    return [Grid(header, grid), Row("the largest ratio", f"{max(ratios):.2f}x", "2x", met)]


def _traced(sizes, layers):
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=layers, num_key_value_heads=8, vocab_size=128_256
    )
    with torch.device("meta"):
        module = models.sharded(models.Loss(transformers.LlamaForCausalLM(config)), 0, _RANKS)
        return models.trace(module, torch.zeros(1, 4096, dtype=torch.long), "make_fx").gm


def _as_rank(traced, rank):
    graph = snapshot(traced)
    record_groups(graph, rank, _RANKS, {"0": range(_RANKS)})
    return graph


def _bucketed(graph, rank, mode):
    models.init_group(rank, _RANKS)
    for bucket in (bucketing.bucket_all_gather, bucketing.bucket_reduce_scatter):
        bucket(graph, mode=mode)
        stable_topological_sort(graph.graph)
    return graph


def _timed(after, before):
    """The seconds of `same-values`, those of all else that `verify` does, and the verdict."""
    claim, spent = comparison.with_same_values, []

    def timed_claim(*args, **kwargs):
        start = time.process_time()
        report = claim(*args, **kwargs)
        spent.append(time.process_time() - start)
        return report

    gc.freeze()
    with mock.patch.object(comparison, "with_same_values", timed_claim):
        start = time.process_time()
        report = verify(after, against=before, same_nodes=False, engine="graph")
        whole = time.process_time() - start
    return sum(spent), whole - sum(spent), str(report.verdict)
