"""What `show` tells the page."""

import json
import os
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import PipelineCosts, Plan, show, verify
from schedproof.pictures.comparison import with_moves
from schedproof.pictures.layout import lay_out
from schedproof.pictures.page_data import page_data as data_of
from schedproof.pictures.races import racing_accesses
from schedproof.specs.blame import Blame, Reordered
from schedproof.specs.evidence import Evidence
from schedproof.specs.recording.events import CallSite, Frame
from schedproof.specs.recording.recording import Ending, RankTrace, Recording
from schedproof.specs.recording.source_lines import source_lines
from schedproof.specs.report import Finding
from tests.support.cli import run
from tests.support.pages import page_data
from tests.support.plans import document, plan, saved

WRAPPERS = Path(__file__).parents[2] / "data/inductor"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(subject, against=None, **options):
    show(subject, against, output="page.html", engine="graph", **options)
    return page_data(Path("page.html"))


def rows(table, keys, names):
    spans = zip(keys, pairwise(table["starts"]), strict=True)
    return {key: [names[v] for v in table["values"][a:b]] for key, (a, b) in spans if a < b}


def named(pane, bars):
    return [pane["names"][pane["task"][bar]] for bar in bars]


def fields(pane, task):
    return pane["details"][pane["names"].index(task)]


def test_events_lead_from_a_waiter_to_its_signallers_in_the_order_in_which_they_finish():
    tasks = [
        {"id": "stuck", "signals": ["e"], "waits": {"never": 1}},
        {"id": "slow", "signals": ["e"], "cost": 5},
        {"id": "quick", "signals": ["e"], "cost": 1},
        {"id": "user", "waits": {"e": 2, "never": 0}, "needs": ["quick"]},
    ]
    [pane] = shown(plan(tasks))["panes"]
    names, events = pane["names"], pane["events"]
    assert rows(pane["waits"], names, events) == {"stuck": ["never"], "user": ["e"]}
    assert pane["waitCounts"] == [1, 2]
    assert rows(pane["signallers"], events, names) == {"e": ["quick", "slow", "stuck"]}
    assert rows(pane["waiters"], events, names) == {"e": ["user"], "never": ["stuck"]}
    assert set(rows(pane["signals"], names, events)) == {"stuck", "slow", "quick"}
    assert rows(pane["needs"], names, names) == {"user": ["quick"]}
    assert rows(pane["neededBy"], names, names) == {"quick": ["user"]}
    assert (named(pane, pane["critical"]), pane["makespan"]) == (["slow", "user"], None)


def test_a_barrier_takes_an_entry_for_each_task_and_a_repeated_wait_its_highest_count():
    first, second = np.arange(300), np.arange(300, 600)
    waits = (np.tile(second, 2), 0, np.repeat([7, 300], 300))
    barrier = Plan.from_arrays(600, {"q": np.arange(600)}, waits=waits, signals=(first, 0))
    [pane] = shown(barrier)["panes"]
    assert [len(pane[table]["values"]) for table in ("waiters", "signallers")] == [300, 300]
    assert pane["waitCounts"] == [300] * 300


def test_one_task_that_jumps_a_queue_is_one_move_with_both_makespans():
    tasks = [{"id": "a", "cost": 4}, {"id": "b", "cost": 1}, {"id": "send", "signals": ["e"]}]
    tasks.append({"id": "use", "waits": {"e": 1}, "cost": 2})
    before = plan(tasks, {"q": ["a", "b", "send"], "r": ["use"]})
    data = shown(before.with_queues({"q": ["send", "a", "b"], "r": ["use"]}), before)
    assert data["comparison"] == "1 task moved; the makespan goes from 8 to 6 (-25%)"
    assert [named(pane, pane["moved"]) for pane in data["panes"]] == [["send"], ["send"]]
    assert (data["moved"], [pane["makespan"] for pane in data["panes"]]) == (1, [8, 6])
    same = shown(before.with_queues(before.queues), before)
    assert same["comparison"] == "no task moved; the makespan stays 8"
    assert (shown(before)["moved"], shown(before)["comparison"]) == (None, "")


def test_a_run_that_stops_is_given_no_makespan(cycle):
    runs = cycle.with_queues(cycle.queues | {"right": ["send a", "recv b"]})
    assert shown(cycle, runs)["comparison"].endswith("was 9, and now the run does not finish")
    assert shown(runs, cycle)["comparison"].endswith("is 9, and the baseline does not finish")
    assert shown(cycle, cycle.with_queues(cycle.queues))["comparison"].endswith("run finishes")


