"""The emulator on small programs whose fate CUDA's and NCCL's docs settle."""

from textwrap import indent

import pytest

from schedproof.strategies import EagerProgram
from tests.support.eager_search.emulator import emulate
from tests.support.eager_search.machine import Fault

START = """\
main, side = torch.cuda.current_stream(), torch.cuda.Stream()
one = dist.new_group([0, 1], backend="nccl", device_id=torch.device("cuda", rank))
two = dist.new_group([0, 1], backend="nccl", device_id=torch.device("cuda", rank))
x = torch.arange(2, device="cuda").add_(10 * rank)
y = torch.arange(2, device="cuda")
pinned = torch.arange(2, pin_memory=True)
torch.cuda.synchronize()
"""
#: A program, the line without which it is faulty, the fault, and rank 1's numbers with that line.
CASES = {
    "a stream lags": (
        "with torch.cuda.stream(side): y.add_(x)\nmain.wait_stream(side)",
        "main.wait_stream(side)",
        "different numbers",
        [10, 12],
    ),
    "a block is reused": (
        "with torch.cuda.stream(side): y.add_(x)\nx.record_stream(side)\nx = None\n"
        'z = torch.arange(2, device="cuda")\nmain.wait_stream(side)',
        "x.record_stream(side)",
        "different numbers",
        [10, 12],
    ),
    "a transfer lags": (
        "work = dist.all_reduce(x, group=one, async_op=True)\nwork.wait()\ny.add_(x)",
        "work.wait()",
        "different numbers",
        [10, 13],
    ),
    "a wait does not hold the host": (
        "dist.all_reduce(x, group=one, async_op=True).wait()\n"
        "pinned.copy_(x, non_blocking=True)\nmain.synchronize()\ny.add_(pinned.tolist()[0])",
        "main.synchronize()",
        "different numbers",
        [10, 11],
    ),
    "communicators need one order": (
        "if rank: one, two = two, one\nif rank: two, one = one, two\n"
        "a = dist.all_reduce(x, group=one, async_op=True)\n"
        "b = dist.all_reduce(y, group=two, async_op=True)\na.wait(), b.wait()",
        "if rank: two, one = one, two",
        "hangs",
        [0, 2],
    ),
    "gloo's messages need their handles": (
        'host = dist.new_group([0, 1], backend="gloo")\n'
        "if rank: dist.recv(pinned, 0, host, 0)\n"
        "if not rank: work = dist.isend(pinned, 1, host, 0)\n"
        "if not rank: work.wait()",
        "if not rank: work.wait()",
        "cancelled",
        [0, 1],
    ),
    "a send may wait for its receive": (
        "calls = [dist.isend, dist.irecv]\nif rank: calls = calls[::-1]\n"
        "for call in calls: call(x if call == dist.isend else y, 1 - rank, one, 0).wait()",
        "if rank: calls = calls[::-1]",
        "hangs",
        [0, 1],
    ),
}


def program_of(body):
    source = "def run(rank):\n" + indent(f"{START}{body}\nreturn y.tolist()\n", "    ")
    return EagerProgram(source=source, world_size=2, cuda=True)


@pytest.mark.parametrize("name", CASES)
def test_one_line_decides(name):
    body, needed, fault, numbers = CASES[name]
    assert emulate(program_of(body))[1] == numbers
    with pytest.raises(Fault, match=fault):
        emulate(program_of(body.replace(needed, "")))
