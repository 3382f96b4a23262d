"""`verify`, and the two functions that go with it."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from schedproof import discovery
from schedproof.kinds import KINDS, kind_of
from schedproof.proofs.settings import Engine, Settings
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES, naming
from schedproof.specs.megakernel.image_folder import ImageFolder
from schedproof.specs.plan import Plan
from schedproof.specs.report import NotProvedError, Report, Verdict, conjunction

_Schedule = TypeVar("_Schedule")


def verify(
    subject: object,
    against: object = None,
    engine: Engine = "auto",
    *,
    timeout: float | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Any,
) -> Report:
    """Proves a schedule safe, or finds a run that goes wrong.

    `subject` and `against` are a `Plan`, a path, a `GraphModule` or a runtime config, or a list of
    one of the last two with an entry for each rank. `options` belong to one kind of schedule, such
    as `groups` for graphs and `reuse_buffers` for runtime configs. A folder gives one report for
    all its schedules, and its rank images are one of them.
    """
    settings = Settings(engine=engine, timeout=timeout)
    if not isinstance(max_bytes, int) or max_bytes < 1:
        raise InputError(f"max_bytes must be a positive whole number, not {max_bytes!r}")
    known = sorted({option for kind in KINDS for option in kind.options})
    for name in options.keys() - known:
        raise TypeError(f"verify() has no option {name!r}; those of a kind are {', '.join(known)}")
    path, baseline = _path(subject), _path(against)
    if path and (baseline or against is None):
        found = discovery.find(path, baseline, max_bytes=max_bytes)
        reports = [verify_source(each, settings, max_bytes, options) for each in found.sources]
        several = path.is_dir() and [source.path for source in found.sources] != [path]
        report = conjunction(reports, source=str(path)) if several else reports[0]
        return replace(report, notes=[*report.notes, *found.notes])
    subject, against = _loaded(subject, max_bytes), _loaded(against, max_bytes)
    return _verify_objects(subject, against, settings, options, str(path or ""))


def assert_verified(
    subject: object, against: object = None, engine: Engine = "auto", **options: Any
) -> Report:
    """Raises an `AssertionError` with the text report, unless `verify` answers proved."""
    __tracebackhide__ = True
    report = verify(subject, against, engine, **options)
    if report.verdict is not Verdict.PROVED:
        raise NotProvedError(report)
    return report


def snapshot(schedule: _Schedule) -> _Schedule:
    """A copy to verify against, taken before a pass edits the schedule in place."""
    kind, parts = kind_of(schedule, "the argument of snapshot")
    copies = [kind.copy(part) if kind.copy else part for part in parts]
    return cast(_Schedule, copies if isinstance(schedule, list | tuple) else copies[0])


def lowered(
    subject: object, against: object = None, *, max_bytes: int = MAX_BYTES, **options: Any
) -> tuple[Plan, Plan | None]:
    """The plans of a schedule and its baseline, for a picture."""

    def plan(value: object, role: str) -> Plan:
        kind, parts = kind_of(_loaded(value, max_bytes), role)
        if kind.lower is None:
            raise InputError(f"a {kind.name} has no timeline to draw")
        given = {name: value for name, value in options.items() if name in kind.options}
        return kind.lower(parts if kind.ranked else parts[0], **given)

    return plan(subject, "the subject"), None if against is None else plan(against, "the baseline")


def verify_source(
    source: discovery.Source, settings: Settings, max_bytes: int, options: Mapping[str, Any]
) -> Report:
    settings.progress(f"reading {source.path}")
    subject = discovery.load(source.path, max_bytes=max_bytes)
    against = discovery.load(source.against, max_bytes=max_bytes) if source.against else None
    report = _verify_objects(subject, against, settings, options, str(source.path))
    return replace(report, notes=[source.note, *report.notes]) if source.note else report


def _verify_objects(
    subject: object, against: object, settings: Settings, options: Mapping[str, Any], source: str
) -> Report:
    kind, parts = kind_of(subject, "the subject")
    baseline: Any = None
    if against is not None:
        other, baseline = kind_of(against, "the baseline")
        if other.name != kind.name:
            raise InputError(f"a {kind.name} cannot be checked against a {other.name}")
        held = isinstance(parts, list) and isinstance(baseline, list)
        if held and list(map(id, parts)) == list(map(id, baseline)):
            raise InputError(
                "the subject and the baseline are the same object, so nothing would be compared; "
                "passes edit in place, so take `before = snapshot(x)` first"
            )
        baseline = baseline if kind.ranked else baseline[0]
    unused = sorted(options.keys() - kind.options)
    notes = [f"the option {name} does not apply to a {kind.name}" for name in unused]
    if notes and not source:  # the files of one folder may be of several kinds
        raise InputError(notes[0])
    given = {name: value for name, value in options.items() if name in kind.options}
    # Images are read as they are checked, so their errors come from here.
    with naming(source) if isinstance(parts, ImageFolder) else nullcontext():
        report = kind.check(parts if kind.ranked else parts[0], baseline, settings, **given)
    return replace(report, source=source or report.source, notes=[*notes, *report.notes])


def _loaded(value: object, max_bytes: int) -> object:
    if isinstance(value, list | tuple):
        return [
            discovery.load_rank(path, max_bytes=max_bytes) if (path := _path(rank)) else rank
            for rank in value
        ]
    path = _path(value)
    return discovery.load(path, max_bytes=max_bytes) if path else value


def _path(value: object) -> Path | None:
    if not isinstance(value, str | os.PathLike):
        return None
    if not value:
        raise InputError("the path is empty")
    if "\0" in str(Path(value)):
        raise InputError(f"{value!r} is no path: it has a NUL character")
    return Path(value)
