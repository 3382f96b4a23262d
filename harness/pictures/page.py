"""The self-contained HTML page.

Users' text reaches the page only inside compressed base64 data, and the scripts put it only in
text nodes and on the canvas. The page's policy lets it run those scripts alone and fetch nothing.
"""

import base64
import hashlib
import json
import re
import zlib
from importlib.resources import files
from string import Template

from schedproof.pictures.layout import Chart
from schedproof.pictures.page_data import page_data
from schedproof.specs.io.collector import without_gc
from schedproof.specs.report import Report

#: They share one scope. The first makes it strict, and the last starts the page.
_SCRIPTS = (
    "text pane paint marks labels camera relations list task report tabs search pointer keys page"
)
#: One of these in a name would turn round the rest of the sentence that holds it.
_BIDI_CONTROL = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def page(report: Report, layouts: dict[str, Chart], headline: str = "") -> bytes:
    """`layouts` holds the panes by title. The last is the one that the report is about."""
    with without_gc():
        data = page_data(report, layouts, headline)
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    text = _BIDI_CONTROL.sub(lambda found: rf"\\u{ord(found[0]):04x}", text)
    # A lone surrogate becomes JSON's own escape for it.
    packed = zlib.compress(text.encode(errors="backslashreplace"), 3)
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS.split())
    html = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=base64.b64encode(packed).decode(),
    )
    return html.encode()


def _asset(name: str) -> str:
    return files("schedproof.pictures").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
