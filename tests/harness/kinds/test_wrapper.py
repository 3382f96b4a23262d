import json
import shutil

import pytest

from schedproof import InputError, verify
from tests.support.cli import run
from tests.support.shared import ROOT
from tests.support.wrappers import DATA, outcome, reasons, stored, text_of

RACE = DATA / "fsdp_forward.race"


def test_a_folder_of_ranks_gets_one_result_and_a_rank_s_file_stands_for_it():
    for path in (RACE, RACE / "rank1.py"):
        done = run("verify", path, "--engine", "graph", "--format", "json")
        [result] = json.loads(done.stdout)["results"]
        assert (done.returncode, result["source"]) == (1, str(RACE))


def test_an_annotation_points_at_the_wrapper_s_line(monkeypatch):
    monkeypatch.chdir(ROOT)
    done = run("verify", RACE, "--engine", "graph", "--format", "github")
    assert f"::error file={RACE.relative_to(ROOT)}/rank0.py,line=108," in done.stdout


@pytest.mark.parametrize(
    "path", ["fsdp_forward.race", "reused_send.deadlock", "saved_v1", "logs/output_code.log"]
)
def test_show_draws_wrappers(tmp_path, path):
    for output in ("page.html", "trace.json"):
        done = run("show", DATA / path, "-o", tmp_path / output)
        assert done.returncode != 2, done.stderr
    assert "wait_tensor@" in (tmp_path / "trace.json").read_text()


def test_show_draws_a_wrapper_whose_fault_is_on_another_path(tmp_path):
    body = "g = c10d.all_reduce.default(x, 'sum', '0')\nif w.item():\n    pass\nelse:\n    g.item()"
    (tmp_path / "w.py").write_text(text_of(body))
    done = run("show", tmp_path / "w.py", "-o", tmp_path / "page.html")
    assert "refuted" in done.stdout + done.stderr
    assert (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("kept", "cause"), [(0, "needs at least 2 ranks"), (1, "there is a rank 1")]
)
def test_a_missing_rank_is_never_proved(tmp_path, kept, cause):
    shutil.copy(DATA / f"fsdp_forward/rank{kept}.py", tmp_path)
    report = verify(tmp_path, engine="graph")
    assert outcome(report) == "unknown"
    assert cause in reasons(report)


def test_scripts_that_are_named_like_ranks_are_passed_over(tmp_path):
    (tmp_path / "rank0.py").write_text("import torch\n")
    (tmp_path / "output_code.py").write_text(stored("one_rank/matmuls.py"))
    report = verify(tmp_path, engine="graph")
    assert report
    assert any("passed over 1 file" in note for note in report.notes)


def test_a_broken_rank_is_named(tmp_path):
    shutil.copy(DATA / "fsdp_forward/rank0.py", tmp_path)
    (tmp_path / "rank1.py").write_text(text_of("mm("))
    with pytest.raises(InputError, match=r"rank1.py: line \d+: .*no valid Python") as raised:
        verify(tmp_path)
    assert raised.value.file == str(tmp_path / "rank1.py")
    shutil.copy(tmp_path / "rank0.py", tmp_path / "rank00.py")
    with pytest.raises(InputError, match="rank 0 has two files"):
        verify(tmp_path)


def test_a_baseline_is_said_to_be_unused():
    report = verify(DATA / "one_rank/matmuls.py", DATA / "one_rank/pool.py", engine="graph")
    assert "checked alone, since a wrapper takes no baseline" in report.notes
