import random
from itertools import combinations

import msgspec
import pytest

from schedproof.specs.mirage.file import TensorRecord
from schedproof.specs.mirage.strides import Quota, UnlistedError, telling_ranges
from tests.support.mirage import bytes_of, random_view, view


def kept(views, ranges=1000, pairs=10**6):
    records = msgspec.convert(views, list[TensorRecord])
    columns = telling_ranges(records, Quota(ranges, "ranges"), Quota(pairs, "pairs"))
    found = [set() for _ in views]
    for owner, start, stop in zip(*columns, strict=True):
        found[owner].update(range(start, stop))
    return found


def test_kept_bytes_are_touched_and_overlap_just_when_the_views_do():
    rng = random.Random(0)
    for _ in range(500):
        views = [each for _ in range(4) if all((each := random_view(rng, "x"))["dims"])]
        sides = list(zip(kept(views), map(bytes_of, views), strict=True))
        assert all(ours and ours <= real for ours, real in sides), views
        for (a, real_a), (b, real_b) in combinations(sides, 2):
            assert bool(a & b) == bool(real_a & real_b), views


def test_a_head_of_a_kv_cache_is_one_range():
    heads = [view("k", 256 * h, [16, 4096, 1, 128], [4194304, 1024, 128, 1]) for h in range(2)]
    assert kept(heads, ranges=2) == [set(range(256)), set(range(256, 512))]


@pytest.mark.parametrize(
    ("views", "cause"),
    [
        ([view("x", 0, [2000, 3000], [10**6, 3])], "more than 1,000 ranges"),
        ([view("x", 0, [2], [3])] * 40, "more than 1,500 pairs"),
        ([view("x", data_type=920)], "unknown data type 920"),
        ([view("x", 2**60)], "past byte 2\\^60"),
    ],
)
def test_what_cannot_be_listed_says_why(views, cause):
    with pytest.raises(UnlistedError, match=cause):
        kept(views, pairs=1500)


def test_the_axis_with_the_most_rows_in_all_views_is_not_listed():
    """Rows 20 bytes apart are 9 in all. Listing them would take more ranges."""
    views = [view("x", 1000 * k, [3, 1], [10, 1]) for k in range(3)]
    views.append(view("x", 5000, [4, 1], [50, 1]))
    assert [len(each) for each in kept(views, ranges=7)] == [2, 2, 2, 8]


def test_only_views_of_several_rows_are_compared_and_only_rows_that_meet_are_kept():
    tall, touching, inside = view("x", 0, [4, 2], [8, 1]), view("x", 12, [2]), view("x", 32, [1])
    assert kept([tall, touching, inside], ranges=4, pairs=3)[0] == {*range(4), *range(32, 36)}
    with pytest.raises(UnlistedError, match="more than 3 ranges"):
        kept([tall, touching, inside], ranges=3)


def test_an_axis_of_one_entry_reaches_nowhere():
    assert kept([view("x", 2**60 - 8, [1, 4], [2**30, 1])]) == [set(range(2**60 - 8, 2**60))]
