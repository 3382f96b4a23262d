from functools import partial

import torch
import torch.distributed as dist
from torch import nn

from schedproof.specs.recording import events as e
from tests.harness.recorder.operators.traces import events_of, only, outcome

PROVED, RACE = ("proved", set()), ("refuted", {"race"})


def branch(rank, hook=None):
    """The middle of the forward pass runs on a side stream."""
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    weight = torch.ones(4, device="cuda", requires_grad=True)
    kept = torch.zeros(4, device="cuda")
    first = weight.sin()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        middle = first.exp()
        first.record_stream(side)
    main.wait_stream(side)
    middle.record_stream(main)
    if hook:
        middle.register_hook(partial(hook, kept, side))
    (middle * first).sum().backward()
    assert torch.cuda.current_stream() == main
    dist.all_reduce(weight.grad)


def test_a_node_runs_on_the_stream_of_its_forward():
    def check(kept, side, gradient):
        assert torch.cuda.current_stream() == side

    events = events_of(partial(branch, hook=check))
    backward = {site.site for site in only(events, e.CallSite) if site.backward}
    ran = [ran for ran in only(events, e.Ran) if ran.site in backward]
    aside = [r.operator for r in ran if r.stream != e.DEFAULT_STREAM]
    assert aside == ["mul"]
    assert [r.operator for r in ran] == ["mul", "mul", "mul", "add", "cos", "mul"]


def test_the_engine_orders_gradients_between_streams():
    assert outcome(branch) == PROVED


def test_a_hook_on_a_side_stream_races_with_the_default_stream():
    def program(rank):
        def hook(kept, side, gradient):
            kept.add_(1)
            with torch.cuda.stream(torch.cuda.default_stream()):
                kept.mul_(2)

        branch(rank, hook)

    assert outcome(program) == RACE


def test_the_caller_waits_for_gradients_that_it_asked_for():
    def program(rank):
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            weight = torch.ones(4, device="cuda", requires_grad=True)
            hidden = weight.sin()
            loss = hidden.exp().sum()
        torch.cuda.synchronize()
        (gradient,) = torch.autograd.grad(loss, hidden)
        dist.all_reduce(gradient)

    assert outcome(program) == PROVED


def ddp_built_aside(rank, joined):
    model = nn.Linear(4, 4).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        ddp = nn.parallel.DistributedDataParallel(model, device_ids=[rank])
    if joined:
        torch.cuda.synchronize()
    seen = []
    model.weight.register_hook(lambda _: seen.append(torch.cuda.current_stream()))
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
    for _ in range(3):
        ddp(torch.ones(2, 4, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert seen == [side] * 3


def test_ddp_that_was_built_on_a_side_stream_accumulates_there():
    assert outcome(partial(ddp_built_aside, joined=True)) == PROVED
    assert outcome(partial(ddp_built_aside, joined=False)) == RACE
