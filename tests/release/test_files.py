"""Each file that 0.2.0 wrote or opened still opens whole, and gives the same answer."""

import dataclasses
import gzip
import json
import pickle
import runpy

import pytest

from schedproof import NotProvedError, Report, __version__, read_plan, verify, write_plan
from tests.release import breaks
from tests.release.hints import CHANGED
from tests.release.interface import STORED
from tests.support.cli import run

REPORTS = json.loads((STORED / "reports.json").read_text())
REPRODUCERS = json.loads((STORED / "reproducers.json").read_text())
PICKLES = sorted(path.name.split(".")[0] for path in STORED.glob("pickles/*.plan.pickle"))
SWEEP = "sweep moe --tp 1 --seq-size 128 --top-k 2 --ep 2,4 --experts 4,6 --jobs 1"
STATUS = {"proved": 0, "refuted": 1}


def content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_has_each_key_and_value_that_it_had(name, monkeypatch):
    monkeypatch.chdir(STORED)
    stored = json.loads((STORED / f"reports/{name}.json").read_text())
    done = run(*REPORTS[name].split(), "--format", "json")
    assert breaks.in_json(stored, json.loads(done.stdout)) == []
    assert done.returncode == max(STATUS[result["verdict"]] for result in stored["results"])


@pytest.mark.parametrize("path", sorted(STORED.glob("plans/*")), ids=lambda path: path.name)
def test_a_plan_file_is_read_whole(path, tmp_path):
    write_plan(read_plan(path), tmp_path / "again.json")
    assert json.loads(content(tmp_path / "again.json")) == json.loads(content(path))


@pytest.mark.parametrize("kernel", ["moe", "mhc"])
def test_a_layer_gets_the_images_that_it_got(kernel, tmp_path):
    assert run(*REPORTS[f"plan_{kernel}"].split(), "--images", tmp_path).returncode == 0
    stored = {path.stem: content(path) for path in (STORED / "images" / kernel).iterdir()}
    assert {path.name: content(path) for path in tmp_path.iterdir()} == stored


def swept(file):
    """The notes of a sweep into this file, whose results must say all that the stored ones do."""
    report = json.loads(run(*SWEEP.split(), "-o", file, "--format", "json").stdout)
    results = {result["source"]: result for result in report["results"]}
    for line in map(json.loads, (STORED / "sweep.jsonl").read_text().splitlines()[1:]):
        for key in ("schedproof", "kernel", "point"):
            del line[key]
        assert breaks.in_json(line, results.pop(line["source"])) == []
    assert not results
    return report["notes"]


def test_a_sweep_keeps_the_stored_results_and_proves_their_points_again(tmp_path):
    file, stored = tmp_path / "results.jsonl", (STORED / "sweep.jsonl").read_bytes()
    file.write_bytes(stored)
    assert swept(file) == []
    assert file.read_bytes().startswith(stored)
    added = file.read_bytes().removeprefix(stored).splitlines()
    assert [json.loads(line)["schedproof"] for line in added] == [__version__] * 4
    assert swept(file) == [f"took 3 results from {file}"]


def test_a_sweeps_stored_results_are_read_whole_where_they_count(tmp_path, monkeypatch):
    monkeypatch.setattr("schedproof.running.sweep.journal.__version__", "0.2.0")
    file = tmp_path / "results.jsonl"
    file.write_bytes((STORED / "sweep.jsonl").read_bytes())
    assert swept(file) == [f"took 3 results from {file}"]


@pytest.mark.parametrize("name", REPRODUCERS)
def test_a_reproducer_still_reproduces_its_failure(name):
    with pytest.raises(NotProvedError) as failure:
        runpy.run_path(str(STORED / f"reproducers/{name}.py"))
    assert sorted({f.code for f in failure.value.report.findings}) == REPRODUCERS[name]


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_plan_loads_whole(name, tmp_path):
    plan = pickle.loads((STORED / f"pickles/{name}.plan.pickle").read_bytes())
    write_plan(plan, tmp_path / "again.json")
    stored = STORED / f"pickles/{name}.json.gz"
    assert json.loads(content(tmp_path / "again.json")) == json.loads(content(stored))
    report = pickle.loads((STORED / f"pickles/{name}.report.pickle").read_bytes())
    assert verify(plan.with_queues(plan.queues), plan, "graph").verdict == report.verdict
    assert verify(plan, engine="graph").verdict == report.verdict


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_report_loads_whole(name):
    report = pickle.loads((STORED / f"pickles/{name}.report.pickle").read_bytes())
    today = verify(read_plan(STORED / f"pickles/{name}.json.gz"), engine="graph")
    assert isinstance(report, Report)
    findings = [dataclasses.replace(f, hint=CHANGED.get(f.hint, f.hint)) for f in report.findings]
    assert str(dataclasses.replace(report, findings=findings)) == str(today)
    assert dataclasses.replace(report, notes=["copied"]).claims == today.claims


def test_a_pickled_pipeline_schedule_loads():
    schedule = pickle.loads((STORED / "pickles/pipeline.pickle").read_bytes())
    assert schedule.rows == [["0F0", "0B0"]]
    assert verify(schedule, engine="graph")
