"""Stands a few of its runs for each strided region of a buffer, and keeps every overlap.

A plan's accesses are plain ranges, and a column of a matrix is a range for each row. Yet a verdict
depends only on which regions overlap, and the rows repeat.

Inside a window around it, a region repeats with the stride of its outermost axis. Cut the buffer at
the ends of all windows, and of all regions that are one run. Between two cuts, the regions that are
present repeat together with the least common multiple of their strides. So any set of them that
shares a byte there shares one within the first such period, and the rest can be dropped. The rows
that meet that period have one axis fewer, and are thinned in the same way.

Each run that is kept is really part of its region, so no overlap is invented. Two regions that
differ keep different runs, so a comparison with a baseline still tells them apart.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from schedproof.specs.ranks.region import Region

Run = tuple[int, int]

#: Steps allowed for one buffer, and more for each of its regions.
FUEL, FUEL_PER_REGION = 20_000, 50


class _Piece(NamedTuple):
    """A row of a region, or a row of a row, or all of it."""

    owner: Region
    region: Region


class _OutOfFuel(Exception):
    pass


def representative_runs(regions: Collection[Region]) -> dict[Region, list[Run]] | None:
    """None if the strides have so little in common that too many runs would be kept."""
    thinning = _Thinning(FUEL + FUEL_PER_REGION * len(regions))
    pieces = [_Piece(region, region) for region in regions]
    try:
        thinning.thin(pieces, 0, max(region.stop for region in regions))
    except _OutOfFuel:
        return None
    return {region: sorted(runs) for region, runs in thinning.runs.items()}


class _Thinning:
    def __init__(self, fuel: int) -> None:
        self.runs: dict[Region, set[Run]] = defaultdict(set)
        self._fuel = fuel

    def thin(self, pieces: list[_Piece], low: int, high: int) -> None:
        """Keeps runs that show every overlap of the pieces between `low` and `high`."""
        strided = [piece for piece in pieces if piece.region.repeats]
        origin = min((piece.region.start for piece in strided), default=0)
        windows = [_window(piece.region, origin) for piece in strided]
        ends = {end for window in windows for end in window}
        for owner, region in pieces:
            if not region.repeats:
                self.runs[owner].add((region.start, region.stop))
                ends.update((region.start, region.stop))
        cuts = [low, *sorted(end for end in ends if low < end < high), high]
        present: dict[int, list[_Piece]] = defaultdict(list)
        for piece, (start, stop) in zip(strided, windows, strict=True):
            segments = range(bisect_left(cuts, start), bisect_left(cuts, min(stop, high)))
            self._spend(len(segments))
            for segment in segments:
                present[segment].append(piece)
        for segment, there in present.items():
            self._thin_one_period(there, cuts[segment], cuts[segment + 1])

    def _thin_one_period(self, pieces: list[_Piece], low: int, high: int) -> None:
        strides = {piece.region.repeats[0][1] for piece in pieces}
        high, widest = min(high, low + math.lcm(*strides)), max(strides)
        inner = []
        for owner, region in pieces:
            count, stride = region.repeats[0]
            if stride < widest:
                inner.append(_Piece(owner, region))
                continue
            first = max((low - region.row(0).stop) // stride + 1, 0)
            rows = range(first, min(-((region.start - high) // stride), count))
            self._spend(len(rows))
            inner += [_Piece(owner, region.row(index)) for index in rows]
        self.thin(inner, low, high)

    def _spend(self, steps: int) -> None:
        self._fuel -= steps
        if self._fuel < 0:
            raise _OutOfFuel


def _window(region: Region, origin: int) -> Run:
    """A range that holds the region, and no byte of the rows that would go on at either end.

    Where it can, it begins a whole number of strides from `origin`. Then the columns of one matrix
    share a window, and add no cuts.
    """
    count, stride = region.repeats[0]
    start = region.start - (region.start - origin) % stride
    if region.row(0).stop <= start + stride:
        return start, start + count * stride
    return region.start, region.stop
