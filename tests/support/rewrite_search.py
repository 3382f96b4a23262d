"""Judges `same-values` by what two graphs really compute, on real gloo ranks."""

from contextlib import contextmanager

import torch.distributed as dist
from torch._inductor.fx_passes import bucketing
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.testing._internal.distributed.fake_pg import FakeStore

from schedproof import snapshot, verify
from tests.support.gloo_pool import RankRaised
from tests.support.real_values import really_differ

MODES = ("default", "custom_ops", "custom_ops_multidtype", "coalesced")


def same_values(after, before, engine="auto"):
    report = verify(after, against=before, same_nodes=False, engine=engine)
    return next(claim for claim in report.claims if claim.claim == "same-values")


def judged(pool, after, before):
    """Pairs of what really happens and a verdict: one on all ranks, and one on each alone."""
    alone = {same_values(*pair, "graph").verdict for pair in zip(after, before, strict=True)}
    worst = next(verdict for verdict in ("refuted", "unknown", "proved") if verdict in alone)
    verdicts = {str(same_values(after, before).verdict), worst}
    try:
        real = "differ" if really_differ(pool, after, before) else "same"
    except RankRaised:
        real = "fails"
    return {(real, verdict) for verdict in verdicts}


def bucketed_by_inductor(graphs, mode):
    copies = [snapshot(graph) for graph in graphs]
    for rank, graph in enumerate(copies):
        with _as_rank(rank, len(copies)):
            bucketing.bucket_all_gather(graph, mode=mode)
            stable_topological_sort(graph.graph)
            bucketing.bucket_reduce_scatter(graph, mode=mode.removesuffix("_multidtype"))
            stable_topological_sort(graph.graph)
            bucketing.bucket_all_reduce(graph, mode=mode)
            stable_topological_sort(graph.graph)
        graph.recompile()
    return copies


@contextmanager
def _as_rank(rank, world_size):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world_size)
    try:
        yield
    finally:
        dist.destroy_process_group()
