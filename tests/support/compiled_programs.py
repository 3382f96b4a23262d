"""Programs that use `torch.compile`, for the recorder. Each takes its rank."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn

from schedproof import record
from schedproof.specs.recording import events as e

C = torch.ops._c10d_functional


def recorded(program, *args, world_size=2, backend="nccl", hollow=False, **options):
    def run(rank):
        torch.cuda.set_device(rank)
        program(rank, *args, **options)

    return record(run, world_size, backend=backend, hollow=hollow)


def events(recording, *kinds):
    return [event for event in recording.ranks[0].events if isinstance(event, kinds)]


def ways(recording):
    return {event.way for event in events(recording, e.Compiled)}


def story(recording):
    """L is a launch, w a wait and M a product."""
    letters = {e.Started: "L", e.AwaitedWork: "w"}
    return "".join(
        letters.get(type(event)) or "M" * event.operator.endswith("mm")
        for event in events(recording, e.Started, e.AwaitedWork, e.Ran)
    )


def ones(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


def _exchanged(x):
    rows = [len(x) // dist.get_world_size()] * dist.get_world_size()
    return C.all_to_all_single(x, rows, rows, "0")


def wait_then_view(x, w):
    moved, y = _exchanged(x @ w), x @ x @ w @ w
    return y.view(16, 4) @ C.wait_tensor(moved).view(4, 16), y


def view_then_wait(x, w):
    """Inductor writes the next product over what the transfer is still sending."""
    moved, y = _exchanged(x @ w).view(4, 16), x @ x @ w @ w
    return y.view(16, 4) @ C.wait_tensor(moved), y


def view_then_wait_with_no_reuse(x, w):
    return C.wait_tensor(_exchanged(x @ w).view(4, 16)), w


def infers(rank, step, device="cuda", **options):
    x, w = (torch.ones(8, 8, device=device) for _ in range(2))
    torch.compile(step, **options)(x, w)[0].sum().item()


def _gathers(x, w):
    assert x.is_cuda and x.device.type == "cuda" and not x.is_cpu
    y = (x @ x).relu() + torch.arange(len(x), device=x.device) + torch.tensor([1.0], device="cuda")
    y = y.to(torch.float64).to(x.device).type_as(x) * x.new_tensor([1.0]).expand_as(y)
    return y @ functional.all_gather_single(w, 0, dist.group.WORLD), torch.zeros(2, device="cuda")


def trains(rank, size=8, **options):
    x = ones(size, size, requires_grad=True)
    w = ones(size // dist.get_world_size(), size, requires_grad=True)
    y, zeros = torch.compile(_gathers, fullgraph=True, **options)(x, w)
    y.sum().backward()
    assert all(tensor.is_cuda for tensor in (y, zeros, x.grad, w.grad))
    if size == 8:
        assert y[0, 0].item() == sum(8 + 1 + column for column in range(8))


def hangs_at_a_graph_break(rank, **options):
    linear = nn.Linear(4, 4).cuda()

    def step(x):
        y = linear(x).relu()
        if rank == 0:
            dist.all_reduce(y.detach().clone(), async_op=True).wait()
        return y * 2

    torch.compile(step, **options)(ones(2, 4)).sum().backward()


def loses_its_waits(rank):
    def faulty_back_end(module, inputs):
        for node in module.graph.find_nodes(op="call_function", target=C.wait_tensor):
            node.replace_all_uses_with(node.args[0])
            module.graph.erase_node(node)
        module.recompile()
        return module

    infers(rank, wait_then_view, backend=faulty_back_end)


def trains_under_inductor_options(rank, **options):
    from schedproof import inductor_options

    trains(rank, options=inductor_options(max_memory_growth=None, **options))


def is_called_on_a_side_stream(rank):
    x, side = ones(4), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = torch.compile(lambda x: x * 2, backend="aot_eager")(x)
    dist.all_reduce(y)


def uses_a_side_stream(rank):
    side = torch.cuda.Stream()

    def step(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x * 2
        return y + 1

    dist.all_reduce(torch.compile(step, backend="aot_eager", fullgraph=True)(ones(4)))


def copies_to_the_host(rank, *, communicates):
    def step(x):
        if communicates:
            x = functional.all_reduce(x, "sum", dist.group.WORLD)
        return (x + 1).cpu()

    torch.compile(step, backend="aot_eager")(ones(4)).numpy()
    functional.all_reduce(ones(4), "sum", dist.group.WORLD).sum()


def serves_both_memories(rank):
    double = torch.compile(lambda x: x * 2, backend="eager")
    dist.all_reduce(double(ones(4)))
    double(torch.ones(4))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.down(nn.functional.dropout(nn.functional.gelu(self.up(x))))


def trains_in_parallel(rank, way, **options):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    model = nn.Sequential(Block(), Block()).cuda()
    if way == "ddp":
        model = torch.compile(nn.parallel.DistributedDataParallel(model[0]), **options)
    for block in model if way != "ddp" else ():
        if "tp" in way:
            plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
            parallel.parallelize_module(block, init_device_mesh("cuda", (2,)), plan)
        block.compile(**options)
        if way == "fsdp":
            fully_shard(block)
    if way == "fsdp":
        fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        model(ones(2, 8)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
