import json
import re
import subprocess
import sys

import pytest

from schedproof.cli import plan, sweep
from schedproof.running.outcome import WorkerLost
from schedproof.running.sweep import run as runner
from schedproof.running.sweep.grid import DEFAULTS
from schedproof.specs.report import Claim, Report, Verdict
from tests.support.cli import run
from tests.support.workers import SMALL, until

MOE = ["sweep", "moe", *SMALL]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def test_the_options_and_defaults_are_those_of_plan():
    planned = plan.moe.make_context("moe", []).params
    reporting = {"output": None, "images": None, "strict": False, "format": "text"}
    assert planned == DEFAULTS | reporting | {"verbose": False}
    assert DEFAULTS.keys() <= {option.name for option in sweep.moe.params}


def test_each_point_gets_the_report_of_the_plan_command_that_names_it():
    sizes = "--ep 2 --experts 4 --mode pull --hidden 64 --intermediate 32 --swiglu-tile 64"
    sizes += " --dispatch-tile 32 --combine-tile 16"
    flags = ["--backward", "--reuse-buffers", "--both", "no-reorder", "--format", "json"]
    done = run(*MOE, *sizes.split(), *flags)
    results = json.loads(done.stdout)["results"]
    assert (done.returncode, [each["verdict"] for each in results]) == (1, ["proved", "refuted"])
    for result in results:
        assert all(f"--{option.strip()}" in result["source"] for option in sizes.split("--"))
        alone = run("plan", *result["source"].split(), "--format", "json")
        [planned] = json.loads(alone.stdout)["results"]
        # Only `plan` goes on to time what it has proved.
        planned["notes"] = [note for note in planned["notes"] if not note.startswith("simulated")]
        assert planned == {**result, "source": "MoE backward, 2 ranks"}


def test_the_table_names_a_refused_point_and_gives_findings():
    flags = ["--backward", "--reuse-buffers", "--no-reorder", "--order", "stage,pipeline"]
    done = run(*MOE, "--ep", "3, 2", "--ep", "2", "--experts", "4", *flags)
    assert done.returncode == 2
    assert done.stdout.splitlines()[:5] == [
        "ep  order     verdict",
        "3   stage     error    ep (3) does not divide the number of experts (4)",
        "3   pipeline  error    --order pipeline cannot go with --no-reorder",
        "2   stage     refuted  race, broken-dependency",
        "2   pipeline  error    --order pipeline cannot go with --no-reorder",
    ]
    assert "\n  race: rank0/w2_grad" in done.stdout and done.stdout.endswith("3 error, 1 refuted\n")
    assert "error: moe --backward --tp 1 --ep 3 " in done.stderr


def test_a_proved_row_says_what_it_covered_and_v_gives_its_claims():
    point = [*MOE, "--ep", "1", "--experts", "4", "--jobs", "1"]
    short, full = run(*point).stdout, run(*point, "-v").stdout
    assert re.fullmatch(r"proved +\d+ tasks in \d+ queues", short.splitlines()[1])
    assert "race-free" not in short and "-v lists" in short
    assert "  proved   race-free" in full and "\nassumes: " in full


def test_a_killed_sweep_resumes_with_a_larger_grid(tmp_path):
    path = tmp_path / "results.jsonl"
    arguments = [*MOE, "--experts", "4,8", "--jobs", "1", "-o", path, "--ep", "1,2"]
    command = [sys.executable, "-m", "schedproof", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as first:
        until(lambda: path.exists() and path.read_text().count("\n") > 1)
        first.kill()
    before = path.read_text().rpartition("\n")[0] + "\n"
    path.write_text(before + '{"schedproof": "0.')
    done = run(*arguments, "--ep", "4")
    assert done.returncode == 0 and done.stdout.endswith("6 proved\n")
    assert f"took {len(before.splitlines()) - 1} result" in done.stdout
    assert path.read_text().startswith(before)
    points = [(line["point"]["ep"], line["point"]["experts"]) for line in lines_of(path)]
    assert points == [(ep, experts) for ep in (1, 2, 4) for experts in (4, 8)]


def test_only_lost_and_unknown_points_are_run_again(tmp_path, monkeypatch):
    proved, unknown = (
        Report(claims=[Claim(claim="race-free", verdict=Verdict(verdict))])
        for verdict in ("proved", "unknown")
    )
    rounds = [
        ({1: proved, 2: unknown, 4: WorkerLost("it died")}, 2, "4   error    it died"),
        ({2: unknown, 4: proved}, 3, "2   unknown  race-free"),
        ({2: proved}, 0, "took 2 results"),
    ]
    for answers, status, line in rounds:

        def answer(function, points, answers=answers, **options):
            assert [point["ep"] for point in points] == list(answers)
            yield from enumerate(answers.values())

        monkeypatch.setattr(runner, "run_all", answer)
        done = run(*MOE, "--ep", "1,2,4", "-o", tmp_path / "results.jsonl")
        assert done.returncode == status and line in done.stdout


MANY = ",".join(map(str, range(1, 1001)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ep", "2,,4"], "--ep takes sizes"),
        (["--ep", ""], "--ep takes sizes"),
        (["--experts", "0"], "--experts takes sizes"),
        (["--hidden", "9" * 5000], "--hidden takes sizes"),
        (["--mode", "push,shove"], "not 'shove'"),
        (["--both", "ep"], "--both takes any of backward"),
        (["--ep", MANY, "--experts", MANY, "--hidden", MANY], "1,000,000,000 points"),
        (["--jobs", "2", "--scheduler", ""], "cannot go with --scheduler"),
        (["-o", ""], "is empty"),
    ],
)
def test_bad_arguments_take_one_line_and_write_nothing(tmp_path, arguments, cause):
    done = run(*MOE, "-o", tmp_path / "results.jsonl", *arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and cause in line and list(tmp_path.iterdir()) == []
