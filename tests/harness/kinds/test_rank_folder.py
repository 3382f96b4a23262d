"""A folder of `rank<N>.pt2` files is one schedule."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from schedproof import InputError, verify
from tests.harness.test_pytest_plugin import LOAD, modules_stay_loaded  # noqa: F401
from tests.support.cli import run
from tests.support.fx import c10d, node, outcome

pytest_plugins = ["pytester"]


def reduce(x):
    return c10d.wait_tensor(c10d.all_reduce(x, "sum", "0"))


STEPS = {
    "once": reduce,
    "twice": lambda x: reduce(reduce(x)),
    "pair": lambda x: (reduce(x), reduce(x)),
    "gather": lambda x: c10d.wait_tensor(c10d.all_gather_into_tensor(x, 3, "0")),
    "splits": lambda x: c10d.wait_tensor(c10d.all_to_all_single(x, [2, 1, 1], [2, 1, 1], "0")),
    "root": lambda x: c10d.wait_tensor(c10d.broadcast(x, 2, "0")),
    "send": lambda x: c10d.wait_tensor(c10d.isend(x, 2, 0, "0")),
    "receive": lambda x: c10d.wait_tensor(c10d.irecv(x, 0, 0, "0")),
}


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    for name, step in STEPS.items():
        module = type("Step", (torch.nn.Module,), {"forward": lambda _, x, step=step: step(x)})()
        program = torch.export.export(module, (torch.ones(4),))
        torch.export.save(program, folder / f"{name}.pt2")
        if name == "pair":
            first, second = (node(program.graph_module, n) for n in ("all_reduce", "all_reduce_1"))
            first.prepend(second)
            torch.export.save(program, folder / "swapped.pt2")
    return folder


@pytest.fixture
def ranks(archives, tmp_path, monkeypatch):
    """Makes a folder with these steps as its ranks. None leaves a rank out."""
    monkeypatch.chdir(tmp_path)

    def make(folder, *steps):
        Path(folder).mkdir(parents=True)
        for rank, step in enumerate(steps):
            if step:
                shutil.copy(archives / f"{step}.pt2", Path(folder, f"rank{rank}.pt2"))
        return folder

    return make


def results(*arguments):
    done = run("verify", *arguments, "--engine=graph", "--format=json")
    return done.returncode, {each["source"]: each for each in json.loads(done.stdout)["results"]}


def verdicts(*arguments):
    status, found = results(*arguments)
    return status, {source: each["verdict"] for source, each in found.items()}


def test_ranks_that_hang_together_fail_the_gate_though_each_is_proved(ranks):
    files = {"a/b/rank0.pt2": "proved", "a/b/rank1.pt2": "proved"}
    ranks("a/b", "twice", "once")
    assert verdicts("a") == verdicts("a/b") == (1, {"a/b": "refuted", **files})
    assert verdicts("a/b/rank0.pt2") == (0, {"a/b/rank0.pt2": "proved"})
    assert {f.code for f in verify("a/b").findings} == {"deadlock", "mismatched-message"}


def test_a_proof_says_that_it_takes_the_folder_to_be_whole(ranks):
    report = verify(ranks("d", *["once"] * 11), engine="graph")
    assert report.verdict == "proved"
    assert "there is no rank beyond the folder's 11 files" in report.assumptions
    assert verify(ranks("e", *["gather"] * 3), engine="graph").verdict == "proved"


def test_ranks_are_in_the_order_of_their_numbers(ranks):
    _, found = results(ranks("d", *["once"] * 10, "twice"))
    assert "rank10:all_reduce_1" in str(found["d"]["findings"])


def test_a_baseline_shows_launches_that_no_longer_meet(ranks):
    ranks("old", "pair", "pair")
    _, found = results(ranks("one", "swapped", "pair"), "--against", "old")
    assert [each["code"] for each in found["one"]["findings"]] == ["mismatched-message"]
    assert verdicts(ranks("all", "swapped", "swapped"), "--against", "old")[1]["all"] == "proved"
    assert outcome(verify("one", ["old/rank0.pt2", "old/rank1.pt2"])) == "mismatched-message"


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (["once", None, "once"], "rank1.pt2 is missing, though there is a rank2.pt2"),
        ([None, "once"], "rank0.pt2 is missing, though there is a rank1.pt2"),
        (["gather"], "rank1.pt2 is missing, though all_gather_into_tensor in rank0.pt2 needs at"),
        (["once", "splits"], "rank2.pt2 is missing, though all_to_all_single in rank1.pt2 needs"),
        (
            ["root"] * 2,
            "rank2.pt2 is missing, though broadcast in rank0.pt2 needs at least 3 ranks",
        ),
        (
            ["send", "once"],
            "rank2.pt2 is missing, though isend in rank0.pt2 needs at least 3 ranks",
        ),
        (["receive"], "rank1.pt2 is missing, though irecv in rank0.pt2 needs at least 2 ranks"),
    ],
)
def test_a_missing_rank_is_never_proved(ranks, steps, reason):
    status, found = results(ranks("d", *steps))
    assert (status, found["d"]["verdict"]) == (3, "unknown")
    assert all(claim["reason"].startswith(reason) for claim in found["d"]["claims"])
    done = run("show", "d", "-o", "d.html")
    assert (done.returncode, reason in done.stderr) == (2, True)


def test_nor_is_one_that_only_the_baseline_has_or_lacks(ranks):
    ranks("two", "once", "once"), ranks("three", *["once"] * 3), ranks("gap", "once", None, "once")
    with pytest.raises(InputError, match="the subject has 2 ranks, but the baseline has 3"):
        verify("two", "three")
    reason = results("two", "--against", "gap")[1]["two"]["claims"][0]["reason"]
    assert reason.startswith("in the baseline, rank1.pt2 is missing")


def test_a_file_that_cannot_be_read_is_named(ranks):
    Path(ranks("d", "once", "once"), "rank1.pt2").write_bytes(b"PK")
    assert "d: rank1.pt2: the archive is cut short" in run("verify", "d").stderr
    Path(ranks("e", "once"), "RANK00.pt2").touch()
    assert "rank 0 has two files, RANK00.pt2 and rank0.pt2" in run("verify", "e").stderr


def test_a_picture_shows_all_ranks_and_their_findings_once(ranks):
    ranks("old", "pair", "pair"), ranks("new", "swapped", "pair")
    done = run("show", "new", "--against", "old", "-o", "new.json")
    assert done.stdout.splitlines()[0] == "new: refuted, with 1 finding; wrote new.json"
    assert "rank1:all_reduce" in Path("new.json").read_text()


def test_the_folder_is_one_of_pytests_items(pytester, ranks):
    ranks("step", "twice", "once")
    result = pytester.runpytest_inprocess(*LOAD, "--schedproof", "step", "-v")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["step::schedproof FAILED*"])
