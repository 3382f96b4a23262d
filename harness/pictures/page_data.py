"""What the page's scripts are told, as one JSON object.

A *task* is an index into its pane's `names`. A *bar* is one drawn run of a task: bars are numbered
row by row, and from left to right. A *table* is a list of lists, `{starts, values}`, whose row i is
`values[starts[i]:starts[i + 1]]`.

    report       the report as a JSON file holds it, and its `verdict`
    name         the name of the subject's file, where `report.source` is its whole path
    headline     for graphs, the gain in a sentence
    comparison   what moved and what became of the makespan, in a sentence; "" without a baseline
    moved        how many tasks moved; null without a baseline
    blame        for each finding, the part of the change that causes it, in sentences
    sources      the text of each line that a finding or a warning points to, if it is at hand
    legend       the names of the colours
    whyNot       by state, why a bar never runs
    panes        the baseline's if there is one, and then the subject's

Each pane has these.

    title, path             a short caption, and the whole path of its file or ""
    summary                 the cost model's figures in words, or ""
    end, edge, makespan     when the run stops, and where the bars that never run begin;
                            `makespan` is null unless everything runs
    rows, firstBar, queues  the rows' names, each one's first bar, and how many are queues
    names                   by task: the plan's ids, then the queue entries that name no task
    details, colour         by task of the plan: its fields as text, and an index into `legend`;
                            `where` is a file and a line, and `source` is the text of that line
    uncosted                how many tasks state no cost
    task, row, left, right, state        by bar
    critical                the bars of the critical path, from time 0 on
    moved                   the bars of a smallest set of tasks whose moves explain the change
    marks                   for each finding: its `bars`, those of them that are `blamed`, and its
                            `links`, each with a `source` bar, a `verb` and a `target` bar
    events                  their names; a transfer's end is an event like any other
    waits, signals          tables from a task to events
    waitCounts              how many signals each entry of `waits.values` takes
    waiters, signallers     tables from an event to tasks; signallers are in the order in which
                            they finish, so the first k release a wait for k
    needs, neededBy         tables from a task to tasks; a need is a claim, and holds nothing back
"""

from collections import Counter
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from schedproof.pictures.comparison import comparison, moved_count
from schedproof.pictures.details import details, kinds
from schedproof.pictures.layout import WHY_NOT, Chart
from schedproof.pictures.marks import marks_of
from schedproof.pictures.relations import relations_of
from schedproof.specs.plan.columns import Ragged
from schedproof.specs.report import Report, stored
from schedproof.specs.text.prose import clipped

#: The size of the palette in paint.js. Rarer kinds of task share a grey.
_COLOURS = 10


def page_data(report: Report, charts: dict[str, Chart], headline: str) -> dict[str, Any]:
    *_, subject = charts.values()
    kinds_by_pane = [kinds(chart) for chart in charts.values()]
    counts = Counter(kind for each in kinds_by_pane for kind in each)
    common = {kind for kind, _ in counts.most_common(_COLOURS)}
    colour = {kind: index for index, kind in enumerate(k for k in counts if k in common)}
    legend = [clipped(kind, 40) for kind in colour]
    if len(counts) > _COLOURS:
        legend.append("other")
    remarks = [*(f.where for f in report.findings), *(w.where for w in report.warnings)]
    places = [at for where in remarks for at in where.values() if at in subject.source_lines]
    return {
        "report": stored(subject.dialect.report(_without_blame(report)))
        | {"verdict": report.verdict},
        "name": PurePath(subject.path).name or report.source or "Schedule",
        "headline": headline,
        "comparison": comparison(charts),
        "moved": moved_count(subject),
        "blame": [[subject.dialect.text(f.blame.text)] if f.blame else [] for f in report.findings],
        "sources": {at: clipped(subject.source_lines[at], 400) for at in places},
        "legend": legend,
        "whyNot": {int(state): why for state, why in WHY_NOT.items()},
        "panes": [
            _pane(title, chart, report) | {"colour": [colour.get(k, _COLOURS) for k in each]}
            for (title, chart), each in zip(charts.items(), kinds_by_pane, strict=True)
        ],
    }


def _without_blame(report: Report) -> Report:
    """The page gives that line of a witness a place of its own."""
    findings = [
        replace(each, witness=[line for line in each.witness if line != each.blame.text])
        if each.blame
        else each
        for each in report.findings
    ]
    return replace(report, findings=findings)


def _pane(title: str, chart: Chart, report: Report) -> dict[str, Any]:
    plan, related = chart.plan, relations_of(chart)
    marks = [marks_of(finding, chart) for finding in report.findings]
    return {
        "title": title,
        "path": chart.path,
        "summary": chart.summary,
        "end": chart.timeline.end,
        "edge": chart.edge,
        "makespan": chart.timeline.makespan,
        "rows": chart.rows,
        "firstBar": np.searchsorted(chart.row, np.arange(len(chart.rows) + 1)).tolist(),
        "queues": len(plan.queue_names),
        "names": chart.dialect.all(chart.names),
        "details": details(chart, report.findings),
        "uncosted": len(plan) if plan.costs is None else int(np.isnan(plan.costs).sum()),
        **{
            column: getattr(chart, column).tolist()
            for column in ("task", "row", "left", "right", "state", "critical")
        },
        "moved": [] if chart.moved is None else chart.moved.tolist(),
        "marks": [
            {"bars": m.bars, "blamed": m.blamed, "links": [link._asdict() for link in m.links]}
            for m in marks
        ],
        "events": chart.dialect.all(plan.events),
        "waits": _table(related.waits),
        "waitCounts": related.wait_counts.tolist(),
        "signals": _table(related.signals),
        "waiters": _table(related.waiters),
        "signallers": _table(related.signallers),
        "needs": _table(related.needs),
        "neededBy": _table(related.needed_by),
    }


def _table(table: Ragged) -> dict[str, list[int]]:
    return {"starts": table.starts.tolist(), "values": table.values.tolist()}
