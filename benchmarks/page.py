"""The page of `show` at 10,000 and 100,000 tasks: writing it, and using it in Chromium.

An action is timed in the page, from its event until every timeline is painted and the document is
laid out. Its peer is the plainest picture of the same plan: one rectangle for each task.
"""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.plans import expert_layers
from benchmarks.table import Grid, Row, schedproof_cost
from tests.support.browsers import errors, missing, started
from tests.support.tab import Tab

_SIZES = (10_000, 100_000)
_REPEATS = 9
#: Scripts that do one thing as a user would. `turn` counts the repeats.
_ACTIONS = {
    "search": """byId("search").value = `matmul${turn}`;
        byId("search").dispatchEvent(new Event("input"))""",
    "select the next match": 'press(byId("search"), "Enter")',
    "step along the critical path": 'press(byId("critical-list"), "ArrowDown")',
    "redraw everything": """byId("search").value = "";
        byId("search").dispatchEvent(new Event("input"));
        byId("squeeze").checked || byId("squeeze").click();
        byId("reset").click()""",
}
_TIMED = """
const turn = arguments[0], start = performance.now();
const press = (target, key) => target.dispatchEvent(
    new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }));
%s;
for (const pane of panes) {
    paint(pane);
    pane.canvas.getContext("2d").getImageData(0, 0, 1, 1);
}
document.body.offsetHeight;
return performance.now() - start;
"""
_RECTANGLES = """
const { left, right, row, rows, span } = subject(), start = performance.now();
const pen = Object.assign(document.createElement("canvas"), { width: 1280, height: 400 })
    .getContext("2d");
const across = 1280 / span, down = 400 / rows.length;
left.forEach((from, bar) =>
    pen.fillRect(from * across, row[bar] * down, (right[bar] - from) * across, down));
pen.getImageData(0, 0, 1, 1);
return performance.now() - start;
"""
#: The peer of loading only unpacks the page's data.
_UNPACK = """
const done = arguments[0], start = performance.now();
const text = atob(byId("data").textContent), bytes = new Uint8Array(text.length);
for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")))
    .json().then(() => done(performance.now() - start));
"""


def run():
    if why := missing("chromium"):
        return [Row("the page", f"not measured: {why}")]
    with tempfile.TemporaryDirectory() as folder, started("chromium") as browser:
        columns = [dict(_measured(browser, Path(folder), size)) for size in _SIZES]
    rows = [[what, *(column[what] for column in columns)] for what in columns[0]]
    return [Grid(["what", *(f"{size:,} tasks" for size in _SIZES)], rows)]


def _measured(browser, folder, size):
    plan, page = folder / "plan.json", folder / f"{size}.html"
    plan.write_text(json.dumps(expert_layers(size)))
    show, _ = schedproof_cost("show", plan, "-o", page, repeats=2)
    verify, _ = schedproof_cost("verify", plan, repeats=2)
    yield "`show`, beside `verify`", f"{show / verify:.1f}x ({show:.1f} s and {verify:.1f} s)"
    yield "the page's size", f"{page.stat().st_size / 1e6:.1f} MB"

    tab, loads = Tab(browser, page), []
    for _ in range(3):
        browser.get("about:blank")
        tab.load()
        loads.append(
            (float(tab.js("document.body.dataset.ready")), browser.execute_async_script(_UNPACK))
        )
    yield "load, beside unpacking its data", _ratio(*map(min, zip(*loads, strict=True)))

    for what, action in _ACTIONS.items():
        if "critical" in what:
            tab.find("#critical-tab").click()
        before, pairs = _state(tab), []
        for turn in range(_REPEATS):
            ours = browser.execute_script(_TIMED % action, turn)
            tab.js("null")
            pairs.append((ours, browser.execute_script(_RECTANGLES)))
        if (logged := errors(browser)) or _state(tab) == before:
            raise RuntimeError(f"{what}: it failed, or it changed nothing: {logged}")
        yield what, _ratio(*map(statistics.median, zip(*pairs, strict=True)))


def _state(tab):
    return tab.pinned, tab.find("#matches").text, tab.window


def _ratio(ours, peer):
    return f"{ours / peer:.2g}x ({ours:,.0f} ms and {peer:,.0f} ms)"
