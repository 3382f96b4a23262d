"""The page's timelines, driven with a real pointer in a browser."""

import numpy as np
import pytest

from schedproof import Plan
from tests.support.plans import plan, plan_of, racing

webdriver = pytest.importorskip("selenium.webdriver", reason="selenium is not installed")

RED, BLUE = (207, 34, 46), (138, 182, 240)


def test_hovering_gives_details_and_a_click_pins_them(tab):
    tab.open(plan())
    assert "simulated" in tab.find("header").text
    assert "proved race-free" in tab.find("#claims").text
    assert tab.pixels(BLUE) > 1000
    assert tab.pixels(RED) == 0
    tip = tab.hover("matmul")
    for line in ("queue cube", "simulated 1 to 2", "waits x_ready ≥ 1", "reads x[0:64]"):
        assert line in tip
    tab.point_at("fetch").click().perform()
    assert tab.hover("matmul").startswith("matmul")
    assert tab.pinned == "fetch"
    assert tab.js("performance.getEntriesByType('resource')") == []


def test_warnings_are_listed_only_if_there_are_any(tab):
    tab.open(plan())
    assert not tab.find("#warnings").is_displayed()
    tab.open(plan([{"id": "a", "writes": ["<b>x", "<b>X"], "where": "f.py:3"}]))
    for text in ("similar-names", "'<b>X' and '<b>x' differ", "a is at f.py:3"):
        assert text in tab.find("#warnings").text


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(tab):
    tab.open(plan())
    x, y = tab.middle_of("matmul")
    tab.wheel(x, y, -400)
    assert tab.middle_of("matmul")[0] == pytest.approx(x, abs=3)
    tab.point_at("matmul").click_and_hold().move_by_offset(100, 0).release().perform()
    assert tab.middle_of("matmul")[0] == pytest.approx(x + 100, abs=3)
    tab.find("#reset").click()
    assert tab.window == [0, 2]


def test_a_wait_cycle_is_drawn_after_the_reorder_and_not_before(tab, cycle):
    tab.open(cycle, cycle.with_queues(cycle.queues | {"right": ["send a", "recv b"]}))
    before, after = tab.js("panes.map((pane) => pane.canvas.getBoundingClientRect())")
    assert (before["y"], before["right"] < after["x"]) == (after["y"], True)
    assert (tab.pixels(RED, 0), tab.pixels(RED, 1) > 1000) == (0, True)
    assert "its queue stops here" in tab.hover("recv a")
    assert "wait for each other in a cycle" in tab.find(".chosen").text


def test_the_critical_path_dims_the_rest_and_the_timelines_stack(tab):
    tasks = [{"id": "t1", "cost": 3}, {"id": "t2", "cost": 1}]
    tab.open(plan(tasks), plan(tasks))
    bright = tab.pixels(BLUE)
    tab.find("#critical").click()
    assert tab.pixels(BLUE) == pytest.approx(bright * 3 / 4, rel=0.05)
    tab.find("#stack").click()
    before, after = tab.js("panes.map((pane) => pane.canvas.getBoundingClientRect())")
    assert (before["x"], before["y"] < after["y"]) == (after["x"], True)


@pytest.mark.parametrize("task", [{"cost": 0}, {"waits": {"never": 1}}])
def test_a_run_of_no_length_still_shows_its_tasks(tab, task):
    tab.open(plan([{"id": "only", **task}]))
    assert tab.hover("only").startswith("only")


def test_a_task_that_takes_no_time_can_be_found_between_two_others(tab):
    tasks = [{"id": "a"}, {"id": "launch", "cost": 0}, {"id": "b"}]
    tab.open(plan(tasks, {"q": ["a", "launch", "b"]}))
    assert tab.pixels((127, 209, 178)) > 10
    assert tab.hover("launch").startswith("launch")


def test_names_stay_text(tab):
    name = "</script><img src=x onerror=\"document.title='run'\"><!-- $data ${x}"
    data = racing()
    data["tasks"].append({"id": name, "writes": ["y"], "stage": name, "where": name, "op": name})
    data["queues"][name] = [name]
    tab.open(plan_of(data))
    tab.find("#search").send_keys(name, webdriver.Keys.ENTER)
    assert tab.hover(name).count(name) == 5
    assert tab.find("#task").text.count(name) == 5
    assert name in tab.find("#findings").text
    assert name[:15] in tab.find("#legend").text
    assert tab.js("[document.images.length, document.scripts.length]") == [0, 2]
    assert tab.browser.title != "run"


def test_findings_and_search_reach_their_tasks_among_100_000(tab):
    size = 100_000
    queues = {f"core {q}": np.arange(q, size, 3000) for q in range(3000)}
    writes = ([5, 2900, 98_000, 96_100], [0, 0, 1, 1], 0, 8)
    stages = ["early"] * 50_000 + ["late"] * 50_000
    tab.open(Plan.from_arrays(size, queues, writes=writes, stages=stages))
    assert tab.js("subject().shown") == [5, 2900]
    tab.find(".finding:not(.chosen) button").click()
    assert tab.js("subject().shown") == [100, 2000]
    assert "queue core 2000" in tab.hover("98000")
    assert tab.pixels(RED) > 500
    tab.find("#search").send_keys("77777", webdriver.Keys.ENTER)
    assert tab.find("#matches").text == "1 of 1"
    assert "queue core 2777" in tab.hover("77777")


def test_a_headline_is_shown_as_text_above_stacked_panes(tab):
    tab.open(plan(), plan(), headline="the <b>step</b> is shorter")
    assert tab.find("#headline").get_attribute("textContent") == "the <b>step</b> is shorter."
    assert tab.find("#headline").is_displayed() and tab.find("#stack").is_selected()
