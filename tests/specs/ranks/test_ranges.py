"""Which pairs of places may overlap, and which surely do."""

import pytest

from schedproof.specs.ranks.place import Place
from schedproof.specs.ranks.ranges import Ranges
from schedproof.specs.ranks.region import Region
from tests.support.programs import touching

X = Place("x")
HEAD, TAIL, MIDDLE = (Place("x", Region(start, 8)) for start in (0, 8, 4))
EMPTY = Place("x", Region(4, 0))
EVEN, ODD = (Place("x", Region(start, 1, ((8, 2),))) for start in (0, 1))
#: No few runs stand for these two.
WILD, OTHER_WILD = (Place("x", Region(s % 3, 1, ((10**5, s),))) for s in (100_003, 100_019))

APART, UNSURE, OVERLAP = (False, False), (True, False), (True, True)


def pairs():
    u, v = X.part("u", "why"), X.part("v", "why")
    copy = HEAD.or_copy("c", "why")

    return {
        "other buffers": (APART, X, Place("y")),
        "halves": (APART, HEAD, TAIL),
        "ranges that meet": (OVERLAP, HEAD, MIDDLE),
        "an empty range": (APART, EMPTY, X),
        "interleaved bytes": (APART, EVEN, ODD),
        "every other byte, and a range": (OVERLAP, ODD, TAIL),
        "one part": (OVERLAP, u, u),
        "two parts": (UNSURE, u, v),
        "a part and all of its buffer": (OVERLAP, u, X),
        "a part and some range": (UNSURE, u, HEAD),
        "a part of a part": (OVERLAP, u.part("w", "why"), u),
        "a part of another part": (UNSURE, u.part("w", "why"), v),
        "a part and its range": (OVERLAP, HEAD.part("u", "why"), HEAD),
        "a part of a range and all of its buffer": (OVERLAP, HEAD.part("u", "why"), X),
        "a part and a range that meets its own": (UNSURE, HEAD.part("u", "why"), MIDDLE),
        "parts of halves": (APART, HEAD.part("u", "why"), TAIL.part("u", "why")),
        "a part of nothing": (APART, EMPTY.part("u", "why"), X),
        "beyond a range": (UNSURE, HEAD.or_beyond("why"), TAIL),
        "a range that may reach further": (OVERLAP, HEAD.or_beyond("why"), MIDDLE),
        "beyond every other byte": (UNSURE, EVEN.or_beyond("why"), ODD),
        "beyond a part": (OVERLAP, HEAD.part("u", "why").or_beyond("why"), HEAD),
        "the gaps of a range": (APART, HEAD.or_gaps("why"), TAIL),
        "the gaps of every other byte": (UNSURE, EVEN.or_gaps("why"), ODD),
        "the last gap": (UNSURE, ODD.or_gaps("why"), Place("x", Region(14, 2))),
        "past the last gap": (APART, ODD.or_gaps("why"), Place("x", Region(16, 1))),
        "a first run": (OVERLAP, EVEN.or_gaps("why"), HEAD),
        "the first run of a part": (UNSURE, EVEN.part("u", "why").or_gaps("why"), HEAD),
        "one part's first run": (OVERLAP, *[EVEN.part("u", "why").or_gaps("why")] * 2),
        "beyond nothing": (UNSURE, EMPTY.or_beyond("why"), X),
        "elsewhere than a range": (UNSURE, HEAD.elsewhere("e", "why"), HEAD),
        "elsewhere in a buffer": (OVERLAP, HEAD.elsewhere("e", "why"), X),
        "elsewhere than nothing": (UNSURE, EMPTY.elsewhere("e", "why"), X),
        "elsewhere than a copy": (UNSURE, copy.elsewhere("e", "why"), X),
        "a copy and its source": (UNSURE, copy, X),
        "a copy and its part": (OVERLAP, copy, copy.part("u", "why")),
        "a part of a guess": (UNSURE, *[X.or_nothing("why").part("u", "why")] * 2),
        "a guess": (UNSURE, X.or_nothing("why"), X),
        "one guess twice": (UNSURE, X.or_nothing("why"), X.or_nothing("why")),
        "strides that were given up on": (UNSURE, WILD, OTHER_WILD),
        "a namesake": (APART, u.renamed("'"), X),
        "two namesakes": (OVERLAP, u.renamed("'"), X.renamed("'")),
        "namesakes of guesses": (UNSURE, X.or_nothing("why").renamed("'"), X.renamed("'")),
    }


def meet(ours, theirs):
    return any(a == b and max(s, t) < min(e, f) for a, s, e in ours for b, t, f in theirs)


@pytest.mark.parametrize("case", pairs())
def test_two_places(case):
    expected, one, other = pairs()[case]
    ranges = Ranges(touching(reads=[one], writes=[other]))
    assert tuple(meet(at(one), at(other)) for at in (ranges.most, ranges.least)) == expected


def test_where_strides_are_given_up_on_what_is_sure_still_is():
    ranges = Ranges(touching(writes=[WILD, OTHER_WILD, X, HEAD, MIDDLE]))
    pairs = [(WILD, WILD), (WILD, X), (HEAD, MIDDLE)]
    assert all(meet(ranges.least(one), ranges.least(other)) for one, other in pairs)
    assert ranges.causes == ["the strided views of x, which differ in too many ways to compare"]


def test_a_buffer_that_is_only_read_needs_no_runs():
    ranges = Ranges(touching(reads=[WILD, OTHER_WILD, ODD]))
    assert (ranges.most(ODD), ranges.causes) == ([("x", 1, 16)], [])


def test_a_place_keeps_the_first_reason_for_which_it_was_widened():
    first = HEAD.part("u", "first")
    later = [first.part("v", "later"), first.or_beyond("later"), first.elsewhere("v", "later")]
    assert Ranges(touching(later)).causes == ["first"]
    assert (
        Ranges(touching([X.or_beyond("none is needed"), HEAD.or_gaps("nor here"), EVEN])).causes
        == []
    )


def test_a_range_and_a_part_of_its_buffer_can_be_put_in_order():
    places = [HEAD.part("u", "why"), X.part("v", "why"), TAIL.part("w", "why")]
    ranges = Ranges(touching(writes=places))
    assert not meet(ranges.least(places[0]), ranges.least(places[1]))
