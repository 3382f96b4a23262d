"""Collective algorithms, and MSCCL's XML files of them."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FileFormat
from schedproof.kinds.kind import LoweredKind
from schedproof.specs.text.places import Excerpt, lines_in

if TYPE_CHECKING:
    from collections.abc import Set

    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.msccl.algorithm import Algorithm
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report

_ELEMENT = re.compile(r"<\w")


class AlgorithmKind(LoweredKind["Algorithm"]):
    name = "collective algorithm"
    is_text = True

    def recognise(self, value: object) -> Algorithm | None:
        if "schedproof.specs.msccl.algorithm" not in sys.modules:
            return None
        from schedproof.specs.msccl.algorithm import Algorithm

        return value if isinstance(value, Algorithm) else None

    def check(
        self, subject: Algorithm, against: Algorithm | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.msccl.check import check_algorithm

        return check_algorithm(subject, against, settings)

    def lower(self, schedule: Algorithm, given: Given) -> Plan:
        from schedproof.proofs.msccl.check import algorithm_plan

        return algorithm_plan(schedule)

    def excerpts_at(
        self, text: str, places: Set[tuple[int, int]]
    ) -> dict[tuple[int, int], Excerpt]:
        """A line with several elements is not shown, since it does not say which one is meant."""
        lines = dict(enumerate(lines_in(text), 1))
        return {
            (line, column): Excerpt.of(line, lines[line])
            for line, column in places
            if len(_ELEMENT.findall(lines.get(line, ""))) == 1
        }


class AlgorithmFile(FileFormat):
    suffix = ".xml"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        from schedproof.specs.msccl.xml_file import looks_like_algorithm

        return looks_like_algorithm(path, head, max_bytes)

    def read(self, path: Path, max_bytes: int) -> Algorithm:
        from schedproof.specs.msccl.xml_file import read_algorithm

        return read_algorithm(path, max_bytes)
