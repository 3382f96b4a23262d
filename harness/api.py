"""`verify`, and the two functions that go with it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from schedproof import discovery
from schedproof.acceptance import acceptances, unused_notes, used, with_accepted
from schedproof.kinds.kind import Kind, LoweredKind, parts_of
from schedproof.kinds.options import Given
from schedproof.kinds.table import kind_of, kind_options
from schedproof.proofs.passing import passes
from schedproof.proofs.settings import Engine, Settings
from schedproof.quoting import with_quotes
from schedproof.specs.advice import VERIFY, Controls, advised
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES
from schedproof.specs.report import NotProvedError, Report, conjunction

_Schedule = TypeVar("_Schedule")


@dataclass(frozen=True)
class Request:
    """All that a check is told, apart from its schedules."""

    settings: Settings
    max_bytes: int
    #: The options of the kinds.
    given: Given
    #: What its user can change, for the advice on an unknown claim.
    controls: Controls = VERIFY

    def __post_init__(self) -> None:
        if not isinstance(self.max_bytes, int) or self.max_bytes < 1:
            raise InputError(f"max_bytes must be a positive whole number, not {self.max_bytes!r}")
        known = sorted(option.name for option in kind_options())
        if unknown := [name for name in self.given if name not in known]:
            raise TypeError(
                f"verify() has no option {unknown[0]!r}; those of a kind are {', '.join(known)}"
            )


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

    `subject` is a path, or an object such as a `Plan`, a `GraphModule`, a pipeline schedule, a
    recording, a megakernel's runtime config or a fusion. Graphs and runtime configs may come as a
    list with an entry for each rank. A folder gives one report for all its schedules.

    `against` is the baseline: the same schedule before a pass changed it. `timeout` gives each
    engine that many seconds, and `max_bytes` limits the size of a file.

    `options` belong to one kind of schedule. Most are flags of `schedproof verify`, spelt with
    underscores, such as `transport` and `p2p`. Two differ: `same_nodes=False` is `--rewritten`, and
    `groups` maps each rank's process groups to their members.

    Raises `InputError` for bad input.
    """
    request = Request(Settings(engine=engine, timeout=timeout), max_bytes, options)
    return answer(subject, against, request)


def verdicts_of(
    subject: object,
    against: object = None,
    engine: Engine = "auto",
    *,
    timeout: float | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Any,
) -> Report:
    """`verify` for a report that nobody will read, and so without edits or blame."""
    settings = Settings(engine=engine, timeout=timeout, verdicts_only=True)
    return answer(subject, against, Request(settings, max_bytes, options))


def assert_verified(
    subject: object,
    against: object = None,
    engine: Engine = "auto",
    *,
    strict: bool = False,
    accept: Sequence[Mapping[str, str]] = (),
    **options: Any,
) -> Report:
    """Raises an `AssertionError` with the text report, unless `verify` answers proved.

    With `strict`, it raises for a warning too. `accept` lists known findings, each as a `code`,
    `file` and `reason`, like the key of that name under `[tool.schedproof]`.
    """
    __tracebackhide__ = True
    entries = acceptances(accept)
    report = with_accepted(verify(subject, against, engine, **options), entries)
    report = replace(report, notes=[*report.notes, *unused_notes(entries, used(entries, report))])
    if not passes(report, strict=strict):
        only_warned = passes(report, strict=False)
        raise NotProvedError(report, "strict=True allows no warning" if only_warned else "")
    return report


def snapshot(schedule: _Schedule) -> _Schedule:
    """A copy to verify against, taken before a pass edits the schedule in place."""
    kind, recognised = kind_of(schedule, "the argument of snapshot")
    copies = parts_of(kind.copy(recognised))
    return cast(_Schedule, copies if isinstance(schedule, list | tuple) else copies[0])


def answer(subject: object, against: object, request: Request, *, drawn: bool = False) -> Report:
    """`verify`, once its keywords are gathered. What is `drawn` of a folder is its own schedule."""
    path, baseline = _path(subject), _path(against)
    if path and (baseline or against is None):
        found = discovery.find(path, baseline, max_bytes=request.max_bytes)
        own = [source for source in found.sources if drawn and source.path == path]
        sources = own or found.sources
        reports = [verify_source(source, request) for source in sources]
        several = path.is_dir() and [source.path for source in sources] != [path]
        report = conjunction(reports, source=str(path)) if several else reports[0]
        return replace(report, notes=[*report.notes, *found.notes])
    subject, against = _loaded(subject, request.max_bytes), _loaded(against, request.max_bytes)
    return _verify_objects(subject, against, request, str(path or ""))


def verify_source(source: discovery.Source, request: Request) -> Report:
    request.settings.progress(f"reading {source.path}")
    source.refuse_unbidden_streams()
    subject = discovery.load(source.path, max_bytes=request.max_bytes)
    against = _loaded(source.against, request.max_bytes)
    report = _verify_objects(subject, against, request, str(source.path))
    return replace(report, notes=[source.note, *report.notes]) if source.note else report


def drawable(schedule: object, request: Request) -> tuple[LoweredKind[Any], Any]:
    """The schedule that a picture shows, and its kind."""
    kind, recognised = kind_of(_loaded(schedule, request.max_bytes, to_draw=True), "the subject")
    if not isinstance(kind, LoweredKind):
        raise InputError(f"a {kind.name} has no timeline to draw")
    return kind, recognised


def _verify_objects(subject: object, against: object, request: Request, source: str) -> Report:
    kind, schedule = kind_of(subject, "the subject")
    baseline = None
    if against is not None:
        other, baseline = kind_of(against, "the baseline")
        if other is not kind:
            raise InputError(f"a {kind.name} cannot be checked against a {other.name}")
        if list(map(id, parts_of(subject))) == list(map(id, parts_of(against))):
            raise InputError(
                "the subject and the baseline are the same object, so nothing would be compared; "
                "passes edit in place, so take `before = snapshot(x)` first"
            )
    idle = _idle_options(kind, request.given, has_baseline=against is not None)
    # One set of options serves a folder, whose files may be of several kinds, or new.
    if idle and not source:
        raise InputError(next(iter(idle.values())))
    given = {name: value for name, value in request.given.items() if name not in idle}
    report = kind.check(schedule, baseline, request.settings, given)
    report = advised(report, request.controls, kind.if_unknown)
    if not request.settings.verdicts_only:
        report = with_quotes(report, kind, schedule, source)
    return replace(report, source=source or report.source, notes=[*idle.values(), *report.notes])


def _idle_options(kind: Kind[Any], given: Given, *, has_baseline: bool) -> dict[str, str]:
    """The given options that cannot take effect, each with a sentence that says so."""
    own = {option.name: option for option in kind.options}
    idle = {}
    for name in sorted(given):
        if name not in own:
            idle[name] = f"the option {name} does not apply to a {kind.name}"
        elif own[name].needs_baseline and not has_baseline and own[name].asks(given):
            idle[name] = f"the option {name} needs a baseline to compare against, and there is none"
    return idle


def _loaded(value: object, max_bytes: int, *, to_draw: bool = False) -> object:
    if isinstance(value, list | tuple):
        return [
            discovery.load_rank(path, max_bytes=max_bytes) if (path := _path(rank)) else rank
            for rank in value
        ]
    path = _path(value)
    return discovery.load(path, max_bytes=max_bytes, to_draw=to_draw) if path else value


def _path(value: object) -> Path | None:
    if not isinstance(value, str | os.PathLike):
        return None
    if not value:
        raise InputError("the path is empty")
    if "\0" in str(Path(value)):
        raise InputError(f"{value!r} is no path: it has a NUL character")
    return Path(value)
