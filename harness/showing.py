"""`show`: checks a schedule, and draws it with the report."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from schedproof.acceptance import Acceptance, with_accepted
from schedproof.api import Request, answer, drawable
from schedproof.discovery import refuse_overwriting
from schedproof.kinds.exported import ExportedKind
from schedproof.kinds.graph import GraphKind
from schedproof.kinds.kind import parts_of
from schedproof.kinds.pipeline import refuse_overwriting_costs
from schedproof.pictures.chrome_trace import chrome_trace
from schedproof.pictures.comparison import with_moves
from schedproof.pictures.dialect import dialect_of
from schedproof.pictures.layout import Chart, Picture, lay_out
from schedproof.pictures.page import page
from schedproof.proofs.settings import Engine, Settings
from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, naming
from schedproof.specs.io.files import MAX_BYTES
from schedproof.specs.io.staging import replacing
from schedproof.specs.report import Report

MOST_TASKS = 500_000
_PAINTERS = {".html": page, ".htm": page, ".json": chrome_trace}


class Drawn(NamedTuple):
    report: Report
    #: By title. The last is the subject's.
    charts: dict[str, Chart]


def show(
    subject: object,
    against: object = None,
    *,
    output: str | os.PathLike[str],
    cost: Callable[[Any], float] | None = None,
    engine: Engine = "auto",
    timeout: float | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Any,
) -> Report:
    """Verifies a schedule as `verify` does, and draws its timeline with the findings on it.

    `output` is a page (.html) or a trace (.json). `cost` gives the time of a live graph's node, as
    in `PassConfig`.
    """
    if cost is not None and not callable(cost):
        raise InputError(f"cost must be a function of a node, not {type(cost).__name__}")
    request = Request(Settings(engine=engine, timeout=timeout), max_bytes, options)
    return draw(subject, against, Path(output), request, cost=cost).report


def draw(
    subject: object,
    against: object,
    output: Path,
    request: Request,
    *,
    cost: Callable[[Any], float] | None = None,
    accept: Sequence[Acceptance] = (),
    step: Callable[[str], object] = lambda doing: None,
) -> Drawn:
    paint = _PAINTERS.get(output.suffix.lower())
    if paint is None:
        raise InputError(f"{output}: end the name in .html for a page, or in .json for a trace")
    _check_files([*parts_of(subject), *parts_of(against)], output)
    refuse_overwriting_costs(output, request.given)
    sources = _titled(subject, against)

    charts, graphs, source_lines = {}, {}, {}
    for title, source in sources.items():
        step(f"reading {_name(source)}")
        kind, schedule = drawable(source, request)
        if isinstance(kind, GraphKind | ExportedKind):
            graphs[title] = schedule
        elif cost is not None:
            raise InputError(f"cost is for graphs, and does not apply to a {kind.name}")
        plan = kind.lower(schedule, request.given)
        with naming(_name(source)) if _name(source) else nullcontext():
            if (size := max(len(plan), len(plan.slots.values))) > MOST_TASKS:
                raise InputError(f"it has {size:,} tasks; a picture holds {MOST_TASKS:,}")
            charts[title] = lay_out(plan)
        source_lines[title] = kind.source_lines(schedule)
    # The subject was read last. Both panes follow its dialect, since names tie them together.
    dialect = dialect_of(schedule)
    step(f"checking {_name(subject)}")
    report = with_accepted(answer(subject, against, request, drawn=True), accept)
    step(f"writing {output}")
    picture = None
    # A finding is about the checker's own tasks, so those are drawn when there is one.
    if graphs and not report.findings:
        from schedproof.pictures.steps import step_picture  # It needs torch.

        picture = step_picture(graphs, cost)
    charts, headline = picture or Picture(with_moves(charts))
    charts = {
        title: replace(
            chart, path=_name(sources[title]), source_lines=source_lines[title], dialect=dialect
        )
        for title, chart in charts.items()
    }
    content = paint(report, charts, headline)
    with replacing(output) as stream:
        stream.write(content)
    return Drawn(report, charts)


def _check_files(sources: Sequence[object], output: Path) -> None:
    inputs = [Path(name) for name in map(_name, sources) if name]
    for file in inputs:
        with examining(file):
            if file.is_fifo():
                raise InputError(f"{file}: show reads its input twice, so it cannot read a pipe")
    refuse_overwriting(output, inputs)


def _name(source: object) -> str:
    """Empty for what is no file."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


def _titled(subject: object, against: object) -> dict[str, object]:
    """A file goes by its name, with as many of its folders as tell it from the other."""
    if against is None:
        return {"Timeline": subject}
    old, new = (PurePath(_name(source)).parts for source in (against, subject))
    depths = range(1, max(len(old), len(new)) + 1)
    depth = next((depth for depth in depths if old[-depth:] != new[-depth:]), 1)
    return {
        f"{side}: {PurePath(*parts[-depth:])}" if parts else side: source
        for side, parts, source in (("Before", old, against), ("After", new, subject))
    }
