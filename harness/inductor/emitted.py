"""Proves the code that Inductor emitted, and compares it with its stamp.

The hooks that impose our order are private, so a new torch may pass them by. This proof reads only
the text that will run.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from schedproof.inductor.stamp import Stamp, StampedCall, doubt, read_stamps
from schedproof.kinds.wrapper import WrapperKind
from schedproof.proofs.settings import Settings
from schedproof.proofs.wrapper.check import check_wrappers
from schedproof.quoting import with_quotes
from schedproof.specs.advice import COMPILE, advised
from schedproof.specs.report import NotProvedError, Report, ReportWarning, Verdict, conjunction
from schedproof.specs.wrapper import WrapperStep, read_wrapper
from schedproof.specs.wrapper.wrapper import WrapperRanks

_CHANGED = "changed-order"


def prove_emitted(
    code: str, settings: Settings, *, file: str, rank: int | None, transport: str
) -> Report:
    """One report for the code and for the passes that led to it. Refuted code raises."""
    wrapper = read_wrapper(code, name=file)
    alone = WrapperRanks(calls={rank: [wrapper]}, lone=True)
    emitted = check_wrappers(alone, settings, groups=None, transport=transport)
    emitted = advised(emitted, COMPILE)
    stamps = read_stamps(code)
    stages = [stage for stamp in stamps for stage in stamp.stages]
    faults = [f"before lowering, {stage.undone}" for stage in stages if stage.refuted]
    if emitted.verdict is Verdict.REFUTED or (faults and not emitted):
        emitted = with_quotes(emitted, WrapperKind(), alone, "")
        failed = replace(emitted, source=file, notes=[*faults, *emitted.notes])
        raise NotProvedError(failed, "Inductor's code is not proved")
    parts = [replace(emitted, source="the emitted code"), *(stage.report() for stage in stages)]
    report = conjunction(parts, source=file)
    # Code that was not read to its end is unknown, and says why.
    changes = [] if wrapper.cut else list(_changes(stamps, wrapper.steps))
    cautions = [f"a graph runs without overlap, since {s.undone}" for s in stages if s.undone]
    cautions += [change.message for change in changes]
    cautions += [] if report else [f"{file} runs without a proof, since {doubt(report)}"]
    for caution in cautions:
        warnings.warn(caution, stacklevel=1)
    return replace(report, warnings=[*report.warnings, *changes])


def _changes(stamps: Sequence[Stamp], steps: Sequence[WrapperStep]) -> Iterator[ReportWarning]:
    """The first departure from each stamp. The code is proved as it stands, so it may run."""
    if not stamps:
        message = "the emitted code has no stamp, so Inductor has not applied the proved order"
        yield ReportWarning(code=_CHANGED, message=message)
    elif not any(stage.undone for stamp in stamps for stage in stamp.stages):
        listed = {step for stamp in stamps for step, _ in _stamped(stamp.calls, steps)}
        strays = (each for each in steps if each.kind in ("launch", "wait") and each not in listed)
        if stray := next(strays, None):
            message = f"the emitted code runs {stray.label}, which the proved order lacks"
            where = {stray.label: stray.source_line()}
            yield ReportWarning(code=_CHANGED, message=message, where=where)
    for stamp in stamps:
        found = _stamped(stamp.calls, steps)
        for call in stamp.calls:
            step, made = next(found, (None, None))
            if step is None or made is None:
                message = f"the emitted code lacks {call.node}, which the proved order has"
                yield ReportWarning(code=_CHANGED, message=message)
                break
            if made.key != call.key:
                message = (
                    f"the emitted code runs {made.node} where the proved order has {call.node}"
                )
                where = {made.node: step.source_line()}
                yield ReportWarning(code=_CHANGED, message=message, where=where)
                break
        else:
            for step, made in islice(found, 1):
                message = f"the emitted code runs {made.node} more often than the proved order"
                where = {made.node: step.source_line()}
                yield ReportWarning(code=_CHANGED, message=message, where=where)


def _stamped(
    calls: Sequence[StampedCall], steps: Sequence[WrapperStep]
) -> Iterator[tuple[WrapperStep, StampedCall]]:
    known = {call.key: call for call in calls}
    templates = [call for call in calls if call.fused]
    for step in steps:
        if step.kind in ("kernel", "extern"):
            given = {step.result, *step.buffers}
            # Those that follow it may share an epilogue's buffer, such as that of a residual sum.
            met = [call for call in templates if not given.isdisjoint(call.fused)]
            if own := [call for call in met if call.result in given] or met[:1]:
                templates = [call for call in templates if call not in own]
                yield from ((step, call) for call in own)
        by_result, by_input = (
            (step.operator, step.result, ""),
            (step.operator, "", *step.buffers[:1]),
        )
        if call := known.get(by_result) or known.get(by_input):
            yield step, call
