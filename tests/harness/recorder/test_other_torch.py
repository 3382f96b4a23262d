"""A torch whose private names differ is followed or refused, and never gives a proof by default."""

import os

import msgspec
import pytest

from schedproof import verify
from schedproof.specs.recording.folder import read_recording
from tests.support.cli import spawn
from tests.support.shared import ROOT

SCRIPT = """
import torch, torch.distributed as dist
dist.init_process_group("nccl")
x = torch.ones(2, device="cuda")
assert torch.compile(lambda x: x + x.is_cuda, backend="eager")(x).tolist() == [2, 2]
dist.all_reduce(x)
"""
#: As torch 2.14 has it. The rest of 2.13 still asks under the old name.
RENAMED = """
from torch._dynamo.variables import TensorVariable

class OnInstances:
    def __get__(self, variable, owner):
        if variable is not None:
            return variable.tp_getattro_impl
        raise AttributeError("var_getattr")

TensorVariable.tp_getattro_impl = TensorVariable.var_getattr
TensorVariable.var_getattr = OnInstances()
"""
REMOVED = """
from torch._dynamo.output_graph import OutputGraph
del OutputGraph._call_user_compiler
"""


def run_under(change, folder):
    (folder / "train.py").write_text(SCRIPT)
    (folder / "sitecustomize.py").write_text(change)
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    return spawn("run", "--nproc", 1, "train.py", cwd=folder, env=environment)


@pytest.mark.nightly
def test_dynamos_attribute_hook_is_found_under_its_later_name(tmp_path):
    done = run_under(RENAMED, tmp_path)
    assert done.stdout.startswith("train.py: proved"), done.stderr


@pytest.mark.nightly
def test_a_missing_name_is_an_error_that_says_which_torch_works(tmp_path):
    done = run_under(REMOVED, tmp_path)
    assert done.returncode == 2
    assert "cannot record under torch" in done.stderr and "_call_user_compiler" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("version", "noted"), [("2.13.0+cpu", False), ("2.14.1", True)])
def test_a_recording_from_an_untested_torch_says_so(version, noted):
    recording = read_recording(ROOT / "tests/data/recording_v1", 2**30)
    notes = verify(msgspec.structs.replace(recording, torch_version=version)).notes
    assert any(f"under torch {version}" in note for note in notes) == noted
