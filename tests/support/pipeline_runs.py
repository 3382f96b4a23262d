"""Loads a pipeline's file in torch, and trains with it on real gloo ranks.

Nothing here uses the checker's model: even the stages' ranks come from torch's own reader.
"""

import copy
import csv
import logging
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, schedules
from torch.distributed.tensor import DTensor
from torch.nn.functional import mse_loss

from tests.support.gloo_pool import RankRaised, RanksHung, subgroup

WORLD, WIDTH = 4, 4
#: Rounding moves a gradient by about 1e-16 of the largest, and every fault seen by over 1e-3.
TOLERANCE = 1e-9


class Job(NamedTuple):
    """A file, and what its user would tell torch about it."""

    path: str
    format: str
    ranks: int
    stages: int
    microbatches: int
    #: The stages under `fully_shard`, and under `DistributedDataParallel`.
    fsdp: frozenset = frozenset()
    ddp: frozenset = frozenset()
    #: Copies of the pipeline, each with a part of the batch.
    replicas: int = 1
    #: Whether stages are told their shapes. If not, they exchange them in the first step.
    shapes: bool = True


def on_paper(job):
    """The schedule that torch makes of the file, with no process group. Raises if it refuses."""
    sizes = {"num_stages": job.stages, "group_size": job.ranks, "group_rank": 0}
    stage = SimpleNamespace(stage_index=0, submod=None, **sizes)
    schedule = schedules._PipelineScheduleRuntime([stage], job.microbatches)
    schedule._load_csv(job.path, job.format)
    return schedule


def loads(job):
    with suppress(AssertionError, ValueError, RuntimeError, KeyError, csv.Error):
        return bool(on_paper(job))
    return False


def outcome(pool, job):
    """ "trains", "rejected", "hangs", "wrong gradients", or "raises" with the traceback."""
    if not loads(job):
        return "rejected"
    return outcome_of(pool, _from_file, job, on_paper(job).stage_index_to_group_rank)


def outcome_of(pool, build, job, placement):
    """For the schedule that the top-level `build(stages, job)` gives."""
    try:
        errors = pool.run(_train, build, job, placement)
    except RanksHung:
        return "hangs"
    except RankRaised as error:
        return f"raises\n{error}"
    return "trains" if all(error < TOLERANCE for error in errors) else "wrong gradients"


def _from_file(stages, job):
    schedule = schedules._PipelineScheduleRuntime(stages, job.microbatches, loss_fn=mse_loss)
    schedule._load_csv(job.path, job.format)
    return schedule


def _train(world_rank, build, job, placement):
    """The largest error of this rank's gradients in two steps, against the unsplit model's."""
    logging.disable(logging.ERROR)
    members = torch.arange(job.replicas * job.ranks).view(job.replicas, job.ranks)
    pipelines = [subgroup(ranks) for ranks in members.tolist()]
    twins = [subgroup(ranks, "data") for ranks in members.T.tolist()]
    if world_rank >= members.numel():
        return 0.0
    replica, rank = divmod(world_rank, job.ranks)
    torch.manual_seed(0)
    whole = torch.nn.Sequential(*(_layer() for _ in range(job.stages)))
    mine = [index for index in range(job.stages) if placement[index] == rank]
    parts = {
        index: _wrapped(copy.deepcopy(whole[index]), index, job, twins[rank]) for index in mine
    }
    stages = [_stage(part, index, job, pipelines[replica]) for index, part in parts.items()]
    schedule, errors = build(stages, job), []
    for _ in range(2):
        inputs, targets = torch.randn(2, job.replicas, job.microbatches, WIDTH, dtype=torch.double)
        for module in (whole, *parts.values()):
            module.zero_grad()
        mse_loss(whole(inputs), targets).backward()
        schedule.step(
            *([inputs[replica]] if 0 in mine else []),
            target=targets[replica] if job.stages - 1 in mine else None,
        )
        for index in sorted(set(mine) - job.fsdp - job.ddp) if job.replicas > 1 else ():
            _average(parts[index], twins[rank])
        errors += [_error(part, whole[index]) for index, part in parts.items()]
    return torch.stack(errors).max().item()


def _layer():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH, dtype=torch.double), torch.nn.Tanh())


def _wrapped(module, index, job, group):
    if index in job.fsdp:
        return fully_shard(module, mesh=DeviceMesh.from_group(group, "cpu"))
    if index in job.ddp:
        return torch.nn.parallel.DistributedDataParallel(module, process_group=group)
    return module


def _stage(module, index, job, group):
    shapes = {}
    if job.shapes:
        example = torch.empty(1, WIDTH, dtype=torch.double, requires_grad=True)
        shapes = {"input_args": example if index else example.detach(), "output_args": example}
    return PipelineStage(module, index, job.stages, torch.device("cpu"), group=group, **shapes)


def _average(part, group):
    for parameter in part.parameters():
        dist.all_reduce(parameter.grad.div_(group.size()), group=group)


def _error(part, reference):
    got = [torch.zeros(p.shape) if p.grad is None else p.grad for p in part.parameters()]
    got = [grad.full_tensor() if isinstance(grad, DTensor) else grad for grad in got]
    true = [parameter.grad for parameter in reference.parameters()]
    got, true = (torch.cat([grad.flatten() for grad in grads]) for grads in (got, true))
    return (got - true).abs().max() / true.abs().max()
