"""The graphs of `.pt2` archives, one for each rank."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FileFormat, FolderFormat, has_suffix
from schedproof.kinds.graph import GROUPS, MAX_MEMORY_GROWTH, SAME_NODES, TRANSPORT
from schedproof.kinds.kind import LoweredKind, ranks_of
from schedproof.specs.errors import InputError

if TYPE_CHECKING:
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.fx.exported import ExportedGraph
    from schedproof.specs.fx.rank_folder import RankFolder
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report

_SAME_WEIGHTS = "both archives run with the same weights, whose saved values are not compared"


class ExportedKind(LoweredKind["Sequence[ExportedGraph]"]):
    name = ".pt2 archive"
    options = (GROUPS, MAX_MEMORY_GROWTH, SAME_NODES, TRANSPORT)

    def recognise(self, value: object) -> Sequence[ExportedGraph] | None:
        if "schedproof.specs.fx.exported" not in sys.modules:
            return None
        from schedproof.specs.fx.exported import ExportedGraph
        from schedproof.specs.fx.rank_folder import RankFolder

        return value if isinstance(value, RankFolder) else ranks_of(value, ExportedGraph)

    def check(
        self,
        subject: Sequence[ExportedGraph],
        against: Sequence[ExportedGraph] | None,
        settings: Settings,
        given: Given,
    ) -> Report:
        from schedproof.proofs.fx.check import check_graphs
        from schedproof.proofs.fx.rank_folder import if_whole

        check = partial(
            check_graphs,
            subject,
            against,
            settings,
            groups=GROUPS.of(given),
            max_memory_growth=MAX_MEMORY_GROWTH.of(given),
            same_nodes=SAME_NODES.of(given),
            transport=TRANSPORT.of(given),
        )
        report = if_whole(subject, against, check, same_nodes=SAME_NODES.of(given))
        if against is None:
            return report
        return replace(report, assumptions=[*report.assumptions, _SAME_WEIGHTS])

    def lower(self, schedule: Sequence[ExportedGraph], given: Given) -> Plan:
        from schedproof.proofs.fx.check import graphs_plan
        from schedproof.specs.fx.rank_folder import RankFolder

        if isinstance(schedule, RankFolder) and schedule.missing:
            raise InputError(schedule.missing)
        return graphs_plan(schedule, groups=GROUPS.of(given), transport=TRANSPORT.of(given))

    def source_lines(self, schedule: Sequence[ExportedGraph]) -> dict[str, str]:
        from schedproof.specs.fx.records import quoted_lines

        return quoted_lines(node.stack_trace for graph in schedule for node in graph.records)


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


class ArchivesFolder(FolderFormat):
    contents = "files named rank<N>.pt2"

    def marks(self, file: Path) -> bool:
        if not has_suffix(file, ArchiveFile.suffix):
            return False
        from schedproof.specs.fx.rank_folder import rank_of

        return rank_of(file) is not None

    def absorbs(self, file: Path) -> bool:
        return False

    def read(self, folder: Path, max_bytes: int) -> RankFolder:
        from schedproof.specs.fx.rank_folder import read_folder

        return read_folder(folder, lambda file: ArchiveFile().read(file, max_bytes))
