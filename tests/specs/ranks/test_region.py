import random
from itertools import product

import pytest

from schedproof.specs.ranks.region import Region, strided
from tests.support.regions import bytes_of


@pytest.mark.parametrize(
    ("shape", "strides", "region"),
    [
        ((), (), Region(8, 4)),
        ((4, 4), (4, 1), Region(8, 64)),
        ((4, 4), (1, 4), Region(8, 64)),
        ((4, 0), (4, 1), Region(8, 0)),
        ((4, 1, 2), (4, 99, 1), Region(8, 8, ((4, 16),))),
        ((3, 4, 2), (16, 4, 1), Region(8, 8, ((12, 16),))),
        ((3, 2, 2), (16, 4, 1), Region(8, 8, ((3, 64), (2, 16)))),
        ((2, 2), (2, 3), Region(8, 4, ((2, 12), (2, 8)))),
        ((5, 4), (0, 1), Region(8, 16)),
        ((3, 4), (2, 1), Region(8, 32)),
    ],
)
def test_a_layout_is_its_fewest_axes(shape, strides, region):
    assert strided(8, 4, shape, strides) == (region, True)


def test_rows_that_lie_between_each_other_are_widened_to_their_span():
    assert strided(8, 4, (3, 2), (2, 3)) == (Region(8, 32), False)


def test_a_region_holds_the_bytes_of_any_layout_and_no_others_if_it_is_exact():
    draw, exactness = random.Random(0), set()
    for _ in range(2000):
        shape = [draw.randrange(1, 4) for _ in range(draw.randrange(5))]
        strides = [draw.choice([0, 1, 2, 3, 4, 6, 8, 12, 24]) for _ in shape]
        real = {
            5 + 2 * sum(map(int.__mul__, index, strides)) + byte
            for index in product(*map(range, shape))
            for byte in range(2)
        }
        region, exact = strided(5, 2, shape, strides)
        assert real == bytes_of(region) if exact else real <= bytes_of(region)
        assert (region.start, region.stop) == (min(real), max(real) + 1)
        exactness.add(exact)
    assert exactness == {True, False}
