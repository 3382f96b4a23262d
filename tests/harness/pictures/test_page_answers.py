"""The questions that the page answers: what waits for what, what moved, and what is critical."""

import os
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from schedproof import Plan
from tests.support.cli import run
from tests.support.plans import plan

Keys = pytest.importorskip("selenium.webdriver", reason="selenium is not installed").Keys
from tests.support.browsers import resize  # noqa: E402

ROOT = Path(__file__).parents[3]


def names(tab, of):
    return tab.texts(f"#{of} .link")


def chain(queues):
    """Many idle queues, and a critical path through every tenth of them from the 40th on."""
    path = range(40, queues, 10)
    tasks = [{"id": f"t{q}", "cost": 1} for q in range(queues)]
    for q in path:
        tasks[q] |= {"cost": 5, "signals": [f"e{q}"], "waits": {f"e{q - 10}": 1} if q > 40 else {}}
    return plan(tasks, {f"q{q}": [f"t{q}"] for q in range(queues)}), [f"t{q}" for q in path]


def docs_deadlock(folder):
    text = (ROOT / "docs/guides/timelines.md").read_text()
    for name, rows in re.findall(r'```csv title="(.*?)"\n(.*?)```', text, re.S):
        (folder / name).write_text(rows)
    return folder / "edited.csv", folder / "1f1b.csv"


def one_f_one_b(ranks, microbatches):
    rows = [[f"{r}F{m}" for m in range(ranks - r)] for r in range(ranks)]
    for rank, row in enumerate(rows):
        for done, ahead in enumerate(range(ranks - rank, microbatches + ranks - rank)):
            row += [f"{rank}B{done}"] + [f"{rank}F{ahead}"] * (ahead < microbatches)
    return rows


def saved(file, rows):
    file.write_text("".join(",".join(row) + "\n" for row in rows))
    return file


def test_waits_are_links_with_a_way_back(tab):
    tasks = [
        {"id": "quick", "cost": 1, "signals": ["loaded"]},
        {"id": "slow", "cost": 3, "signals": ["loaded"]},
        {"id": "use", "waits": {"loaded": 2}, "signals": ["used"]},
        {"id": "either", "waits": {"loaded": 1}},
        {"id": "store", "waits": {"used": 1}},
    ]
    tab.open(plan(tasks, {task["id"]: [task["id"]] for task in tasks}))
    tab.point_at("use").click().perform()
    assert (names(tab, "before"), names(tab, "after")) == (["slow", "quick"], ["store"])
    tab.find("#before .row").click()
    assert (tab.pinned, names(tab, "after")) == ("slow", ["either", "use"])
    tab.press("]", Keys.ENTER)
    assert tab.find("#unusual").text == "Any 1 of the 2 signals of loaded will do."
    assert tab.texts("#before .row") == ["quickends 1", "slownot needed: ends 3"]
    assert tab.find("#before-count").text == "1 of 2 tasks"
    tab.press(Keys.BACKSPACE)
    assert tab.pinned == "slow"
    tab.find("#back").click()
    assert (tab.pinned, tab.find("#back").is_enabled()) == ("use", False)
    tab.press("/", "LOADED")
    assert tab.find("#matches").text == "4 tasks"


@pytest.mark.nightly
def test_a_tile_of_a_large_moe_layer_leads_to_its_24_producers_and_24_consumers(tab, tmp_path):
    run("plan", "moe", "--ep=16", "--experts=64", "-o", tmp_path / "big.json")
    tab.show(tmp_path / "big.json")
    tile = "rank5/swiglu/expert21/tile3"
    tab.press("/", "swiglu/expert21/tile3", Keys.ENTER, Keys.ESCAPE)
    tab.point_at(tile).click().perform()
    for side, stage in (("before", "up_proj"), ("after", "down_proj")):
        assert set(names(tab, side)) == {f"rank5/{stage}/expert21/part{n}" for n in range(24)}
    last = names(tab, "after")[-1]
    tab.press("]", Keys.END, Keys.ENTER)
    assert (tab.pinned, tab.in_view(last)) == (last, True)
    tab.press(Keys.BACKSPACE)
    assert (tab.pinned, tab.in_view(tile)) == (tile, True)
    assert tab.texts("#after [aria-selected=true] .link") == [last]


