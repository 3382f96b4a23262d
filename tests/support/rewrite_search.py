"""Judges `same-values` by what two graphs really compute, on real gloo ranks."""

from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch._inductor.fx_passes import bucketing
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.testing._internal.distributed.fake_pg import FakeStore

from schedproof import snapshot, verify
from schedproof.strategies import fx_inputs
from tests.support.gloo_pool import subgroup

MODES = ("default", "custom_ops", "custom_ops_multidtype", "coalesced")


def same_values(after, before, engine="auto"):
    report = verify(after, against=before, same_nodes=False, engine=engine)
    return next(claim for claim in report.claims if claim.claim == "same-values")


def really_differ(pool, after, before):
    """Whether some rank's outputs, inputs or generator end with other bits, on random data."""
    jobs = [[(g.code, fx_inputs(g, seed=r)) for r, g in enumerate(s)] for s in (after, before)]
    return any(new != old for new, old in pool.run(_run_both, jobs))


def _run_both(rank, jobs):
    subgroup(range(dist.get_world_size()))  # the group "1" of `fx_graphs`
    # Otherwise new memory often holds the very numbers that a lost copy should have put there.
    torch._C._set_deterministic_algorithms(True)
    return [_run(rank, *side[rank]) for side in jobs]


def _run(rank, code, inputs):
    names = {"torch": torch, "device": torch.device}
    exec(code, names)
    torch.manual_seed(rank)
    outputs = names["forward"](None, *inputs)
    return list(map(_bits, (*outputs, *inputs, torch.get_rng_state())))


def _bits(tensor):
    dense = tensor.clone(memory_format=torch.contiguous_format).flatten()
    return tensor.shape, tensor.dtype, dense.view(torch.uint8).numpy().tobytes()


def bucketed_by_inductor(graphs, mode):
    copies = [snapshot(graph) for graph in graphs]
    for rank, graph in enumerate(copies):
        with _as_rank(rank, len(copies)):
            bucketing.bucket_all_gather(graph, mode=mode)
            stable_topological_sort(graph.graph)
            bucketing.bucket_reduce_scatter(graph, mode=mode)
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
