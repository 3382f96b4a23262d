import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from schedproof.proofs.checker.engine import GraphEngine
from schedproof.specs.plan import file as plan_file
from tests.support.cli import run, spawn
from tests.support.plans import document, racing, saved


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(Path("good.json"), document())
    saved(Path("race.json"), racing())
    Path("empty.json").touch()


def results(*arguments):
    report = json.loads(run("verify", *arguments, "--format", "json").stdout)
    return {result["source"]: result for result in report["results"]}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("good.json", 0),
        ("good.json race.json", 1),
        ("race.json empty.json good.json", 2),
        ("good.json --against race.json", 3),
        ("good.json race.json --against race.json", 1),
        ("missing.json", 2),
        ("good.json --against missing.json", 2),
        ("good.json --against empty.json", 2),
        ("good.json --engine quick", 2),
        ("good.json --timeout -1", 2),
        ("good.json -o good.json", 2),
        ("good.json -o no/folder", 2),
        ("", 2),
        ("good.json --engine graph race.json", 1),
        ("--no-reuse-buffers -- good.json", 0),
        ("good.json --jobs 0", 2),
    ],
)
def test_the_exit_status_is_that_of_the_worst_result(arguments, status):
    assert run("verify", *arguments.split()).returncode == status


def test_the_json_report_has_the_documented_fields_and_one_bad_file_stops_no_other():
    report = json.loads(run("verify", "empty.json", "race.json", "--format", "json").stdout)
    assert (report["format"], report["version"]) == ("schedproof-report", 1)
    failed, refuted = report["results"]
    assert failed == {
        "source": "empty.json",
        "verdict": "error",
        "error": "empty.json: the file is empty",
        "line": None,
        "warnings": [],
    }
    assert refuted["verdict"] == "refuted"
    race_free = {"claim": "race-free", "verdict": "refuted", "engines": ["graph", "z3"]}
    assert refuted["claims"][2].items() >= race_free.items()
    assert refuted["findings"][0].items() >= {"code": "race", "tasks": ["fetch", "matmul"]}.items()


def test_a_report_can_go_to_a_file():
    done = run("verify", "race.json", "-o", "report.txt")
    assert (done.returncode, done.stdout) == (1, "")
    assert Path("report.txt").read_text().startswith("race.json: refuted\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: json.dumps(document()).encode()[:99], "cut short"),
        (lambda: json.dumps(document()).replace("signals", "singals").encode(), "`signals`"),
        (lambda: b'{"a":' * 100_000, "nested"),
    ],
)
def test_bad_input_gives_one_line(content, cause):
    Path("bad.json").write_bytes(content())
    done = run("verify", "bad.json")
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: bad.json: ")
    assert cause in line


def test_the_size_limit_is_an_option():
    assert "limit of 10 bytes" in run("verify", "good.json", "--max-bytes", 10).stderr


