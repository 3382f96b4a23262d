import gzip
import json
from pathlib import Path

import pytest

from schedproof.proofs.checker.engine import GraphEngine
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


def test_a_plan_can_come_through_a_pipe():
    assert spawn("verify", "/dev/stdin", input=json.dumps(racing())).returncode == 1


def test_version():
    assert run("--version").stdout == "schedproof 0.1.0\n"


def test_jobs_give_the_same_report_in_the_same_order():
    arguments = ("verify", "race.json", "empty.json", "good.json")
    assert spawn(*arguments, "--jobs", 2).stdout == run(*arguments).stdout
