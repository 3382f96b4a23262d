import random
from itertools import combinations

import pytest

from schedproof.specs.ranks import runs
from schedproof.specs.ranks.region import WHOLE, Region
from schedproof.specs.ranks.runs import representative_runs
from tests.support.regions import bytes_of


def drawn_region(draw):
    region = Region(draw.randrange(40), draw.randrange(1, 4) * draw.choice([1, 1, 9]))
    for _ in range(draw.randrange(3)):
        extent = region.stop - region.start
        stride = draw.choice([s for s in (2, 3, 4, 6, 8, 12, 24, 48, extent + 1) if s >= extent])
        region = region._replace(repeats=((draw.randrange(2, 7), stride), *region.repeats))
    return region


def test_the_runs_lie_in_their_regions_and_show_every_overlap_and_difference():
    draw, saved = random.Random(0), 0
    for _ in range(1500):
        regions = {drawn_region(draw) for _ in range(draw.randrange(1, 5))}
        found = representative_runs(regions)
        real = {region: bytes_of(region) for region in regions}
        kept = {r: {b for start, stop in found[r] for b in range(start, stop)} for r in regions}
        assert all(kept[region] and kept[region] <= real[region] for region in regions)
        for a, b in combinations(regions, 2):
            assert bool(kept[a] & kept[b]) == bool(real[a] & real[b]), (a, b)
            assert kept[a] != kept[b] or real[a] == real[b], (a, b)
        saved += sum(len(real[region] - kept[region]) for region in regions)
    assert saved > 10_000


def test_the_columns_of_a_huge_matrix_are_one_run_each():
    columns = [Region(100 + 8 * at, 8, ((10**12, 4096),)) for at in range(512)]
    found = representative_runs([WHOLE, *columns])
    assert [found[column] for column in columns] == [[(c.start, c.start + 8)] for c in columns]


def test_the_slots_and_prefixes_of_a_cache_with_many_heads_are_one_run_each():
    heads = ((64, 2**20),)
    regions = {r for at in range(3000) for r in (Region(at, 1, heads), Region(0, at + 1, heads))}
    assert {len(each) for each in representative_runs(regions).values()} == {1}


def test_views_along_different_axes_keep_few_runs():
    columns, rows = Region(0, 8, ((2**20, 64),)), Region(64, 2**14, ((2**10, 2**16),))
    assert sum(map(len, representative_runs([columns, rows]).values())) <= 5


def test_strides_with_nothing_in_common_are_given_up_on():
    assert representative_runs([Region(0, 1, ((10**6, s),)) for s in (100_003, 100_019)]) is None


@pytest.mark.parametrize(("fuel", "enough"), [(2, True), (1, False)])
def test_each_region_brings_fuel_of_its_own(monkeypatch, fuel, enough):
    monkeypatch.setattr(runs, "FUEL", 0)
    monkeypatch.setattr(runs, "FUEL_PER_REGION", fuel)
    columns = [Region(at, 1, ((8, 4),)) for at in range(4)]
    assert (representative_runs(columns) is not None) == enough
