"""Mirage's task graphs, and their JSON files."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FileFormat
from schedproof.kinds.kind import LoweredKind
from schedproof.kinds.options import Count
from schedproof.specs.io.files import read_bytes

if TYPE_CHECKING:
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.mirage.graph import TaskGraph
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report

WORKERS = Count(
    "workers", 0, "The workers of a Mirage task graph; by default, each count that Mirage uses."
)
_MARK = rb'"(all_tasks|all_events)"\s*:\s*\[\s*\{|"v2_worker_task_queues"\s*:\s*\[\s*\['


class TaskGraphKind(LoweredKind["TaskGraph"]):
    name = "task graph"
    objects = "a Mirage task graph's dict"
    options = (WORKERS,)

    def recognise(self, value: object) -> TaskGraph | None:
        is_loaded_json = isinstance(value, dict) and "all_tasks" in value
        if not is_loaded_json and "schedproof.specs.mirage.graph" not in sys.modules:
            return None
        from schedproof.specs.mirage.file import encode_file
        from schedproof.specs.mirage.graph import TaskGraph

        if is_loaded_json:
            return TaskGraph(encode_file(value))
        return value if isinstance(value, TaskGraph) else None

    def check(
        self, subject: TaskGraph, against: TaskGraph | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.mirage.check import check_task_graph

        return check_task_graph(subject, against, settings, given.get(WORKERS.name))

    def lower(self, schedule: TaskGraph, given: Given) -> Plan:
        from schedproof.proofs.mirage.check import task_graph_plan

        return task_graph_plan(schedule, given.get(WORKERS.name))


class TaskGraphFile(FileFormat):
    suffix = ".json"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        return head.lstrip().startswith(b"{") and re.search(_MARK, head) is not None

    def read(self, path: Path, max_bytes: int) -> TaskGraph:
        from schedproof.specs.mirage.graph import TaskGraph

        return TaskGraph(read_bytes(path, max_bytes=max_bytes))
