"""Proves the code that Inductor emitted, and compares it with its stamp.

The hooks that impose our order are private, so a new torch may pass them by. This proof reads only
the text that will run.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedproof.inductor.stamp import Stamp, StampedCall, doubt, read_stamps
from schedproof.proofs.settings import Settings
from schedproof.proofs.wrapper.check import check_wrappers
from schedproof.specs.report import NotProvedError, Report, ReportWarning, Verdict, conjunction
from schedproof.specs.wrapper import WrapperStep, read_wrapper
from schedproof.specs.wrapper.wrapper import WrapperRanks

_CHANGED = "changed-order"


def prove_emitted(
    code: str, settings: Settings, *, file: str, rank: int | None, transport: str
) -> Report:
    """One report for the code and for the passes that led to it. Refuted code raises."""
    wrapper = read_wrapper(code, name=file, rank=rank)
    alone = WrapperRanks(calls={rank: [wrapper]}, lone=True)
    emitted = check_wrappers(alone, settings, groups=None, transport=transport)
    stamps = read_stamps(code)
    stages = [stage for stamp in stamps for stage in stamp.stages]
    faults = [f"before lowering, {stage.undone}" for stage in stages if stage.refuted]
    if emitted.verdict is Verdict.REFUTED or (faults and not emitted):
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


def _stamped(
    calls: Sequence[StampedCall], steps: Sequence[WrapperStep]
) -> Iterator[tuple[WrapperStep, StampedCall]]:
    known = {call.key: call for call in calls}
    for step in steps:
        by_result, by_input = (
            (step.operator, step.result, ""),
            (step.operator, "", *step.buffers[:1]),
        )
        if call := known.get(by_result) or known.get(by_input):
            yield step, call
