"""`same_nodes=False` and `--rewritten`, on programs that were exported apart."""

import shutil
from pathlib import Path

import pytest
import torch

from schedproof import InputError, verify
from tests.support.cli import run
from tests.support.fx import c10d, graph, outcome


def reduce(x):
    return c10d.wait_tensor(c10d.all_reduce(x, "sum", "0"))


def bucketed(a, b, order=1):
    first, second = reduce(torch.cat([a, b][::order])).split(4)
    return first * 2, second * 3


STEPS = {
    "before": lambda a, b: (reduce(a) * 2, reduce(b) * 3),
    "bucketed": bucketed,
    "swapped": lambda a, b: bucketed(a, b, -1),
}


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    root = tmp_path_factory.mktemp("archives")
    for name, step in STEPS.items():
        module = type("Step", (torch.nn.Module,), {"forward": lambda _, a, b, f=step: f(a, b)})()
        program = torch.export.export(module, (torch.ones(4), torch.ones(4)))
        torch.export.save(program, root / f"{name}.pt2")
    return root


@pytest.fixture(autouse=True)
def project(archives, tmp_path, monkeypatch):
    shutil.copytree(archives, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def ranks(folder, *steps):
    Path(folder).mkdir()
    for rank, step in enumerate(steps):
        if step:
            shutil.copy(f"{step}.pt2", Path(folder, f"rank{rank}.pt2"))
    return folder


def command(after, *flags, against="before.pt2"):
    return run("verify", after, "--against", against, "--engine", "graph", *flags)


def test_the_flag_allows_other_nodes_and_compares_values():
    assert command("bucketed.pt2", "--rewritten").returncode == 0
    assert "extra-task" in command("bucketed.pt2").stdout
    spoilt = command("swapped.pt2", "--rewritten")
    assert (spoilt.returncode, "changed-value" in spoilt.stdout) == (1, True)


def test_a_project_may_ask_for_it_and_a_flag_may_take_that_back():
    Path("pyproject.toml").write_text("[tool.schedproof]\nrewritten = true\n")
    assert command("bucketed.pt2").returncode == 0
    assert command("bucketed.pt2", "--no-rewritten").returncode == 1
    assert run("verify", "bucketed.pt2", "--engine", "graph").returncode == 0


@pytest.mark.parametrize(
    ("steps", "status", "said"),
    [
        (("bucketed", "bucketed"), 0, "after: proved"),
        (("bucketed", "before"), 1, "mismatched-message"),
        ((None, "bucketed"), 3, "after: unknown"),
    ],
)
def test_a_folder_is_rewritten_as_a_whole(steps, status, said):
    before = ranks("before", "before", "before")
    done = command(ranks("after", *steps), "--rewritten", against=before)
    assert (done.returncode, said in done.stdout) == (status, True)


def test_a_list_of_paths_gives_all_ranks():
    def verdict(*after):
        return outcome(verify(list(after), ["before.pt2"] * 2, "graph", same_nodes=False))

    assert verdict("bucketed.pt2", "bucketed.pt2") == "proved"
    assert verdict("bucketed.pt2", "swapped.pt2") == "changed-value"


def test_it_needs_a_baseline_and_a_truth_value():
    assert "--rewritten needs a baseline" in run("verify", "before.pt2", "--rewritten").stderr
    with pytest.raises(InputError, match="same_nodes needs a baseline"):
        verify(graph(), same_nodes=False)
    with pytest.raises(InputError, match="True or False, not 'no'"):
        verify(graph(), graph(), same_nodes="no")
    assert verify(graph(), engine="graph", same_nodes=True).verdict == "proved"


def test_a_rewrite_that_is_checked_as_a_reorder_points_to_the_flag():
    report = verify("bucketed.pt2", against="before.pt2")
    [lost] = [finding for finding in report.findings if finding.code == "lost-task"]
    assert "give --rewritten or same_nodes=False" in lost.hint
