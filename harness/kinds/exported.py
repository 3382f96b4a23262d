"""The graphs of `.pt2` archives, one for each rank."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FileFormat, has_suffix
from schedproof.kinds.graph import GROUPS, MAX_MEMORY_GROWTH
from schedproof.kinds.kind import LoweredKind, ranks_of
from schedproof.specs.errors import InputError

if TYPE_CHECKING:
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.fx.exported import ExportedGraph
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report


class ExportedKind(LoweredKind["list[ExportedGraph]"]):
    name = ".pt2 archive"
    options = (GROUPS, MAX_MEMORY_GROWTH)

    def recognise(self, value: object) -> list[ExportedGraph] | None:
        if "schedproof.specs.fx.exported" not in sys.modules:
            return None
        from schedproof.specs.fx.exported import ExportedGraph

        return ranks_of(value, ExportedGraph)

    def check(
        self,
        subject: list[ExportedGraph],
        against: list[ExportedGraph] | None,
        settings: Settings,
        given: Given,
    ) -> Report:
        from schedproof.proofs.fx.check import check_graphs

        groups, growth = GROUPS.of(given), MAX_MEMORY_GROWTH.of(given)
        return check_graphs(subject, against, settings, groups=groups, max_memory_growth=growth)

    def lower(self, schedule: list[ExportedGraph], given: Given) -> Plan:
        from schedproof.proofs.fx.check import graphs_plan

        return graphs_plan(schedule, groups=GROUPS.of(given))


class ArchiveFile(FileFormat):
    suffix = ".pt2"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        if has_suffix(path, self.suffix):
            return True
        if not head.startswith(b"PK"):
            return False
        from schedproof.specs.fx.pt2 import holds_program

        return holds_program(path)

    def read(self, path: Path, max_bytes: int) -> ExportedGraph:
        from schedproof.specs.fx.pt2 import read_archive

        archive = read_archive(path, max_bytes=max_bytes)  # refuses a bad file before torch loads
        try:
            from schedproof.specs.fx.exported import exported_graph
        except ImportError as error:
            raise InputError(f"reading it needs the extra schedproof[torch] ({error})") from None
        return exported_graph(archive)
