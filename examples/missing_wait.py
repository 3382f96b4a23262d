"""A data-parallel training script, written for GPUs, with one mistake. `make demo` mends it."""

import os

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
model = torch.nn.Linear(16, 1, bias=False).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

torch.manual_seed(dist.get_rank())
for _ in range(3):
    inputs = torch.randn(8, 16, device="cuda")
    optimizer.zero_grad()
    (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
    work = dist.all_reduce(model.weight.grad, dist.ReduceOp.AVG, async_op=True)
    optimizer.step()

dist.destroy_process_group()
