"""Costs, a limit and inference reach a pipeline from Python, from flags and from a project."""

import json
from pathlib import Path

import pytest

from schedproof import InputError, PipelineCosts, show, simulate, verify
from tests.support.cli import run
from tests.support.pipelines import saved, table
from tests.support.plans import plan

TEXT = "0F0,0F1,0B0,0B1 / 1F0,1B0,1F1,1B1"
FIGURES = "simulated: a step of 1,319, a bubble of 95.2%, and a peak of 2 activations"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, TEXT)
    Path("costs.csv").write_text("1,2,4\n8,16,32\ntransfer,600\n")


def test_python_takes_costs_or_their_path():
    for costs in (PipelineCosts([(1, 2, 4), (8, 16, 32)], transfer=600), "costs.csv"):
        assert FIGURES in verify(table(TEXT), engine="graph", costs=costs).notes
        assert simulate("s.csv", costs=costs).makespan == 1319


def test_a_step_is_given_to_six_digits_as_the_planner_gives_it():
    report = verify(table("0F0,0B0"), engine="graph", costs=PipelineCosts([(1 / 3, 1, 1)]))
    assert "a step of 2.33333, " in report.notes[1]


def test_a_projects_keys_count_from_its_folder_and_yield_to_flags(monkeypatch):
    Path("pyproject.toml").write_text('[tool.schedproof]\ncosts = "costs.csv"\nmemory = 1')
    Path("below").mkdir()
    monkeypatch.chdir("below")
    done = run("verify", "..", "--engine=graph", "--format=sarif")
    assert json.loads(done.stdout)["runs"][0]["results"][0]["ruleId"] == "too-many-activations"
    done = run("verify", "..", "--engine=graph", "--memory=2")
    assert (done.returncode, FIGURES in done.stdout) == (0, True)


def test_a_picture_has_the_costs_and_the_transfers():
    assert show("s.csv", output="trace.json", engine="graph", costs="costs.csv")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    lengths = {event["name"]: event["dur"] for event in events if "dur" in event}
    assert lengths["0F0.transfer"] / lengths["1B0"] == 600 / 48


@pytest.mark.parametrize("text", ["0F0,0B0,0F1,0B1 / 1F0,1F1,1B0,1B1", "0F0,0B0,0B7 / 1F0"])
def test_a_faulty_table_is_drawn_but_gets_no_figures(text):
    report = show(table(text), output="page.html", engine="graph", costs="costs.csv")
    assert report.notes[1].startswith("the step is not simulated, since")


def test_costs_for_another_pipeline_are_refused_with_their_file():
    error = r"costs.csv: the costs are for 2 stages, but the pipeline has 1"
    for function in (verify, simulate):
        with pytest.raises(InputError, match=error):
            function(table("0F0"), costs="costs.csv")


def test_among_several_files_the_one_that_the_costs_do_not_fit_is_named():
    Path("one.csv").write_text("0F0,0B0\n")
    for command in (["verify", "."], ["show", "s.csv", "--against=one.csv", "-o", "page.html"]):
        done = run(*command, "--costs=costs.csv")
        assert done.returncode == 2
        assert "the costs are for 2 stages, but one.csv has 1" in done.stdout + done.stderr


@pytest.mark.parametrize("command", ["verify", "show"])
def test_the_costs_are_never_overwritten(command):
    Path("c.json").write_text(text := '{"stages": [[1, 1, 1], [1, 1, 1]]}')
    done = run(command, "s.csv", "--costs=c.json", "-o", "c.json")
    assert (done.returncode, Path("c.json").read_text()) == (2, text)


@pytest.mark.parametrize("options", [{"memory": 0}, {"memory": True}, {"inference": "no"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(InputError, match=f"{min(options)} must be"):
        verify(table(TEXT), **options)


def test_a_plan_takes_no_pipelines_costs():
    with pytest.raises(InputError, match="costs does not apply to a plan"):
        simulate(plan(), costs="costs.csv")


@pytest.mark.parametrize("p2p", ["rank", "pair", "buffered"])
def test_the_short_report_says_if_a_proof_is_for_a_laxer_transport(p2p):
    schedule = table("0F0,0SEND_F0,0RECV_B0,0B0 / 1RECV_F0,1F0,1B0,1SEND_B0")
    report = verify(schedule, engine="graph", p2p=p2p)
    assert report.verdict == "proved"
    assert (f"assumes: the transport is p2p={p2p}" in report.summary()) == (p2p != "rank")
