"""The page, driven with a real pointer and keys in Chromium."""

import os
import shutil

import numpy as np
import pytest

from schedproof import Plan, verify
from schedproof.pictures.layout import lay_out
from schedproof.pictures.page import page
from tests.support.plans import plan, plan_of, racing

webdriver = pytest.importorskip("selenium.webdriver", reason="selenium is not installed")
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin  # noqa: E402
from selenium.webdriver.support.wait import WebDriverWait  # noqa: E402

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1300,900"
)
RED, BLUE = (207, 34, 46), (138, 182, 240)


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        light = {"features": [{"name": "prefers-color-scheme", "value": "light"}]}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", light)
        yield browser


class Tab:
    def __init__(self, browser, file):
        self.browser, self.file = browser, file

    def open(self, subject, against=None, headline=""):
        layouts = {"Before": lay_out(against)} if against else {}
        layouts["After"] = lay_out(subject)
        self.file.write_bytes(page(verify(subject, against, engine="graph"), layouts, headline))
        self.browser.get(self.file.as_uri())
        WebDriverWait(self.browser, 60, 0.02).until(
            lambda _: self.js("document.body.dataset.ready")
        )

    def js(self, expression, *arguments):
        """The value after the next frame is painted."""
        script = f"requestAnimationFrame(() => arguments[arguments.length - 1]({expression}))"
        return self.browser.execute_async_script(script, *arguments)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def middle_of(self, task):
        box = self.js("subject().box(subject().barOf.get(arguments[0]))", task)
        corner = self.js("subject().canvas.getBoundingClientRect()")
        return tuple(round(corner[at] + box[at] + box[size] / 2) for at, size in ("xw", "yh"))

    def point_at(self, task):
        chain = webdriver.ActionChains(self.browser, duration=0)
        chain.w3c_actions.pointer_action.move_to_location(*self.middle_of(task))
        return chain

    def hover(self, task):
        self.point_at(task).perform()
        return self.find("#tip").text

    def pixels(self, colour, pane=-1):
        """How many pixels of a pane have this colour."""
        return self.js(
            """(({width, height}, pen) => new Uint32Array(
                pen.getImageData(0, 0, width, height).data.buffer
            ).filter((pixel) => pixel === arguments[0]).length)(
                panes.at(arguments[1]).canvas, panes.at(arguments[1]).canvas.getContext("2d"))""",
            int.from_bytes(bytes([*colour, 255]), "little"),
            pane,
        )


@pytest.fixture
def tab(browser, tmp_path):
    yield Tab(browser, tmp_path / "page.html")
    # A script's error, or a request that the page's policy blocks, would be logged.
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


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
    assert tab.hover("matmul").startswith("fetch")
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
    wheel = webdriver.ActionChains(tab.browser, duration=0)
    wheel.scroll_from_origin(ScrollOrigin.from_viewport(x, y), 0, -400).perform()
    WebDriverWait(tab.browser, 10, 0.02).until(lambda _: tab.js("view.to - view.from") < 1)
    assert tab.middle_of("matmul")[0] == pytest.approx(x, abs=3)
    tab.point_at("matmul").click_and_hold().move_by_offset(100, 0).release().perform()
    assert tab.middle_of("matmul")[0] == pytest.approx(x + 100, abs=3)
    tab.find("#reset").click()
    assert tab.js("[view.from, view.to]") == [0, 2]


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
