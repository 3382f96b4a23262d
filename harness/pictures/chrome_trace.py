"""The Chrome trace format, for Perfetto: a process for each plan, and a thread for each queue."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from schedproof.pictures.comparison import comparison, moved_count
from schedproof.pictures.details import details
from schedproof.pictures.layout import WHY_NOT, Chart, State
from schedproof.pictures.marks import marks_of
from schedproof.specs.report import Report

_Event = dict[str, Any]


def chrome_trace(report: Report, layouts: dict[str, Chart], headline: str = "") -> bytes:
    """`layouts` holds the processes by title. The last is the one that the report is about."""
    scale = _microseconds_per_unit(max(layout.right.max() for layout in layouts.values()))
    events: list[_Event] = []
    for pid, (title, layout) in enumerate(layouts.items(), 1):
        # Viewers count whole nanoseconds, and drop a slice that rounding makes overlap another.
        left, right = (np.round(t * scale, 3).tolist() for t in (layout.left, layout.right))
        # Perfetto tells threads apart by their number alone.
        tids = (np.arange(len(layout.rows)) + len(events) + 3).tolist()
        places = [
            {"pid": pid, "tid": tids[row], "ts": ts}
            for row, ts in zip(layout.row.tolist(), left, strict=True)
        ]
        name = f"{title} (simulated; a unit of cost is {scale:g} us)"
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        for tid, row in zip(tids, layout.rows, strict=True):
            thread = {"ph": "M", "pid": pid, "tid": tid}
            events.append(thread | {"name": "thread_name", "args": {"name": row}})
            events.append(thread | {"name": "thread_sort_index", "args": {"sort_index": tid}})
        events += _slices(report, layout, places, right)
        if pid == len(layouts):
            events += _findings(report, layout, places)
    *_, subject = layouts.values()
    other: _Event = {"verdict": report.verdict, "report": str(subject.dialect.report(report))}
    other["makespans"] = {title: each.timeline.makespan for title, each in layouts.items()}
    if subject.moved is not None:
        other |= {"moved": moved_count(subject), "comparison": comparison(layouts)}
    if headline:
        other["gain"] = headline
    return json.dumps({"traceEvents": events, "otherData": other}, separators=(",", ":")).encode()


def _microseconds_per_unit(span: float) -> float:
    """1, unless the run would be too short or too long for a clock of nanoseconds."""
    if 1 <= span <= 1e12 or span < 1e-290:
        return 1.0
    return float(1000.0 ** (1 - np.floor(np.log10(span) / 3)))


def _slices(
    report: Report, layout: Chart, places: list[_Event], right: list[float]
) -> Iterator[_Event]:
    fields = [*details(layout, report.findings), *[{}] * len(layout.plan.strays)]
    names = layout.dialect.all(layout.names)
    critical = set(layout.critical.tolist())
    moved = set(() if layout.moved is None else layout.moved.tolist())
    columns = (places, right, layout.task.tolist(), layout.state.tolist())
    for bar, (place, end, task, state) in enumerate(zip(*columns, strict=True)):
        event: _Event = place | {"ph": "X", "dur": round(end - place["ts"], 3), "cat": "task"}
        event |= {"name": names[task], "args": fields[task]}
        if state != State.RUNS:
            event |= {"cat": "never-runs", "name": f"{names[task]} (never runs)"}
            event["args"] = fields[task] | {"state": WHY_NOT[State(state)]}
        for flag, bars in (("critical", critical), ("moved", moved)):
            if bar in bars:
                event["args"] = {**event["args"], flag: True}
        yield event


def _findings(report: Report, layout: Chart, places: list[_Event]) -> Iterator[_Event]:
    flows, spelt = count(1), layout.dialect.text
    for finding in report.findings:
        marks = marks_of(finding, layout)
        said = {"message": spelt(finding.message), "hint": spelt(finding.hint)}
        said |= {"blame": spelt(finding.blame.text)} if finding.blame else {}
        said |= {"accepted": finding.accepted} if finding.accepted else {}
        instant = {"ph": "i", "cat": "finding", "name": finding.code, "args": said}
        for bar in marks.bars:
            yield instant | places[bar] | {"s": "t"}
        if not marks.bars:
            yield instant | places[0] | {"s": "p", "ts": 0}
        for link in marks.links:
            # A flow must run forwards in time.
            first, second = sorted((places[link.source], places[link.target]), key=_time)
            flow = {"cat": "finding", "name": finding.code, "id": next(flows)}
            yield flow | first | {"ph": "s"}
            yield flow | second | {"ph": "f", "bp": "e"}


def _time(event: _Event) -> float:
    return float(event["ts"])
