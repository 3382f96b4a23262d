"""A recording, live or saved, goes wherever a schedule does."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from schedproof import InputError, assert_verified, verify
from schedproof.specs.recording.folder import HEADER, trace_name, write_recording
from schedproof.specs.recording.recording import Ending
from tests.support.cli import run
from tests.support.saved_runs import VERSION_1, summing

pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_recording(summing(), "runs/good")
    write_recording(summing(waits=False), "runs/racy")


def test_a_folder_gets_the_report_of_the_live_recording():
    assert assert_verified(summing()).claims == assert_verified("runs/good").claims
    live, saved = verify(summing(waits=False)), verify("runs/racy")
    assert saved.findings == live.findings and [f.code for f in live.findings] == ["race"]
    assert saved.source == verify(f"runs/racy/{trace_name(1)}").source == "runs/racy"


def test_a_folder_of_version_1_is_still_checked():
    assert verify(VERSION_1).verdict == "unknown"


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_each_format_shows_the_users_line(format):
    done = run("verify", "runs", "--engine=graph", "--format", format)
    assert done.returncode == 1 and "train.py:4" in done.stdout


def test_workers_check_recordings_and_a_broken_one_stops_no_other():
    Path("runs/good", HEADER).unlink()
    done = run("verify", "runs", "--engine=graph", "--jobs=2", "--format=json")
    assert [each["verdict"] for each in json.loads(done.stdout)["results"]] == ["error", "refuted"]
    assert f"runs/good: it has traces of a recording, but {HEADER} is missing" in done.stderr


def test_a_saved_run_that_failed_shows_its_whole_traceback():
    detail = "Traceback:\n" + '  File "train.py", line 4\n' * 60 + "ValueError: \x1b[2J"
    good = summing()
    failed = replace(good.ranks[1], ending=Ending.FAILED, detail=detail)
    write_recording(replace(good, ranks={**good.ranks, 1: failed}), "failed")
    done = run("verify", "failed", "--engine=graph", "--format=json")
    shown = detail.replace("\x1b", r"\x1b")
    assert (done.returncode, done.stderr) == (2, f"error: failed: rank 1 failed:\n{shown}\n")
    assert "has_traceback" not in done.stdout


def test_verify_and_show_need_no_torch():
    code = """if True:
        import sys
        from schedproof.cli.main import status_of
        assert status_of(["verify", "runs/good", "--engine=graph"]) == 0
        assert status_of(["show", "runs/racy", "-o", "page.html"]) == 0
        assert "torch" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "refuted, with 1 finding; wrote page.html" in done.stdout


def test_a_report_never_overwrites_the_recording():
    assert "would overwrite" in run("verify", "runs/good", "-o", f"runs/good/{HEADER}").stderr


def test_a_recording_takes_no_baseline():
    assert "checked alone" in verify("runs/good", "runs/racy").notes[0]
    with pytest.raises(InputError, match="takes no baseline"):
        verify(summing(), summing())


def test_a_race_is_accepted_by_its_library_frame():
    entry = '[[tool.schedproof.accept]]\ncode = "race"\nfile = "lib/ddp.py"\nreason = "known"'
    Path("pyproject.toml").write_text(entry)
    done = run("verify", "runs/racy")
    assert done.returncode == 0 and "accepted: race" in done.stdout


def test_the_pytest_plugin_collects_each_recording(pytester, tmp_path, monkeypatch):
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda snapshot: None)
    result = pytester.runpytest_inprocess(f"--schedproof={tmp_path / 'runs'}")
    result.assert_outcomes(passed=1, failed=1)
