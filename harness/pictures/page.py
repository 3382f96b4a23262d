"""The self-contained HTML page.

Users' text reaches the page only inside compressed base64 data, and the scripts put it only in
text nodes and on the canvas. The page's policy lets it run those scripts alone and fetch nothing.
"""

import base64
import hashlib
import json
import zlib
from collections import Counter
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from schedproof.pictures.details import details, kinds
from schedproof.pictures.layout import WHY_NOT, Chart
from schedproof.pictures.marks import marks_of
from schedproof.specs.report import Report, stored
from schedproof.specs.text.prose import clipped

_SCRIPTS = ("pane.js", "paint.js", "report.js", "page.js")
#: The size of the palette in paint.js. Rarer kinds of task share a grey.
_COLOURS = 10


def page(report: Report, layouts: dict[str, Chart], headline: str = "") -> bytes:
    """`layouts` holds the panes by title. The last is the one that the report is about."""
    kinds_by_pane = [kinds(layout.plan) for layout in layouts.values()]
    counts = Counter(kind for each in kinds_by_pane for kind in each)
    common = {kind for kind, _ in counts.most_common(_COLOURS)}
    colour = {kind: index for index, kind in enumerate(k for k in counts if k in common)}
    legend = [clipped(kind, 40) for kind in colour]
    if len(counts) > _COLOURS:
        legend.append("other")
    data = {
        "report": stored(report) | {"verdict": report.verdict},
        "headline": headline,
        "legend": legend,
        "whyNot": {int(state): why for state, why in WHY_NOT.items()},
        "panes": [
            _pane(title, layout, report) | {"colour": [colour.get(k, _COLOURS) for k in each]}
            for (title, layout), each in zip(layouts.items(), kinds_by_pane, strict=True)
        ],
    }
    packed = zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 3)
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    html = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=base64.b64encode(packed).decode(),
    )
    return html.encode()


def _pane(title: str, layout: Chart, report: Report) -> dict[str, Any]:
    costs = layout.plan.costs
    marks = [marks_of(finding, layout) for finding in report.findings]
    return {
        "title": title,
        "rows": layout.rows,
        "firstBar": np.searchsorted(layout.row, np.arange(len(layout.rows) + 1)).tolist(),
        "names": layout.names,
        "details": list(details(layout.plan)),
        **{
            column: getattr(layout, column).tolist()
            for column in ("task", "row", "left", "right", "state", "critical")
        },
        "summary": layout.summary,
        "edge": layout.edge,
        "end": layout.timeline.end,
        "queues": len(layout.plan.queue_names),
        "uncosted": len(layout.plan) if costs is None else int(np.isnan(costs).sum()),
        "marks": [{"bars": m.bars, "links": [link._asdict() for link in m.links]} for m in marks],
    }


def _asset(name: str) -> str:
    return files("schedproof.pictures").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
