import json

import torch

from tests.support.cli import run


class TwoSums(torch.nn.Module):
    """The same nodes either way. With `early`, both large tensors are live at once."""

    def __init__(self, early):
        super().__init__()
        self.early = early

    def forward(self, x):
        first = x.repeat(64)
        if self.early:
            second = x.tile(64)
            return first.sum(), second.mean()
        return first.sum(), x.tile(64).mean()


def test_a_folder_of_archives_is_held_to_a_memory_budget(tmp_path):
    archives = {"old/a": False, "old/b": False, "new/a": True, "new/b": False, "new/c": True}
    for name, early in archives.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        program = torch.export.export(TwoSums(early), (torch.ones(8),))
        torch.export.save(program, tmp_path / f"{name}.pt2")

    def memory(growth):
        flags = ["--against", tmp_path / "old", "--max-memory-growth", growth, "--engine=graph"]
        done = run("verify", tmp_path / "new", *flags, "--format=json")
        results = json.loads(done.stdout)["results"]
        verdicts = [{c["claim"]: c["verdict"] for c in each["claims"]} for each in results]
        return done.returncode, [each.get("memory") for each in verdicts]

    assert memory(0) == (1, ["refuted", "proved", None])
    assert memory(1) == (0, ["proved", "proved", None])
