from importlib.util import find_spec

import pytest

from schedproof.specs.recording import events as e
from tests.harness.recorder.operators.traces import events_of, only

pytestmark = pytest.mark.skipif(bool(find_spec("triton")), reason="Triton is installed")

KERNELS = """
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources

@triton.autotune([triton.Config({"BLOCK": 8})], key=["size"])
@triton.jit
def double(pointer, size, BLOCK: tl.constexpr):
    tl.store(pointer, tl.load(pointer) * 2)

def launch(x):
    double[(triton.cdiv(x.numel(), 8),)](x, x.numel())
"""
OPTIONAL = "try:\n    import doubling\nexcept ImportError:\n    doubling = None\n"


def unmodelled(folder, function):
    (folder / "doubling.py").write_text(KERNELS)
    (folder / "optional.py").write_text(OPTIONAL)

    def program(rank):
        import sys

        sys.path.append(str(folder))
        function()

    return [event.what for event in only(events_of(program), e.Unmodelled)]


def test_only_a_module_that_cannot_do_without_triton_gets_it(tmp_path):
    def imports():
        import optional

        assert optional.doubling is None
        import doubling

        assert doubling.launch
        assert find_spec("triton") is None
        with pytest.raises(ModuleNotFoundError):
            import triton  # noqa: F401

    assert unmodelled(tmp_path, imports) == []


def test_a_launch_is_named_as_unmodelled(tmp_path):
    def launches():
        import doubling
        import torch

        doubling.launch(torch.ones(4, device="cuda"))

    assert unmodelled(tmp_path, launches) == ["a Triton kernel"]