def test_moves_are_marked_counted_and_listed_and_their_queues_come_first(tab):
    tasks = [{"id": f"t{q}"} for q in range(60)]
    tasks += [{"id": "a", "cost": 2}, {"id": "b", "cost": 2}, {"id": "send", "signals": ["e"]}]
    tasks += [{"id": "take", "waits": {"e": 1}, "cost": 5}]
    idle = {f"q{q}": [f"t{q}"] for q in range(60)} | {"taker": ["take"]}
    before = plan(tasks, idle | {"sender": ["a", "b", "send"]})
    tab.show(before.with_queues(before.queues | {"sender": ["send", "a", "b"]}), before)
    assert tab.find("#comparison").text == "1 task moved; the makespan goes from 10 to 6 (-40%)."
    assert (tab.find("#moved-tab").text, tab.in_view("send")) == ("Moved 1", True)
    assert tab.texts("#moved-list .row") == ["sendstarts 4 → 0"]
    # The mark is a shape, so it is there in ink: one beside the queue's name, and one on the bar.
    ink = (27, 35, 48)
    marked = tab.pixels(ink)
    tab.js("[subject().hasMoved.clear(), paint(subject())]")
    assert marked > tab.pixels(ink) + 4
    tab.find("#rows [value=moved]").click()
    assert tab.queues == ["sender"]


@pytest.mark.nightly
def test_a_reordered_moe_layer_opens_on_what_changed_with_the_cost_models_times(tab, tmp_path):
    run("plan", "moe", "-o", tmp_path / "new.json")
    run("plan", "moe", "--no-reorder", "-o", tmp_path / "old.json")
    tab.show(tmp_path / "new.json", tmp_path / "old.json")
    said = tab.find("#comparison").text
    moved = re.fullmatch(r"([\d,]+) tasks moved; the makespan goes from .* \(-[\d.]+%\)\.", said)
    assert tab.find("#moved-tab").text == f"Moved {moved[1]}"
    assert len(tab.queues) == 96 and all("vector" in queue for queue in tab.queues)
    assert "lasts 1" not in tab.find("#panes").text


def test_the_critical_path_is_listed_and_in_view_and_steps_by_key(tab):
    many, path = chain(300)
    tab.open(many)
    assert not tab.in_view(path[0])
    tab.find("#critical").click()
    assert names(tab, "critical-list") == path
    assert tab.in_view(path[0]) and tab.in_view(path[-1])
    tab.press("c", Keys.DOWN, Keys.DOWN)
    assert (tab.pinned, names(tab, "before")) == (path[1], path[:1])
    tab.press(Keys.END)
    assert (tab.pinned, path[-1] in tab.words()) == (path[-1], True)
    tab.find("#critical").click()
    assert len(tab.queues) == 300


@pytest.mark.nightly
def test_a_path_of_100_000_tasks_has_rows_only_for_what_is_in_sight(tab):
    tab.open(Plan.from_arrays(100_000, {"only": np.arange(100_000)}))
    tab.press("c", Keys.END, Keys.UP)
    assert (tab.pinned, tab.in_view("99998")) == ("99998", True)
    assert tab.find("#critical-tab").text == "Critical path 100,000"
    assert names(tab, "critical-list")[-1] == "99999" and len(names(tab, "critical-list")) < 100


def test_a_deadlock_names_the_edit_and_its_tasks_in_both_timelines(tab, tmp_path):
    tab.show(*docs_deadlock(tmp_path))
    assert "1F5 stood before 1B4" in tab.find(".chosen").text
    assert tab.words(0) >= {"1F5", "1B4", "stood before"}
    assert tab.words(1) >= {"1F5", "1B4", "2F5", "2B4", "waits for", "stands behind"}
    tab.find(".chosen .link").click()
    assert (tab.pinned, "2B4" in names(tab, "before")) == ("1B4", True)


@pytest.mark.nightly
@pytest.mark.parametrize(("late", "width"), [(0, 1280), (40, 1280), (0, 400)])
def test_a_deadlock_of_a_large_pipeline_is_named_in_the_first_view(tab, tmp_path, late, width):
    rows = one_f_one_b(16, 64)
    baseline = saved(tmp_path / "old.csv", rows)
    forward, backward = f"13F{late + 1}", f"13B{late}"
    rows[13].remove(forward)
    rows[13].insert(rows[13].index(backward) + 1, forward)
    resize(tab.browser, width, 720)
    tab.show(saved(tmp_path / "new.csv", rows), baseline)
    assert tab.words(1) >= {forward, backward, f"14F{late + 1}", f"14B{late}"}
    assert tab.words(0) >= {forward, backward}


def test_a_findings_tasks_are_named_though_their_bars_are_specks(tab):
    tasks = [{"id": name, "writes": ["x"], "cost": 1} for name in ("first writer", "last writer")]
    queues = {"a": ["first writer"], "b": ["long", "last writer"]}
    tab.open(plan([*tasks, {"id": "long", "cost": 5000}], queues))
    assert tab.words() >= {"first writer", "last writer", "races with"}


