"""Trains a bundle on any mesh, saves a checkpoint, and resumes from one of any other mesh.

    schedproof inline MODEL --tp 2 -o tp2
    schedproof run --nproc 4 examples/train_bundle.py tp2 --tp 2 --steps 10
    torchrun --nproc-per-node 4 examples/train_bundle.py tp2 --tp 2 --steps 10 --save half
    schedproof inline MODEL --cp 2 -o cp2
    torchrun --nproc-per-node 2 examples/train_bundle.py cp2 --cp 2 --steps 20 --resume half

The ranks that the bundle does not need become data-parallel replicas.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh

from schedproof.core.inline import clip_grad_norm_, load

BATCH, LENGTH = 4, 16
LEARNING_RATE, MAX_NORM = 3e-3, 1.0


def batch(step, vocabulary):
    """Sequences that count up from a random token, and the token that follows each."""
    first = torch.randint(vocabulary, (BATCH, 1), generator=torch.Generator().manual_seed(step))
    tokens = (first + torch.arange(LENGTH + 1)) % vocabulary
    return tokens[:, :-1], tokens[:, 1:]


def own_part(tensor, mesh):
    """Replicas and EP ranks share out the sequences, and CP ranks each sequence's tokens."""
    for axis, dim in (("dp", 0), ("ep", 0), ("cp", 1)):
        tensor = tensor.chunk(mesh[axis].size(), dim)[mesh.get_local_rank(axis)]
    return tensor.contiguous().to(mesh.device_type)


def checkpoint(model, optimizer, step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


def train(options, device):
    """Returns each step's loss and gradient norm."""
    degrees = {"ep": options.ep, "cp": options.cp, "tp": options.tp}
    replicas = dist.get_world_size() // (options.ep * options.cp * options.tp)
    mesh = init_device_mesh(device, (replicas, *degrees.values()), mesh_dim_names=("dp", *degrees))
    model = load(options.bundle, mesh=mesh, average_gradients=True).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)

    state = {"step": 0}
    if options.resume:
        state = checkpoint(model, optimizer, step=0)
        dcp.load(state, checkpoint_id=options.resume)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )

    history = []
    for step in range(state["step"], options.steps):
        tokens, labels = (own_part(part, mesh) for part in batch(step, model.config.vocab_size))
        loss = model(tokens, labels=labels, shift_labels=labels, use_cache=False).loss
        # Backward sums over EP and CP ranks, and averages over replicas.
        (loss / (options.ep * options.cp)).backward()
        norm = clip_grad_norm_(model, MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()

        mean = loss.detach() / dist.get_world_size()
        dist.all_reduce(mean)
        history.append((mean.item(), norm.item()))
        if dist.get_rank() == 0:
            print(f"step {step}: loss {mean.item():.4f}, gradient norm {norm.item():.4f}")

    if options.save:
        dcp.save(checkpoint(model, optimizer, options.steps), checkpoint_id=options.save)
    return history


def parse(arguments=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("bundle")
    for axis in ("tp", "ep", "cp"):
        parser.add_argument(f"--{axis}", type=int, default=1, help="as the bundle was generated")
    parser.add_argument("--steps", type=int, default=20, help="stop before this step")
    parser.add_argument("--save", metavar="DIR", help="write a checkpoint at the end")
    parser.add_argument("--resume", metavar="DIR", help="start from a checkpoint")
    return parser.parse_args(arguments)


def main():
    options = parse()
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    train(options, "cuda" if on_gpu else "cpu")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
