"""A sharded training step with Inductor's kernels in our order, on two gloo ranks.

GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 \
    -m examples.under_inductor wrappers
schedproof verify wrappers
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

from examples.models import sharded
from schedproof import inductor_options


def step(rank, folder):
    """The reports on the forward and backward code, and whether the gradients are eager's."""
    torch.manual_seed(0)
    layers = [nn.Linear(32, 32, bias=False) for _ in range(3)]
    model = sharded(nn.Sequential(layers[0], nn.ReLU(), *layers[1:]), rank, dist.get_world_size())
    batch = torch.randn(512, 32, generator=torch.Generator().manual_seed(rank))
    reports = []
    compiled = torch.compile(model, options=inductor_options(on_report=reports.append, save=folder))
    ours, eager = (
        torch.autograd.grad(run(batch).square().mean(), [*model.parameters()])
        for run in (compiled, model)
    )
    return reports, all(map(torch.allclose, ours, eager))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    reports, same = step(dist.get_rank(), sys.argv[1])
    if dist.get_rank() == 0:
        print(*reports, f"The gradients equal eager's: {same}", sep="\n\n")
    dist.destroy_process_group()