@pytest.mark.parametrize(
    "width", [400, *(pytest.param(each, marks=pytest.mark.nightly) for each in (390, 640, 900))]
)
def test_a_narrow_page_has_whole_claims_rows_in_line_and_labels_apart(tab, tmp_path, width):
    resize(tab.browser, width, 720)
    tab.show(*docs_deadlock(tmp_path))
    assert tab.js("document.documentElement.scrollWidth") <= width
    claims = tab.js("[...byId('claims').rows].map((row) => row.lastChild.offsetWidth)")
    assert min(claims) > 200
    assert tab.js("byId('claims').offsetWidth <= byId('claims').parentElement.clientWidth")
    before, after = tab.js("panes.map((pane) => pane.canvas.getBoundingClientRect().toJSON())")
    assert before["height"] == after["height"]
    assert before["y"] == after["y"] or before["x"] == after["x"]
    texts = tab.painted()
    assert {each["text"] for each in texts} >= {"1B4", "1F5", "waits for", "stands behind"}
    assert all(each["x"] + each["w"] <= after["width"] for each in texts)
    for a, b in combinations(texts, 2):
        apart = a["x"] + a["w"] <= b["x"] or b["x"] + b["w"] <= a["x"]
        assert apart or abs(a["y"] - b["y"]) >= 11, (a, b)


def test_an_older_csv_keeps_its_own_names_and_a_long_path_its_files(tab, tmp_path):
    folder = tmp_path / ("experiments-of-last-week" * 8)
    folder.mkdir()
    rows = [[f"{r}{kind}{m}" for m in range(10) for kind in "FBW"] for r in range(4)]
    file = saved(folder / "older.csv", rows)
    tab.show(file, file)
    assert tab.find("#source").text == "older.csv"
    assert tab.texts(".caption b") == ["Before: older.csv", "After: older.csv"]
    tab.press("/", "3B9", Keys.ENTER)
    assert (tab.pinned, "3B9" in tab.words()) == ("3B9", True)
    tab.press("/", "3I0")
    assert tab.find("#matches").text == "0 tasks"


def test_no_place_or_wait_is_dropped_in_silence_and_lost_tasks_have_no_neighbours(tab):
    tasks = [
        {"id": f"t{n}", "waits": {f"e{n}": 1}, "signals": [f"e{(n + 1) % 6}"], "where": f"a:{n}"}
        for n in range(6)
    ]
    tab.open(plan(tasks, {task["id"]: [task["id"]] for task in tasks}))
    assert tab.texts(".chosen")[0].count(" is at a:") == 6
    tab.open(plan([{"id": "a", "waits": dict.fromkeys("vwxyz", 1)}, {"id": "b"}], {"q": []}))
    tab.press("/", "a", Keys.ENTER)
    assert tab.find("#unusual").text.endswith("And 2 more such waits.")
    assert names(tab, "facts") == []


def test_stepping_through_a_list_on_a_narrow_page_leaves_it_in_place(tab):
    resize(tab.browser, 400, 720)
    tab.open(plan())
    tab.press("c")
    top = "byId('critical-list').getBoundingClientRect().top + scrollY"
    before = tab.js(top)
    tab.press(Keys.DOWN)
    assert tab.pinned and tab.js(top) == before


@pytest.mark.nightly
def test_a_graphs_critical_path_counts_an_exposed_transfer_once(tab):
    from tests.support.fx import graph, reduce, wait

    tab.show(graph(y=reduce("%x"), w=wait("%y"), returns="w"))
    tab.press("c")
    assert tab.texts("#critical-list .faint") == ["0 to 0", "0 to 20", "20 to 20"]


def test_a_racing_buffer_is_shown_among_many(tab):
    many = [f"buffer{n}" for n in range(8)]
    tasks = [{"id": "a", "writes": many}, {"id": "b", "reads": many[-1:]}]
    tab.open(plan(tasks, {"left": ["a"], "right": ["b"]}))
    tab.point_at("a").click().perform()
    assert "buffer7" in tab.find("#facts").text


@pytest.mark.nightly
def test_a_graphs_finding_and_its_tasks_quote_their_source(tab):
    from tests.support.fx import aten, graph, node, reduce_in_place, wait

    racing = graph(y=reduce_in_place("%x"), a=(aten.neg.default, "%x"), w=wait("%y"), returns="a w")
    node(racing, "a").stack_trace = '  File "model.py", line 7, in forward\n    out = -x  # <b>\n'
    tab.show(racing)
    assert "model.py:7\nout = -x  # <b>" in tab.find(".chosen").text
    tab.press("/", "a", Keys.ENTER)
    assert "source out = -x  # <b>" in tab.find("#facts").text


@pytest.mark.nightly
def test_a_recordings_tasks_quote_their_source(tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("def f():\n" + "".join(f" step({n})\n" for n in range(2, 10)))
    os.utime("train.py", (0, 0))
    tab.show(ROOT / "tests/data/recording_v1")
    task = tab.js("subject().names[subject().details.findIndex((each) => each.source)]")
    tab.press("/", task, Keys.ENTER)
    assert re.search(r"train.py:(\d)\nsource step\(\1\)", tab.find("#facts").text)
