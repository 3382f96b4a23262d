import subprocess
import sys

import pytest

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import discharge
from schedproof.proofs.theorems import routing
from schedproof.specs.numbers.integers import where


def verdicts():
    return {each.name: discharge(each, Budget(30)).verdict for each in routing.partition()}


def test_tiles_partition_the_buffer_for_any_routing():
    assert set(verdicts().values()) == {"proved"}


def tiles(first, stop, shift=0):
    """`tile_rows`, given a tile's bounds before they are clipped."""

    def tile_rows(start, rows, tile, height):
        bounds = first(tile, height), stop(tile, height)
        return tuple(start + shift + where(row < rows, row, rows) for row in bounds)

    return tile_rows


@pytest.mark.parametrize(
    ("name", "wrong", "refuted"),
    [
        ("next_start", lambda start, rows: start + rows + 1, {"next-range", "fits"}),
        ("next_start", lambda start, rows: start + rows // 2 * 2, {"next-range"}),
        (
            "tile_rows",
            lambda start, rows, j, h: (start + j * h, start + (j + 1) * h),
            {"next-range", "covers", "as-declared"},
        ),
        (
            "tile_rows",
            tiles(lambda j, h: j * h, lambda j, h: (j + 1) * h, shift=1),
            {"base", "covers", "as-declared"},
        ),
        (
            "tile_rows",
            tiles(lambda j, h: j * h, lambda j, h: (j + 1) * h + 1),
            {"next-tile", "as-declared"},
        ),
        (
            "tile_rows",
            tiles(lambda j, h: (j + 1) * h, lambda j, h: j * h),
            {"base", "forward", "next-tile", "next-range", "covers", "as-declared"},
        ),
        ("tile_rows", tiles(lambda j, h: 2 * j * h, lambda j, h: 2 * (j + 1) * h), {"as-declared"}),
    ],
)
def test_wrong_offsets_are_refuted(monkeypatch, name, wrong, refuted):
    monkeypatch.setattr(routing, name, wrong)
    assert {name for name, verdict in verdicts().items() if verdict == "refuted"} == refuted


def test_the_theorem_needs_no_torch():
    code = f"import sys, {routing.__name__}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
