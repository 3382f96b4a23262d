"""The dumps of PyTorch's flight recorder, one for each rank of a real run."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FolderFormat
from schedproof.kinds.kind import Kind
from schedproof.specs.errors import InputError
from schedproof.specs.flight.names import is_dump, starts_as_dump

if TYPE_CHECKING:
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.flight.folder import Flight
    from schedproof.specs.report import Report


class FlightKind(Kind["Flight"]):
    name = "folder of dumps"
    if_unknown = (
        "dumps can show a fault, but never prove; to check the script, run "
        "`schedproof run --nproc N SCRIPT`"
    )

    def recognise(self, value: object) -> Flight | None:
        if "schedproof.specs.flight.folder" not in sys.modules:
            return None
        from schedproof.specs.flight.folder import Flight

        return value if isinstance(value, Flight) else None

    def check(
        self, subject: Flight, against: Flight | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.flight.check import check_flight

        if against is not None:
            raise InputError("dumps are checked alone, and take no baseline")
        return check_flight(subject)

    def source_lines(self, schedule: Flight) -> dict[str, str]:
        """A file that was edited after the earliest call is not what the job ran."""
        from schedproof.specs.io.code_lines import code_lines

        entries = [entry for dump in schedule.dumps.values() for entry in dump.entries]
        frames = {(at.filename, at.name, at.line) for entry in entries for at in entry.frames}
        return code_lines(frames, min((each.time_created_ns for each in entries), default=0) / 1e9)


class DumpsFolder(FolderFormat):
    contents = "a run's flight-recorder dumps"
    takes_baseline = False
    has_timeline = False
    note_for_file = "a dump is checked together with the others in its folder"

    def marks(self, file: Path) -> bool:
        return is_dump(file)

    def read(self, folder: Path, max_bytes: int) -> Flight:
        from schedproof.specs.flight.folder import read_flight

        return read_flight(folder, max_bytes)

    def misnamed(self, file: Path) -> str | None:
        if not starts_as_dump(file):
            return None
        return "a flight-recorder dump's name must end in its rank, as in rank_0 or rank_0.json"