def test_the_blamed_order_is_drawn_in_the_baseline_alone_and_said_once(cycle):
    runs = cycle.with_queues(cycle.queues | {"right": ["send a", "recv b"]})
    differences = (Reordered("send a", "recv b", before=True),)
    blame = Blame(differences=differences, tasks=("send a", "recv b"), text="it stood before")
    report = verify(cycle, engine="graph")
    finding = replace(report.findings[0], blame=blame, witness=["a step", blame.text])
    charts = with_moves({"Before": lay_out(runs), "After": lay_out(cycle)})
    data = data_of(replace(report, findings=[finding]), charts, "")
    assert data["blame"] == [["it stood before"]]
    assert data["report"]["findings"][0]["witness"] == ["a step"]
    for pane, expected in zip(data["panes"], ([["send a", "recv b"]], []), strict=True):
        [marks] = pane["marks"]
        assert named(pane, marks["blamed"]) == ["send a", "recv b"]
        assert set(marks["blamed"]) <= set(marks["bars"])
        links = [link for link in marks["links"] if link["verb"] == "stood before"]
        assert [named(pane, [link["source"], link["target"]]) for link in links] == expected


def test_every_buffer_of_a_race_stands_first_and_none_is_left_out():
    calm, racy = [f"calm{n}" for n in range(9)], [f"racy{n}" for n in range(8)]
    tasks = [{"id": "a", "reads": calm + racy}, {"id": "b", "reads": calm, "writes": racy}]
    [pane] = shown(plan(tasks))["panes"]
    assert fields(pane, "a")["reads"] == f"{', '.join(racy)} and 9 more"
    assert fields(pane, "b")["reads"] == f"{', '.join(calm[:6])} and 3 more"
    assert fields(pane, "b")["writes"] == f"{', '.join(racy[:7])} and racy7"


RANGES = st.tuples(st.sampled_from("xy"), st.integers(0, 6), st.integers(0, 4))
REGIONS = st.lists(RANGES.map(lambda r: (r[0], r[1], r[1] + r[2])), max_size=3)
ACCESSES = st.fixed_dictionaries(dict.fromkeys(("reads", "writes", "accumulates"), REGIONS))


@settings(max_examples=40)
@given(ACCESSES, ACCESSES)
def test_the_racing_accesses_are_those_that_a_comparison_of_all_pairs_finds(one, other):
    pair = plan([{"id": "a", **one}, {"id": "b", **other}])
    table = list(zip(*pair.accesses, strict=True))
    expected = {
        row
        for row, (task, buffer, start, stop, mode) in enumerate(table)
        for task2, buffer2, start2, stop2, mode2 in table
        if task != task2 and buffer == buffer2 and max(start, start2) < min(stop, stop2)
        if mode != mode2 or mode == 1
    }
    race = Finding(code="race", claim="race-free", message="", evidence=Evidence(tasks=("a", "b")))
    assert racing_accesses(lay_out(pair), [race]) == expected


def test_a_file_in_the_older_dialect_keeps_its_own_names():
    Path("3B0.csv").write_text("0F0,0B0,0W0,0F1,0BW1\n1F1,1BW1,1F0,1B0,1W0\n")
    data = shown("3B0.csv")
    [pane], [finding] = data["panes"], data["report"]["findings"]
    assert set(pane["names"]) == set(Path("3B0.csv").read_text().replace(",", " ").split())
    assert set(data["legend"]) == {"F", "B", "W", "BW"}
    assert "0B0" in named(pane, pane["marks"][0]["bars"]) and "0B0" in finding["tasks"]
    assert finding["where"]["0B0"] == "3B0.csv:1:2"
    assert (fields(pane, "0W0")["needs"], "1BW1" in pane["events"]) == ("0B0", True)
    show("3B0.csv", output="trace.json")
    for text in (json.dumps(data), Path("trace.json").read_text()):
        assert "0I0" not in text and "1I0" not in text


def test_a_file_goes_by_its_name_and_the_folders_that_tell_it_from_the_other():
    for side in ("old", "new"):
        Path("far", side, "x").mkdir(parents=True)
        saved(Path("far", side, "x/a.json"), document())
    saved(Path("far/b.json"), document())
    data = shown("far/new/x/a.json", "far/old/x/a.json")
    assert [p["title"] for p in data["panes"]] == ["Before: old/x/a.json", "After: new/x/a.json"]
    assert (data["name"], data["panes"][1]["path"]) == ("a.json", "far/new/x/a.json")
    assert shown("far/new/x/a.json", "far/b.json")["panes"][1]["title"] == "After: a.json"


def test_a_wrappers_tasks_and_findings_quote_its_lines():
    data = shown(WRAPPERS / "wait_on_view.race")
    quoted = {
        each["where"]: each["source"] for each in data["panes"][0]["details"] if "where" in each
    }
    assert quoted and set(data["sources"]) == set(data["report"]["findings"][0]["where"].values())
    for place, text in (quoted | data["sources"]).items():
        file, line = place.rsplit(":", 1)
        assert text == Path(file).read_text().splitlines()[int(line) - 1].strip()


def test_a_plan_cannot_have_a_file_quoted():
    Path("private.py").write_text("key = 1\n")
    [pane] = shown(plan([{"id": "a", "where": "private.py:1"}]))["panes"]
    assert pane["details"] == [{"where": "private.py:1"}]


