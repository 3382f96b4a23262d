"""Inductor's wrappers: one, a folder of ranks, a saved folder, or those of a log."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FileFormat, FolderFormat
from schedproof.kinds.graph import GROUPS, TRANSPORT
from schedproof.kinds.kind import LoweredKind, parts_of
from schedproof.specs.errors import InputError

if TYPE_CHECKING:
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report
    from schedproof.specs.wrapper.wrapper import Wrapper, WrapperRanks


class WrapperKind(LoweredKind["WrapperRanks"]):
    name = "wrapper"
    options = (GROUPS, TRANSPORT)

    def recognise(self, value: object) -> WrapperRanks | None:
        if "schedproof.specs.wrapper.wrapper" not in sys.modules:
            return None
        from schedproof.specs.wrapper.wrapper import as_ranks

        return as_ranks(parts_of(value))

    def check(
        self, subject: WrapperRanks, against: WrapperRanks | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.wrapper.check import check_wrappers

        report = check_wrappers(
            subject, settings, groups=GROUPS.of(given), transport=TRANSPORT.of(given)
        )
        if against is None:
            return report
        # An error here would fail every folder that holds a wrapper and has a baseline.
        return replace(
            report, notes=["checked alone, since a wrapper takes no baseline", *report.notes]
        )

    def lower(self, schedule: WrapperRanks, given: Given) -> Plan:
        from schedproof.proofs.wrapper.check import wrappers_plan

        return wrappers_plan(schedule, groups=GROUPS.of(given), transport=TRANSPORT.of(given))

    def source_lines(self, schedule: WrapperRanks) -> dict[str, str]:
        modules = dict.fromkeys(each.module for own in schedule.calls.values() for each in own)
        return {place: text for module in modules for place, text in module.source_lines().items()}


class WrapperFile(FileFormat):
    #: As `TORCH_COMPILE_DEBUG` names it. Any other `.py` file is most often a script.
    suffix = "output_code.py"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        if b"AsyncCompile()" not in head:
            return False
        from schedproof.specs.wrapper.module import is_wrapper

        return is_wrapper(head.decode())

    def read(self, path: Path, max_bytes: int) -> Wrapper:
        from schedproof.specs.wrapper.wrapper import read_wrapper_file

        return read_wrapper_file(path, max_bytes)


class WrapperLog(FileFormat):
    suffix = ".log"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        if b"[__output_code]" not in head and not head.startswith(b"V"):
            return False
        from schedproof.specs.wrapper.logs import is_log

        return is_log(head.decode())

    def read(self, path: Path, max_bytes: int) -> WrapperRanks:
        from schedproof.specs.wrapper.logs import read_log

        return read_log(path, max_bytes)


class WrappersFolder(FolderFormat):
    contents = "a set of wrappers named rank<N>.py"
    takes_baseline = False
    note_for_file = "a rank's wrapper is checked with those of the other ranks in its folder"

    def marks(self, file: Path) -> bool:
        """A script of the user's may have such a name too."""
        if not (self.absorbs(file) and file.is_file()):
            return False
        from schedproof.specs.io.files import as_text, read_head
        from schedproof.specs.wrapper.module import is_wrapper

        try:
            return is_wrapper(as_text(read_head(file), errors="replace"))
        except InputError:
            return True

    def absorbs(self, file: Path) -> bool:
        if not re.match("rank.*py$", file.name, re.IGNORECASE):
            return False
        from schedproof.specs.wrapper.folder import rank_of

        return rank_of(file) is not None

    def read(self, folder: Path, max_bytes: int) -> WrapperRanks:
        from schedproof.specs.wrapper.folder import read_rank_files

        return read_rank_files(folder, max_bytes)

    def read_rank(self, file: Path, max_bytes: int) -> Wrapper | None:
        return WrapperFile().read(file, max_bytes) if self.marks(file) else None


class SavedWrappersFolder(FolderFormat):
    contents = "a run's saved wrappers"
    takes_baseline = False
    note_for_file = "a rank's manifest is checked with those of the other ranks in its folder"

    def marks(self, file: Path) -> bool:
        if "schedproof-wrappers" not in file.name:
            return False
        from schedproof.specs.wrapper.saved import is_manifest

        return is_manifest(file)

    def absorbs(self, file: Path) -> bool:
        if not file.name.startswith("wrapper-"):
            return self.marks(file)
        from schedproof.specs.wrapper.saved import is_saved_wrapper

        return is_saved_wrapper(file)

    def read(self, folder: Path, max_bytes: int) -> WrapperRanks:
        from schedproof.specs.wrapper.saved import read_saved

        return read_saved(folder, max_bytes)


class TraceLogsFolder(FolderFormat):
    contents = "a set of TORCH_TRACE logs"
    takes_baseline = False
    note_for_file = "a TORCH_TRACE log is checked with those of the other ranks in its folder"

    def marks(self, file: Path) -> bool:
        if "torch_trace" not in file.name:
            return False
        from schedproof.specs.wrapper.logs import is_trace_file

        return is_trace_file(file)

    def read(self, folder: Path, max_bytes: int) -> WrapperRanks:
        from schedproof.specs.wrapper.logs import read_trace_folder

        return read_trace_folder(folder, max_bytes)

    def read_rank(self, file: Path, max_bytes: int) -> WrapperRanks | None:
        return WrapperLog().read(file, max_bytes) if self.marks(file) else None
