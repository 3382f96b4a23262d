"""Programs whose verdicts depend on the stand-ins for CUDA. Each takes its rank last."""

import io
import time

import torch
import torch.distributed as dist


def _safetensors(tensor):
    from safetensors.torch import save

    save({"x": tensor})


#: Ways in which the host reads memory with no operator.
READERS = {
    "save": lambda tensor: torch.save(tensor, io.BytesIO()),
    "safetensors": _safetensors,
    "tolist": lambda tensor: tensor.tolist(),
    "numpy": lambda tensor: tensor.numpy(force=True).sum(),
    "print": repr,
    "list": lambda tensor: torch.tensor([tensor[0]]),
}


def _reduced():
    tensor = torch.ones(4, device="cuda")
    dist.all_reduce(tensor)
    return tensor


def _copy_to_pinned():
    pinned = torch.empty(4, pin_memory=True)
    pinned.copy_(_reduced(), non_blocking=True)
    return pinned, torch.cuda.current_stream().record_event()


def read_pinned(readers, polls, rank):
    pinned, copied = _copy_to_pinned()
    if polls:
        while not copied.query():
            time.sleep(0.001)
    for reader in readers:
        READERS[reader](pinned)


def read_device(rank):
    for read in READERS.values():
        pinned, _ = _copy_to_pinned()
        read(torch.ones(4, device="cuda"))
        pinned.sum()


def ignore_query(rank):
    pinned, copied = _copy_to_pinned()
    copied.query()
    pinned.sum()


def branch_on_query(rank):
    if _copy_to_pinned()[1].query():
        _reduced()


def resize_in_use(recorded, rank):
    tensor, side = _reduced(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        tensor.sum()
    if recorded:
        tensor.record_stream(side)
    tensor.untyped_storage().resize_(0)
    _reduced()


def drop_layers(seeded, rank):
    if seeded:
        torch.cuda.manual_seed(0)
    for layer in range(16):
        if torch.rand(1, device="cuda") < 0.5:
            dist.all_reduce(torch.ones(layer + 1, device="cuda"))


def clip_and_read_pinned(rank):
    weight = torch.ones(4, device="cuda", requires_grad=True)
    weight.square().sum().backward()
    dist.all_reduce(weight.grad)
    copy = weight.grad.to("cpu", non_blocking=True)
    torch.nn.utils.clip_grad_norm_([weight], 1.0)
    copy.tolist()


def step_scaled_and_fused(rank):
    weight = torch.ones(4, device="cuda", requires_grad=True)
    optimizer, scaler = torch.optim.AdamW([weight], fused=True), torch.amp.GradScaler()
    scaler.scale(weight.square().sum()).backward()
    dist.all_reduce(weight.grad)
    scaler.step(optimizer)

    host, half = torch.ones(1), weight.detach().half()
    lists = [[weight, host, half, weight], []]
    groups = torch.optim.Optimizer._group_tensors_by_device_and_dtype(lists, with_indices=True)
    assert {key: indices for key, (_, indices) in groups.items()} == {
        (weight.device, torch.float32): [0, 3],
        (host.device, torch.float32): [1],
        (weight.device, torch.float16): [2],
    }
