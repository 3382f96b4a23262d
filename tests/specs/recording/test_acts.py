import pytest

from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.events import CallSite, Frame

ENGINE, C10D = "torch/autograd/__init__.py", "torch/distributed/distributed_c10d.py"


def spelled(*outermost_first):
    frames = [Frame("/home/train.py", 1, "main")] + [
        Frame(f"/lib/site-packages/{file}", 2, "call", file.partition("/")[0])
        for file in outermost_first
    ]
    return spelled_site(CallSite(2, tuple(reversed(frames))))


@pytest.mark.parametrize(
    ("stack", "shown"),
    [
        ((), ()),
        ((C10D,), ()),
        (("torch/ddp.py", C10D), ("torch/ddp.py",)),
        (("zero/a.py", "zero/b.py", "torch/ddp.py"), ("zero/b.py", "torch/ddp.py")),
        (("torch/ddp.py", "zero/hook.py", C10D), ("zero/hook.py",)),
        ((ENGINE, "zero/hook.py", "torch/ddp.py"), ("zero/hook.py", "torch/ddp.py")),
        (("deepspeed/zero.py", "deepspeed/comm/torch.py", C10D), ("deepspeed/zero.py",)),
    ],
)
def test_a_site_shows_each_package_that_tells_something_in_the_order_of_the_calls(stack, shown):
    assert spelled(*stack) == " via ".join(["train.py:1", *(f"{file}:2" for file in shown)])
