import json
import os
from pathlib import Path

import pytest

from schedproof import showing
from tests.support.cli import run
from tests.support.plans import document, racing, saved


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(Path("good.json"), document())
    saved(Path("race.json"), racing())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("good.json -o out.html", "good.json: proved; wrote out.html"),
        ("race.json -o out.HTM", "race.json: refuted, with 2 findings; wrote out.HTM"),
        ("good.json --against race.json -o out.html", "good.json: unknown; wrote out.html"),
    ],
)
def test_it_writes_a_page_prints_the_verdict_and_exits_with_0(arguments, said):
    result = run("show", *arguments.split())
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, said)
    assert Path(arguments.split()[-1]).read_text().startswith("<!doctype html>")


def test_a_json_output_is_a_trace_with_the_baseline_first():
    run("show", "race.json", "--against", "good.json", "-o", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    titles = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert [title.split(" (")[0] for title in titles] == ["Before: good.json", "After: race.json"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("good.json -o out.png", "end the name in .html"),
        ("good.json -o good.json", "would overwrite"),
        ("good.json -o link.json", "would overwrite"),
        ("race.json --against good.json -o good.json", "would overwrite"),
        ("missing.json -o out.html", "missing.json: cannot read it"),
        ("good.json --against missing.json -o out.html", "missing.json"),
        ("good.json --against= -o out.html", "a path is empty"),
        (". -o out.html", "a file is needed here, or a folder that holds rank images"),
        ("pipe -o out.html", "cannot read a pipe"),
        ("good.json -o no/out.html", "cannot write it"),
    ],
)
def test_bad_input_is_refused_and_changes_no_file(arguments, cause):
    Path("link.json").symlink_to("good.json")
    os.mkfifo("pipe")
    before = set(Path().iterdir()), Path("good.json").read_text()
    result = run("show", *arguments.split())
    assert result.returncode == 2
    assert cause in result.stderr
    assert (set(Path().iterdir()), Path("good.json").read_text()) == before


def test_a_plan_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(showing, "MOST_TASKS", 1)
    result = run("show", "good.json", "-o", "out.html")
    assert result.returncode == 2
    assert "good.json: it has 2 tasks; a picture holds 1" in result.stderr


def test_the_project_chooses_the_engine_as_it_does_for_verify():
    Path("pyproject.toml").write_text('[tool.schedproof]\nengine = "graph"\njobs = 2\n')
    run("show", "good.json", "-o", "trace.json")
    assert "[graph]" in json.loads(Path("trace.json").read_text())["otherData"]["report"]


def test_the_transport_decides_both_the_verdict_and_the_picture():
    Path("late.csv").write_text(
        "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
        "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1\n"
    )
    for p2p, verdict in (("rank", "refuted"), ("buffered", "proved")):
        assert verdict in run("show", "late.csv", "--p2p", p2p, "-o", "trace.json").stdout
        assert ("never-runs" in Path("trace.json").read_text()) == (verdict == "refuted")
