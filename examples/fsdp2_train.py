"""An ordinary FSDP2 training script, written for GPUs. It does not know of schedproof.

    schedproof run --nproc 2 examples/fsdp2_train.py           # proved
    schedproof run --nproc 2 examples/fsdp2_train.py --hook    # a race in PyTorch 2.13

The hook is used as its docs say. `fsdp2_wrong_gradients.py` shows what the race can do.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

WIDTH = 16


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--hook", action="store_true", help="clamp each block's reduced gradients")
    options = parser.parse_args()

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)

    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4)]
    model = nn.Sequential(*blocks, nn.Linear(WIDTH, 1))
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    for block in blocks:
        fully_shard(block, mp_policy=precision)
        if options.hook:
            block.set_all_reduce_hook(lambda gradients: gradients.clamp_(-1, 1))
    fully_shard(model, mp_policy=precision)

    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(3):
        loss = model(torch.randn(8, WIDTH, device=device)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
