import json
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof import plan_pipeline, verify
from schedproof.cli import progress
from schedproof.cli.main import status_of
from schedproof.proofs.pipeline import check as checking
from schedproof.specs.report import ReportWarning
from tests.support.cli import run

SHAPE = "plan pipeline --ranks 2 --stages 4 --microbatches 4"
COSTS = '{"stages": [[13, 0, 26], [10, 12, 8], [10, 12, 8], [16, 18, 14]], "transfer": 1}'
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["hypothesis"] = None
from schedproof.cli.main import main
main()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("costs.json").write_text(COSTS)


def plan(flags=""):
    return run(*f"{SHAPE} {flags}".split())


def files():
    return {path.name: path.read_text() for path in Path().iterdir()}


def test_another_process_with_no_torch_writes_the_plan_that_python_gives():
    flags = f"{SHAPE} --placement v --costs costs.json --memory 4 -o plan.csv -v".split()
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *flags], capture_output=True)
    assert done.returncode == 0, done.stderr
    sizes = {"ranks": 2, "stages": 4, "microbatches": 4, "memory": 4}
    planned = plan_pipeline(**sizes, placement="v", costs="costs.json")
    assert files() == {"costs.json": COSTS, "plan.csv": planned.schedule.to_csv()}
    assert set(str(planned).splitlines()) < set(done.stdout.decode().splitlines())
    assert verify("plan.csv", engine="graph", memory=4)


def test_each_figure_is_said_to_be_simulated():
    done = plan("--format json")
    [report] = json.loads(done.stdout)["results"]
    assert (done.returncode, report["verdict"]) == (0, "proved")
    for figure in ("step", "bubble", "peak", "lower bound", "best standard schedule that fits"):
        labels = (note.partition(":")[0] for note in report["notes"])
        assert any(figure in label and "simulated" in label for label in labels), figure
    assert report["notes"][-1].startswith("no costs were given")
    assert files() == {"costs.json": COSTS}


def test_progress_goes_to_standard_error(monkeypatch, capfd):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    assert status_of(f"{SHAPE} --costs costs.json".split()) == 0
    out, err = capfd.readouterr()
    assert "% done" in err and "% done" not in out


@pytest.mark.parametrize("output", ["costs.json", "./costs.json", "link.csv", "twin.csv"])
def test_the_costs_are_never_overwritten(output):
    Path("link.csv").symlink_to("costs.json")
    Path("twin.csv").hardlink_to("costs.json")
    done = plan(f"--costs costs.json -o {output}")
    assert done.returncode == 2 and "this would overwrite the costs" in done.stderr
    assert set(files().values()) == {COSTS}


def test_a_plan_with_a_warning_is_reported_and_not_written(monkeypatch):
    warning = ReportWarning(code="runtime-rejects", message="torch would not load it")
    monkeypatch.setattr(checking, "rejections", lambda _: [warning])
    Path("plan.csv").write_text("old")
    done = plan("-o plan.csv")
    assert done.returncode == 1 and "torch would not load it" in done.stdout
    assert "simulated" not in done.stdout
    assert files() == {"costs.json": COSTS, "plan.csv": "old"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--memory 1", ["the least limit that works is 2"]),
        ("--memory 0", ["the least limit that works is 2"]),
        ("--ranks 0", ["--ranks"]),
        ("--ranks 5", ["5 ranks", "4"]),
        ("--ranks 3 --placement v", ["3", "4"]),
        ("--placement zigzag", ["--placement", "loop"]),
        ("--microbatches 1000000000000", ["limit"]),
        ("--stages 1000000000000", ["limit"]),
        ("--stages 2 --costs costs.json", ["costs.json: the costs are for 4 stages"]),
        ("--costs absent.json", ["absent.json"]),
        ("--costs plan.csv", ["plan.csv", "no costs"]),
        ("-o absent/plan.csv", ["absent/plan.csv"]),
    ],
)
def test_a_bad_request_gets_an_error_and_changes_no_file(flags, words):
    Path("plan.csv").write_text("old")
    done = plan(f"-o {'other' if 'plan.csv' in flags else 'plan'}.csv {flags}")
    assert (done.returncode, done.stdout) == (2, "")
    assert all(word in done.stderr for word in words) and "bug" not in done.stderr, done.stderr
    assert files() == {"costs.json": COSTS, "plan.csv": "old"}