def quoted(*places):
    site = CallSite(1, tuple(Frame(*place) for place in places))
    ranks = {0: RankTrace(events=[site], ending=Ending.FINISHED)}
    return source_lines(Recording(source="a.py", world_size=1, ranks=ranks, made_at=time.time()))


def test_a_recording_quotes_only_lines_that_python_files_still_have():
    Path("train.py").write_bytes(b"\xef\xbb\xbfdef f(): # \x0c\r\n  step('\\d')  # \xe9\r\n")
    Path("notes.txt").write_text("def f(): private\n")
    Path("broken.py").write_text("def f(): (\n")
    Path("folder.py").mkdir()
    files = ("notes.txt", "broken.py", "folder.py", "gone.py", "nul\0.py", "x" * 5000 + ".py")
    places = [("train.py", 2), ("train.py", 0), *((file, 1) for file in files)]
    assert quoted(*((*at, "f") for at in places)) == {"train.py:2": "step('\\d')  # \ufffd"}


def test_a_recording_quotes_no_line_that_was_edited_or_lies_outside_the_project(monkeypatch):
    Path("project").mkdir()
    for name in ("outside.py", "project/kept.py", "project/edited.py"):
        Path(name).write_text("def f():\n    step()\n")
    monkeypatch.chdir("project")
    Path("link.py").symlink_to("../outside.py")
    os.utime("edited.py", (time.time() + 3600,) * 2)
    files = (
        "kept.py",
        "edited.py",
        "link.py",
        "../outside.py",
        str(Path("../outside.py").resolve()),
    )
    assert quoted(*((file, 2, "f") for file in files)) == {"kept.py:2": "step()"}
    assert quoted(("kept.py", 2, "another")) == {}


def test_a_file_is_not_quoted_at_all_if_one_place_shows_that_another_ran():
    for name in ("train.py", "model.py"):
        Path(name).write_text("def f():\n    step()\n\ndef g():\n    stop()\n")
    fitting = [("train.py", 2, "f"), ("model.py", 2, "f")]
    for line in (5, 9):
        assert quoted(*fitting, ("train.py", line, "f")) == {"model.py:2": "step()"}
    assert len(quoted(*fitting, ("train.py", 5, "torch_dynamo_resume_in_g_at_4"))) == 2


def test_a_name_cannot_turn_round_the_sentence_that_holds_it():
    data = shown(plan([{"id": name, "writes": ["x"]} for name in ("a\u202eb", "\u05d0\\")], {}))
    assert data["panes"][0]["names"] == ["a\\u202eb", "\u05d0\\"]
    assert "\u202e" not in json.dumps(data, ensure_ascii=False) and data["name"] == "Schedule"


def test_a_planned_moe_layer_is_drawn_at_the_time_that_the_planner_gives():
    sizes = "--tp=1 --ep=2 --seq-size=256 --experts=4 --top-k=2 --cube-cores=3"
    planned = run("plan", "moe", *sizes.split(), "-o", "moe.json").stdout
    [pane] = shown("moe.json")["panes"]
    assert pane["uncosted"] == 0
    assert f"a link for each lane: {pane['makespan']:.1f} us" in planned


def test_a_pipeline_is_drawn_with_its_costs_and_the_command_says_what_changed():
    Path("old.csv").write_text("0F0,0B0,0F1,0B1\n1F0,1B0,1F1,1B1\n")
    Path("new.csv").write_text("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")
    Path("costs.json").write_text('{"stages": [[2, 3, 1], [5, 4, 3]], "transfer": 1}')
    said = run("show", "new.csv", "--costs", "costs.json", "-o", "page.html").stdout
    assert said.endswith("\n  simulated: the makespan is 32\n")
    [pane] = page_data(Path("page.html"))["panes"]
    bar = pane["task"].index(pane["names"].index("1B0"))
    assert (pane["left"][bar], pane["right"][bar]) == (8, 15)
    said = run("show", "new.csv", "--against=old.csv", "--costs=costs.json", "-o", "t.json").stdout
    assert said.endswith("simulated: 1 task moved; the makespan goes from 40 to 32 (-20%)\n")
    trace = json.loads(Path("t.json").read_text())
    assert trace["otherData"]["makespans"] == {"Before: old.csv": 40, "After: new.csv": 32}
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in slices if "moved" in event["args"]] == ["0B0", "0B0"]
    path = [event for event in slices if event["pid"] == 2 and "critical" in event["args"]]
    assert sum(event["dur"] for event in path) == 32


def test_a_transfer_that_follows_its_launch_is_no_move_of_its_own():
    Path("old.csv").write_text("0F0,0F1,0B0,0B1\n1F0,1F1,1B0,1B1\n")
    Path("new.csv").write_text("0F1,0F0,0B0,0B1\n1F0,1F1,1B0,1B1\n")
    pane = shown("new.csv", "old.csv", costs=PipelineCosts([(1, 1, 1)] * 2, transfer=0.5))["panes"][
        1
    ]
    assert "0F0.transfer" in pane["names"] and named(pane, pane["moved"]) == ["0F0"]
