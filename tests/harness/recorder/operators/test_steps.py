import pytest
import torch

from schedproof.specs.recording import events as e
from schedproof.specs.recording.recording import Ending
from tests.harness.recorder.operators.traces import events_of, only


def new(kind=torch.optim.SGD):
    return kind([torch.ones(1, device="cuda", requires_grad=True)], lr=1)


def wrapped():
    inner = new()

    class Outer(torch.optim.SGD):
        def step(self):
            super().step()
            inner.step()

    return [new(Outer)]


@pytest.mark.parametrize("make", [wrapped, lambda: [new(), new()]], ids=["wrapped", "side by side"])
def test_optimizers_that_share_a_step_count_it_once(make):
    def program(rank):
        optimizers = make()
        while True:
            torch.ones(1, device="cuda").neg_()
            for optimizer in optimizers:
                optimizer.step()

    events = events_of(program, ending=Ending.STEPS, steps=3)
    assert len(only(events, e.Stepped)) == 3
    assert [ran.operator for ran in only(events, e.Ran)].count("neg_") == 3
