"""Runs two graphs on real gloo ranks. Each rank imports this file, so it imports little."""

from importlib import import_module

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives

from schedproof.strategies import fx_inputs
from tests.support.gloo_pool import subgroup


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
    if "torch.ops.bucketing" in code:
        import_module("torch._inductor.fx_passes.bucketing")  # which registers those operators
    names = {"torch": torch, "device": torch.device}
    exec(code, names)
    torch.manual_seed(rank)
    outputs = names["forward"](None, *inputs)
    return list(map(_bits, (*outputs, *inputs, torch.get_rng_state())))


def _bits(tensor):
    dense = tensor.clone(memory_format=torch.contiguous_format).flatten()
    return tensor.shape, tensor.dtype, dense.view(torch.uint8).numpy().tobytes()
