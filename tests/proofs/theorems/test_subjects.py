"""The values of the small functions that theorems are about. A theorem may hold of others too."""

from itertools import product

from schedproof.core.fusion.ring import parity, released_slot, slot
from schedproof.core.megakernel.executor.offsets import next_start, tile_rows
from schedproof.specs.fusion.expr import ceil_div, const, evaluate, var
from schedproof.specs.megakernel.mhc import cube_tile_count
from schedproof.specs.megakernel.mhc_stages import ring_slots, ring_start


def test_tiles_cut_a_packed_range_and_the_last_ones_are_short_or_empty():
    assert [tile_rows(10, 7, tile, 3) for tile in range(4)] == [
        (10, 13),
        (13, 16),
        (16, 17),
        (17, 17),
    ]
    assert next_start(10, 7) == 17


def test_a_ring_changes_parity_with_each_round():
    assert [slot(item, 3) for item in range(8)] == [0, 1, 2, 0, 1, 2, 0, 1]
    assert [parity(item, 3) for item in range(8)] == [0, 0, 0, 1, 1, 1, 0, 0]


def test_a_reader_releases_the_slot_after_those_that_are_prefetched():
    assert [released_slot(item, 5, 1) for item in range(5)] == [2, 3, 4, 0, 1]


def test_a_splits_outer_extent_counts_its_pieces():
    for size, factor in product(range(1, 10), range(1, 5)):
        for divisor in (var("factor"), const(factor)):
            extent = evaluate(ceil_div(var("size"), divisor), {"size": size, "factor": factor})
            assert extent == len(range(0, size, factor))


def test_cube_tiles_of_at_least_64_tokens_cover_all_tokens():
    for tiles, tile in product(range(1, 70), (1, 32, 33, 64, 96)):
        assert cube_tile_count(tiles, tile) == len(range(0, tiles * tile, max(tile, 64)))


def test_tiles_take_turns_in_as_many_slots_as_the_workspace_holds():
    assert [ring_slots(tiles, 96, 3) for tiles in (3, 4, 5)] == [3, 4, 4]
    assert [ring_start(index, 4, 96) for index in range(6)] == [0, 96, 192, 288, 0, 96]
