"""The option `transport`, from the command line, a project's defaults and the back end."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from schedproof import trace_ranks
from tests.support.cli import run

c10d = torch.ops._c10d_functional


class Sums(torch.nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.groups = groups

    def forward(self, x):
        sums = [c10d.all_reduce(x, "sum", group) for group in self.groups]
        return [c10d.wait_tensor(each) for each in sums]


def crossed(rank):
    groups = [dist.new_group([0, 1]).group_name for _ in range(2)]
    program = torch.export.export(Sums(groups[::-1] if rank else groups), (torch.ones(4),))
    torch.export.save(program, f"ranks/rank{rank}.pt2")
    return program.graph_module


def test_a_flag_or_a_key_chooses_the_rules_for_a_folder_of_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ranks").mkdir()
    trace_ranks(crossed, 2)

    def answer(*flags):
        done = run("verify", "ranks", "--engine=graph", "--format=json", *flags)
        result = {each["source"]: each for each in json.loads(done.stdout)["results"]}["ranks"]
        return done.returncode, [each["code"] for each in result["findings"] + result["warnings"]]

    assert answer() == (0, ["hangs-on-nccl"])
    assert answer("--strict") == (1, ["hangs-on-nccl"])
    assert answer("--transport=nccl") == (1, ["deadlock"])
    shown = run("show", "ranks", "--transport=nccl", "-o", "page.html")
    assert "refuted, with 1 finding" in shown.stdout
    Path("pyproject.toml").write_text('[tool.schedproof]\ntransport = "nccl"')
    assert answer() == (1, ["deadlock"])
    assert answer("--transport=gloo", "--strict") == (0, [])


def test_the_back_end_passes_the_option_on():
    torch._dynamo.reset()
    compiled = torch.compile(lambda x: x + 1, backend="schedproof", options={"transport": "mpi"})
    with pytest.raises(Exception, match="transport must be"):
        compiled(torch.ones(1))
