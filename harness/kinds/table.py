"""The one list of kinds, and the one list of formats."""

from typing import Any

from schedproof.kinds import (
    bundle,
    exported,
    flight,
    fusion,
    graph,
    megakernel,
    mirage,
    msccl,
    pipeline,
    plan,
    recording,
    wrapper,
)
from schedproof.kinds.formats import FileFormat, FolderFormat
from schedproof.kinds.kind import Kind, LoweredKind, parts_of
from schedproof.kinds.options import Option
from schedproof.specs.errors import InputError

KINDS: list[Kind[Any]] = [
    plan.PlanKind(),
    graph.GraphKind(),
    exported.ExportedKind(),
    megakernel.ConfigKind(),
    pipeline.PipelineKind(),
    msccl.AlgorithmKind(),
    mirage.TaskGraphKind(),
    bundle.BundleKind(),
    fusion.FusionKind(),
    recording.RecordingKind(),
    flight.FlightKind(),
    wrapper.WrapperKind(),
]

#: A file goes to the first format that claims it.
FORMATS: list[FileFormat | FolderFormat] = [
    exported.ArchiveFile(),
    plan.PlanFormat(),
    mirage.TaskGraphFile(),
    msccl.AlgorithmFile(),
    pipeline.PipelineFile(),
    wrapper.WrapperLog(),
    wrapper.WrapperFile(),
    bundle.BundleFolder(),
    megakernel.ImagesFolder(),
    recording.RecordingFolder(),
    flight.DumpsFolder(),
    exported.ArchivesFolder(),
    wrapper.WrappersFolder(),
    wrapper.SavedWrappersFolder(),
    wrapper.TraceLogsFolder(),
]

#: Reads what has neither content to go by nor a known suffix, such as a pipe.
DEFAULT_FORMAT: FileFormat = plan.PlanFormat()


def kind_options(*, drawn: bool = False) -> list[Option[Any]]:
    """Each option once. With `drawn`, only those of the kinds that have a timeline."""
    kinds = [kind for kind in KINDS if isinstance(kind, LoweredKind) or not drawn]
    return list(dict.fromkeys(option for kind in kinds for option in kind.options))


def kind_of(value: object, role: str) -> tuple[Kind[Any], Any]:
    """The kind of a schedule, and the schedule as that kind takes it."""
    for kind in KINDS:
        if (schedule := kind.recognise(value)) is not None:
            return kind, schedule
    got = " and ".join(dict.fromkeys(type(part).__name__ for part in parts_of(value)))
    if isinstance(value, list | tuple):
        got = f"a list of {got or 'nothing'}"
    *others, last = [kind.objects for kind in KINDS if kind.objects]
    raise InputError(f"{role} must be a path, {', '.join(others)}, or {last}; got {got}")
