"""The page's keys and controls, and what they must leave alone."""

import pytest

from tests.support.plans import plan

webdriver = pytest.importorskip("selenium.webdriver", reason="selenium is not installed")
Keys = webdriver.Keys


def races(count):
    tasks = [
        {"id": f"{side}{n}", "writes": [f"x{n}"], "stage": f"stage {n}"}
        for n in range(count)
        for side in "ab"
    ]
    return plan(tasks, {task["id"]: [task["id"]] for task in tasks})


def test_keys_pin_a_task_and_walk_to_its_neighbours(tab):
    tasks = [{"id": name} for name in "abcd"]
    tab.open(plan(tasks, {"top": ["a", "b"], "empty": [], "low": ["c", "d"]}))
    tab.press("t", Keys.ENTER)
    assert tab.pinned == "a"
    for key, task in [(Keys.RIGHT, "b"), (Keys.RIGHT, "b"), (Keys.DOWN, "d"), (Keys.LEFT, "c")]:
        tab.shift(key)
        assert tab.pinned == task
    tab.press(Keys.ENTER, Keys.TAB, Keys.ENTER)
    assert (tab.pinned, tab.find("#unusual").text) == ("d", "Only its queue holds it back.")
    tab.press(Keys.ESCAPE)
    assert (tab.pinned, tab.js("document.activeElement.tagName")) == (None, "CANVAS")


def test_after_a_search_the_keys_are_commands_again_and_all_are_in_the_help_line(tab):
    tab.open(races(2))
    tab.press("/", "b", Keys.ENTER)
    start, end = tab.window
    tab.press("+", "n")
    assert (tab.find("#search").get_attribute("value"), tab.pinned) == ("b", "b1")
    tab.press("0", "+")
    assert tab.window[1] - tab.window[0] == (end - start) / 2
    named = {key.replace("Esc", "Escape") for key in tab.texts("#help kbd")}
    assert set(tab.js("Object.keys(COMMANDS)")) - named == {"=", "N"}


def test_arrows_scroll_the_findings_when_they_have_the_focus(tab):
    tab.open(races(20))
    tab.press("f", "0", Keys.DOWN)
    tab.until(lambda: tab.js("byId('finding-list').scrollTop") > 0)
    assert tab.js("subject().scroll") == 0
    tab.press(Keys.TAB, Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
    assert tab.js("view.finding") == 1
    tab.press("0", "t", Keys.DOWN)
    assert tab.js("subject().scroll") == 80


@pytest.mark.nightly
def test_tab_reaches_every_control_and_shows_where_it_is(tab):
    tab.show(races(1), races(1))
    tab.press("/", "a0", Keys.ENTER, "/")
    outline = "[document.activeElement.id, getComputedStyle(document.activeElement).outlineWidth]"
    reached = set()
    while "after" not in reached:
        tab.press(Keys.TAB)
        name, width = tab.js(outline)
        assert width == "2px", name
        reached.add(name)
    controls = "next critical squeeze stack rows out in reset moved-tab critical-tab unpin facts"
    assert reached >= {*controls.split(), "finding-list", "before"}


def test_a_finding_can_be_chosen_while_text_is_selected(tab):
    tab.open(races(2))
    tab.point_at("a0").click().perform()
    webdriver.ActionChains(tab.browser, duration=0).double_click(tab.find("#pinned b")).perform()
    assert tab.js("String(getSelection())").strip() == "a0"
    tab.find(".finding:not(.chosen) button").click()
    assert "a1" in tab.find(".chosen").text


@pytest.mark.nightly
def test_a_pin_outlasts_the_wheel(tab):
    tab.open(plan())
    tab.point_at("matmul").click().perform()
    tab.wheel(*tab.middle_of("matmul"), -200)
    assert tab.pinned == "matmul"


@pytest.mark.nightly
def test_after_back_the_controls_say_what_is_applied(tab, tmp_path):
    tab.open(plan())
    tab.find("#critical").click()
    tab.find("#squeeze").click()
    # With this listener, the browser loads the page anew and does not keep it alive.
    tab.js("addEventListener('unload', () => {})")
    (tmp_path / "other.html").write_text("<!doctype html><title>other</title>")
    tab.browser.get((tmp_path / "other.html").as_uri())
    tab.browser.back()
    tab.await_page()
    ticked = [tab.find(box).is_selected() for box in ("#critical", "#squeeze")]
    assert ticked == tab.js("[view.critical, view.squeeze]")