def test_a_folder_passes_over_what_is_no_schedule():
    saved(Path("d/sub/plan.data"), document())
    saved(Path("d/package.json"), {"name": "x"})
    saved(Path("d/.git/a.json"), racing())
    Path("d/notes.txt").write_text("{ not json")
    Path("d/weights.bin").write_bytes(bytes(range(256)))
    Path("d/losses.csv").write_text("step,loss\n1,2.5\n")
    Path("d/pom.xml").write_text("<project/>")
    Path("d/loop").symlink_to(".")
    done = run("verify", "d")
    assert done.returncode == 0
    assert "d/sub/plan.data: proved" in done.stdout
    assert "passed over 5 files" in done.stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.json", b'{"form'),
        ("EMPTY.JSON", b""),
        ("emptied.csv", b",,\r\n"),
        ("one bad cell.csv", b"0F0,0F1,0B0,oops\n1F0,1B0,1F1,1B1"),
        ("emptied.xml", b""),
        ("cut.xml", b'<algo name="ring"><gpu id="0">'),
        ("empty.json.gz", gzip.compress(b"")),
        ("cut.json.gz", gzip.compress(json.dumps(document()).encode())[:30]),
        ("cut.plan", json.dumps(document()).encode()[:60]),
        ("misspelt.json", json.dumps(document(format="schedprof-plan")).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_schedule_in_a_folder_fails_the_gate(name, content):
    saved(Path("d/good.json"), document())
    Path("d", name).write_bytes(content)
    found = {source: result["verdict"] for source, result in results("d").items()}
    assert found == {"d/good.json": "proved", f"d/{name}": "error"}


def test_content_decides_the_format_whatever_the_name():
    Path("pipeline.json").write_text("0F0,0B0\n1F0,1B0\n")
    saved(Path("plan.xml"), document())
    assert run("verify", "pipeline.json", "plan.xml").returncode == 0


def test_a_folder_with_nothing_to_check_is_an_error():
    saved(Path("d/package.json"), {"name": "x"})
    done = run("verify", "d")
    assert (done.returncode, "nothing to check" in done.stderr) == (2, True)


def test_no_path_at_all_is_an_error_even_with_only_schedules():
    done = run("verify", "--only-schedules")
    assert (done.returncode, "give a PATH" in done.stderr) == (2, True)


def test_folders_are_paired_by_relative_name():
    changed = document()
    changed["tasks"][0]["op"] = "other"
    for name, data in {"new/x/a": changed, "old/x/a": document(), "new/b": document()}.items():
        saved(Path(f"{name}.json"), data)
    saved(Path("old/gone.json"), document())
    found = results("new", "--against", "old")
    assert found["new/x/a.json"]["findings"][0]["code"] == "changed-task"
    assert "checked alone" in found["new/b.json"]["notes"][0]
    assert "only in the baseline: old/gone.json" in run("verify", "new", "--against", "old").stdout


@pytest.mark.parametrize("race_free", [lambda self: [], lambda self: 1 / 0])
def test_our_own_bug_exits_2_and_says_so(monkeypatch, race_free):
    monkeypatch.setattr(GraphEngine, "race_free", race_free)
    done = run("verify", "race.json")
    assert (done.returncode, "bug in schedproof" in done.stderr) == (2, True)


@pytest.mark.parametrize("debug", ["", "1"])
def test_an_unexpected_error_is_never_taken_for_a_refutation(monkeypatch, debug):
    def ends(self):
        raise EOFError

    monkeypatch.setenv("SCHEDPROOF_DEBUG", debug)
    monkeypatch.setattr(GraphEngine, "race_free", ends)
    done = run("verify", "good.json", "race.json")
    assert (done.returncode, "Traceback" in done.stderr) == (2, bool(debug))
    assert ("race.json: a bug in schedproof" in done.stderr) == (not debug)


LONG = "x" * 300


@pytest.mark.parametrize(
    "arguments",
    [
        f"verify {LONG}",
        f"verify {LONG} --only-schedules",
        f"verify good.json --against {LONG}",
        f"verify good.json -o {LONG}",
        f"show {LONG} -o a.html",
        f"show good.json --against {LONG} -o a.html",
        f"show good.json -o {LONG}.html",
        f"plan mhc --tokens 64 --cube-cores 2 --images {LONG}",
        f"prove sink-permutation --smtlib {LONG}",
        f"sweep moe -o {LONG}",
        f"inline {LONG} -o bundle",
        f"inline model -o {LONG}",
    ],
    ids=lambda arguments: arguments.replace(LONG, "LONG"),
)
def test_a_name_that_is_too_long_is_named(arguments):
    done = run(*arguments.split())
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith(f"error: {LONG}") and line.endswith(": File name too long")


def test_a_failure_while_a_folder_is_searched_stops_no_other_path(monkeypatch):
    def exhausted(content):
        raise MemoryError

    saved(Path("d/other.json"), {})
    monkeypatch.setattr(plan_file, "declares_plan", exhausted)
    found = results("d", "good.json")
    assert found["d"]["error"] == "d: there is not enough memory"
    assert found["good.json"]["verdict"] == "proved"


def test_a_name_that_is_too_long_stops_no_other_file():
    assert [each["verdict"] for each in results(LONG, "good.json").values()] == ["error", "proved"]


def test_only_schedules_counts_what_it_passes_over():
    saved(Path("package.json"), {"name": "x"})
    done = run("verify", "--only-schedules", "package.json", "good.json")
    assert (done.returncode, "passed over 1 file" in done.stdout) == (0, True)


def test_with_no_schedule_at_all_the_report_is_still_written():
    saved(Path("package.json"), {"name": "x"})
    done = run("verify", "--only-schedules", "package.json", "--format", "json", "-o", "report")
    report = json.loads(Path("report").read_text())
    assert (done.returncode, report["results"]) == (0, [])
    assert report["notes"] == ["none of the files is a schedule"]


@pytest.mark.parametrize("arguments", ["new", "new/a.json --only-schedules"])
def test_a_file_that_was_a_schedule_in_the_baseline_has_to_be_one(arguments):
    saved(Path("old/a.json"), document())
    saved(Path("new/a.json"), {})
    done = run("verify", *arguments.split(), "--against", "old")
    assert (done.returncode, "not a plan file" in done.stderr) == (2, True)


def test_a_baseline_that_is_a_dead_link_is_an_error():
    saved(Path("new/a.json"), document())
    Path("old").mkdir()
    Path("old/a.json").symlink_to("gone.json")
    done = run("verify", "new", "--against", "old")
    assert (done.returncode, "old/a.json: cannot read it" in done.stderr) == (2, True)


def test_images_cannot_hide_in_a_bundle():
    saved(Path("d/schedproof_bundle.json"), {})
    Path("d/runtime_config_input_rank_0.bin").touch()
    assert "both a bundle and rank images" in run("verify", "d").stderr


def test_a_small_plan_file_pays_for_no_other_command_or_kind():
    code = (
        "import sys; from schedproof.cli.main import status_of;"
        "assert status_of(['verify', 'good.json', '-o', 'report']) == 0; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    ours = "core cli.plan cli.show writers.codes pictures running.sweep proofs.theorems"
    ours += " specs.evidence specs.fx specs.megakernel specs.msccl specs.pipeline"
    others = "distributed hypothesis multiprocessing numba pydantic rich torch z3"
    assert "schedproof.proofs.smt.engine" in loaded
    assert not loaded & {*others.split(), *(f"schedproof.{name}" for name in ours.split())}


def test_help_lists_every_command():
    listed = run("--help").stdout.partition("Commands:\n")[2].splitlines()
    commands = ["explain", "inline", "plan", "prove", "run", "show", "sweep", "verify"]
    assert [line.split()[0] for line in listed] == commands
    assert [run(*arguments).returncode for arguments in ([], ["plan"], ["verfy"])] == [2, 2, 2]


def test_a_plan_can_come_through_a_pipe():
    assert spawn("verify", "/dev/stdin", input=json.dumps(racing())).returncode == 1


def test_version():
    assert run("--version").stdout == "schedproof 0.3.0\n"


def test_jobs_give_the_same_report_in_the_same_order():
    arguments = ("verify", "race.json", "empty.json", "good.json")
    assert spawn(*arguments, "--jobs", 2).stdout == run(*arguments).stdout
