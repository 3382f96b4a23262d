"""Gives ranks that are alike one program, so that it is derived and lowered once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from schedproof.specs.fx.footprints import Footprint, footprints
from schedproof.specs.fx.memory import Storages
from schedproof.specs.fx.program import program_of, with_allocations
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.ranks.program import Allocate, Free, Program


class DistinctGraph:
    def __init__(self, records: Sequence[NodeRecord]) -> None:
        self.records = records
        self.program = program_of(records)
        self._sized: dict[object, Program] = {}

    @cached_property
    def footprints(self) -> list[Footprint]:
        return footprints(self.records)

    def sized(self, storages: Storages) -> Program:
        """With allocations. Equal records may still differ in those, as in a size's hint."""
        program = with_allocations(self.program, self.footprints, storages)
        allocations = [
            (step, each.buffer, each.size if isinstance(each, Allocate) else None)
            for step, each in enumerate(program.instructions)
            if isinstance(each, Allocate | Free)
        ]
        key = (*allocations, program.unsized, *program.assumptions)
        return self._sized.setdefault(key, program)


class DistinctGraphs:
    def __init__(self) -> None:
        self._seen: dict[str, list[DistinctGraph]] = defaultdict(list)

    def find(self, records: Sequence[NodeRecord]) -> DistinctGraph:
        candidates = self._seen[_spelt_arguments(records)]
        for candidate in candidates:
            if candidate.records == records:
                return candidate
        candidates.append(DistinctGraph(records))
        return candidates[-1]


def _spelt_arguments(records: Sequence[NodeRecord]) -> str:
    """Equal records may yet differ: Python holds 1, 1.0 and True equal, and 0.0 and -0.0."""
    bodies = [_spelt_arguments(body) for record in records for body in record.bodies]
    return repr([[(record.args, record.kwargs) for record in records], bodies])
