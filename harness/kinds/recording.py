"""Recorded runs of eager programs, and the folders in which `run --save` keeps them."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FolderFormat
from schedproof.kinds.kind import LoweredKind
from schedproof.specs.errors import InputError

if TYPE_CHECKING:
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.plan import Plan
    from schedproof.specs.recording.recording import Recording
    from schedproof.specs.report import Report


class RecordingKind(LoweredKind["Recording"]):
    name = "recording"
    if_unknown = "no option changes this; only a program without it can be proved"
    objects = "a Recording"

    def recognise(self, value: object) -> Recording | None:
        if "schedproof.specs.recording.recording" not in sys.modules:
            return None
        from schedproof.specs.recording.recording import Recording

        return value if isinstance(value, Recording) else None

    def check(
        self, subject: Recording, against: Recording | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.recording.check import check_recording

        if against is not None:
            raise InputError("a recording is checked alone, and takes no baseline")
        return check_recording(subject, settings)

    def lower(self, schedule: Recording, given: Given) -> Plan:
        from schedproof.proofs.recording.check import recording_plan

        return recording_plan(schedule)

    def source_lines(self, schedule: Recording) -> dict[str, str]:
        from schedproof.specs.recording.source_lines import source_lines

        return source_lines(schedule)


class RecordingFolder(FolderFormat):
    contents = "a recording"
    takes_baseline = False
    note_for_file = "a recording is checked as a whole, with the other files in its folder"

    def marks(self, file: Path) -> bool:
        if "schedproof" not in file.name:
            return False
        from schedproof.specs.recording.folder import is_part

        return is_part(file)

    def read(self, folder: Path, max_bytes: int) -> Recording:
        from schedproof.specs.recording.folder import read_recording

        return read_recording(folder, max_bytes)
