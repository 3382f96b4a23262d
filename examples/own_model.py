"""From your own model to an overlapped and proved training step, on two gloo ranks.

GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 -m examples.own_model
"""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch import nn


class Block(nn.Module):
    """A tensor-parallel MLP, beside a gate that needs no communication."""

    def __init__(self, width):
        super().__init__()
        self.up, self.down, self.gate = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x):
        total = collectives.all_reduce(self.down(self.up(x).relu()), "sum", dist.group.WORLD)
        return collectives.wait_tensor(total) * self.gate(x).sigmoid()


def step(rank):
    """The reports on the forward and backward graph, and whether the gradients are eager's."""
    torch.manual_seed(rank)
    model, batch = nn.Sequential(Block(64), Block(64)), torch.randn(32, 64)
    reports = []
    compiled = torch.compile(model, backend="schedproof", options={"on_report": reports.append})
    ours, eager = (
        torch.autograd.grad(run(batch).square().mean(), [*model.parameters()])
        for run in (compiled, model)
    )
    return reports, all(map(torch.equal, ours, eager))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    reports, same = step(dist.get_rank())
    if dist.get_rank() == 0:
        print(*reports, f"The gradients equal eager's bit for bit: {same}", sep="\n\n")
    dist.destroy_process_group()
