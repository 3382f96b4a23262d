"""Turns the places that a rank touches into a plan's ranges, in two ways.

At `most`, two accesses overlap whenever they might, so a plan that is proved with those ranges is
safe. At `least`, they overlap only if they surely do, so a conflict that is found is a real one.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Lineage, Place, Widening
from schedproof.specs.ranks.region import Region
from schedproof.specs.ranks.runs import Run, representative_runs

#: A buffer of the plan, and a range of it.
Range = tuple[str, int, int]

#: What follows the first name of some lineages, in the name of the buffer that stands for them.
PARTS = "'s parts"


class Ranges:
    """Is given a rank's accesses with those of its baseline, so that equal places stay equal."""

    def __init__(self, accesses: Iterable[Access]) -> None:
        distinct = dict.fromkeys(accesses)
        self._places = list(dict.fromkeys(access.place for access in distinct))
        written = {access.place.buffer for access in distinct if access.mode != Mode.READ}
        regions: dict[str, set[Region]] = defaultdict(set)
        for place in self._places:
            # What is only read has no conflicts, so its strides do not matter.
            if place.buffer in written:
                regions[place.buffer].update((place.region, place.core or place.region))
        #: For each buffer with strided regions, their runs, or None if they were given up on.
        self._runs = {
            buffer: representative_runs(each)
            for buffer, each in regions.items()
            if any(region.repeats for region in each)
        }

    @cached_property
    def causes(self) -> list[str]:
        """Why places are widened. If none is, `most` and `least` are the same."""
        widenings = filter(None, map(self.widening, self._places))
        return list(dict.fromkeys(widening.cause for widening in widenings))

    def widening(self, place: Place) -> Widening | None:
        """The place's own, or else the one that its buffer's many strides have forced."""
        if place.widening or self._is_exact(place.buffer, place.region):
            return place.widening
        cause = f"the strided views of {place.buffer}, which differ in too many ways to compare"
        return Widening(cause, place.lineage)

    def most(self, place: Place) -> list[Range]:
        return self._ranges(place.buffer, place.region)

    def least(self, place: Place) -> list[Range]:
        ranges = []
        if place.core and self._is_exact(place.buffer, place.core):
            ranges = self._ranges(place.buffer, place.core)
        if place.lineage in self._parts:
            ranges.append((f"{place.lineage[0]}{PARTS}", *self._parts[place.lineage]))
        return ranges

    def _is_exact(self, buffer: str, region: Region) -> bool:
        return not region.repeats or self._runs.get(buffer, {}) is not None

    def _ranges(self, buffer: str, region: Region) -> list[Range]:
        if runs := self._runs.get(buffer):
            return [(buffer, start, stop) for start, stop in runs[region]]
        return [(buffer, region.start, region.stop)]

    @cached_property
    def _parts(self) -> dict[Lineage, Run]:
        """A range for each widened lineage and each of its beginnings, nested as they are."""
        widened = (place.lineage for place in self._places if self.widening(place))
        lineages = {lineage[: depth + 1] for lineage in widened for depth in range(len(lineage))}
        # In this order each lineage stands right before those that begin with it.
        ordered = sorted(lineages, key=lambda lineage: list(map(repr, lineage)))
        stops: dict[Lineage, int] = {}
        for index, lineage in enumerate(ordered):
            for depth in range(len(lineage)):
                stops[lineage[: depth + 1]] = index + 1
        return {lineage: (index, stops[lineage]) for index, lineage in enumerate(ordered)}
