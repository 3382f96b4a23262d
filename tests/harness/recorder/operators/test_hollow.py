import resource

import pytest
import torch
import torch.distributed as dist

from tests.harness.recorder.operators.traces import events_of, outcome, stories


def large(rank):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    weight = torch.randn(1 << 14, 1 << 14, device="cuda", requires_grad=True)  # 1 GB
    loss = (torch.ones(2, 1 << 14, device="cuda") @ weight).max(dim=0).values.sum()
    loss.backward()
    assert weight.grad.shape == weight.shape
    assert weight.grad.is_cuda
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * before
    dist.all_reduce(weight.grad)
    return loss.detach()


def reads(rank):
    loss = large(rank)

    def number():
        assert (loss + 1).item() == 1.0

    def boolean():
        assert not (loss < 0)

    def listed():
        loss.tolist()

    def counted():
        loss.view(1).nonzero()

    def overwritten():
        assert loss.clone().fill_(3).item() == 3

    def partly_overwritten():
        pair = loss.repeat(2)
        pair[:1].zero_()
        pair.sum().item()

    def small():
        assert (torch.ones_like(loss) * 2).item() == 2

    def integers():
        assert torch.arange(1 << 16, device="cuda").max().item() == 65535

    for read in (
        number,
        boolean,
        listed,
        counted,
        overwritten,
        partly_overwritten,
        small,
        integers,
    ):
        read()


def test_only_a_value_that_was_not_computed_is_a_guess():
    told = stories(events_of(reads, hollow=True))
    guessing = {name for name, lines in told.items() if "not computed" in " ".join(lines)}
    assert guessing == {"number", "boolean", "listed", "counted", "partly_overwritten"}


def test_a_guess_is_never_proved():
    assert outcome(large, hollow=True)[0] == "proved"
    assert outcome(lambda rank: large(rank).item(), hollow=True)[0] == "unknown"


def test_hollow_tensors_give_the_events_of_real_ones():
    def program(rank):
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.LayerNorm(256)).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        model(torch.ones(128, 256, device="cuda")).sum().backward()
        optimizer.step()

    real, hollow = (stories(events_of(program, hollow=h))["program"] for h in (False, True))
    assert hollow == real


def test_shapes_that_do_not_fit_still_raise():
    def program(rank):
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.ones(200, 200, device="cuda") @ torch.ones(100, 200, device="cuda")

    assert events_of(program, hollow=True)


def test_draws_that_are_left_out_still_move_the_generator():
    def program(rank):
        torch.manual_seed(0)
        torch.rand(100_000 + rank)
        dist.all_reduce(torch.ones(int(torch.randint(1000, ())), device="cuda"))

    assert outcome(program, hollow=True) == ("refuted", {"mismatched-message"})
