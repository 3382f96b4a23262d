"""Runs a drawn program on real gloo processes, with one rank late."""

import re
from ast import literal_eval
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

from tests.support.gloo_pool import let_the_others_run


def on_real_gloo(pool, program, late):
    """What each rank returns. A program for CUDA runs on the CPU, with gloo in NCCL's place."""
    return pool.run(_rank, program, late)[: program.world_size]


def _rank(rank, program, late):
    members = re.findall(r"new_group\((\[.*?\])", program.source)
    groups = [dist.new_group(literal_eval(ranks)) for ranks in members]
    seen = _run(rank, program, groups, late) if rank < program.world_size else None
    dist.barrier()
    for group in groups:  # Each has a thread that wakes on a timer, so they must not pile up.
        dist.destroy_process_group(group)
    return seen


def _run(rank, program, groups, late):
    source = re.sub(r', device="cuda"|, pin_memory=True|import .*', "", program.source)
    source = re.sub(r"\w+\.record_stream\(\w+\)", "pass", source)
    cuda = Mock(stream=nullcontext)
    awaited = []

    def wait(work):
        """Several streams may wait for one of NCCL's works. On gloo a second wait can hang."""
        if work not in awaited:
            awaited.append(work)
            work.wait()

    source = re.sub(r"(\w+)\.wait\(\)", r"wait(\1)", source)
    scope = {
        "torch": SimpleNamespace(arange=torch.arange, device=torch.device, cuda=cuda),
        "dist": _Distributed(groups, late=rank == late),
        "funcol": funcol,
        "wait": wait,
    }
    exec(source, scope)
    return scope["run"](rank)


class _Distributed:
    def __init__(self, groups, *, late):
        self.groups = iter(groups)
        self.late = late

    def new_group(self, *_, **__):
        return next(self.groups)

    def __getattr__(self, name):
        if self.late:
            let_the_others_run()
        return getattr(dist, name)
