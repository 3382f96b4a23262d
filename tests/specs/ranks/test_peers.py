"""Which launches a rewrite has kept, and which of those a bucket has delayed."""

import pytest
from msgspec.structs import replace

from schedproof.specs.ranks.peers import delayed_launches, same_launches
from schedproof.specs.ranks.program import Payload, Wait
from tests.support.programs import all_reduce, op, program

A, B, BUCKET = (all_reduce(name, name) for name in ("a", "b", "bucket"))
FOLLOWER, WAIT = replace(A, needs=["part"]), op("w", kind=Wait, awaits=["b"])
PART = op("part", needs=["bucket"])


def calling(launch, **changes):
    return replace(launch, call=launch.call._replace(**changes))


@pytest.mark.parametrize(
    ("new", "same"),
    [
        (A, True),
        (calling(A, payloads=(None,)), True),
        (calling(A, payloads=(Payload("float32", (8,)),)), False),
        (calling(A, payloads=A.call.payloads * 2), False),
        (calling(A, collective="broadcast"), False),
        (all_reduce("a", "a", group="1"), False),
        (calling(A, collective="isend"), True),
    ],
)
def test_a_name_alone_does_not_make_a_launch_the_same(new, same):
    for sides in ((new, A), (A, new)):
        assert bool(same_launches(*map(program, sides))) == same


def test_one_payload_that_differs_is_enough():
    sides = (calling(A, payloads=(None, Payload("float32", (size,)))) for size in (4, 8))
    assert same_launches(*map(program, sides)) == set()


SEND = calling(all_reduce("s", "s"), collective="isend")
#: Launches of another group than the bucket's.
C, D, E = (all_reduce(name, name, group="1") for name in "cde")
LATE_D = replace(D, needs=["part"])


@pytest.mark.parametrize(
    ("new", "old", "delayed"),
    [
        ([B, BUCKET, PART, FOLLOWER], [A, B], ["a"]),
        ([B, WAIT, BUCKET, PART, FOLLOWER], [B, A, WAIT], ["a"]),
        ([BUCKET, PART, B, FOLLOWER], [A, B], []),
        ([B, BUCKET, PART, A], [A, B], []),
        ([B, BUCKET, PART, FOLLOWER], [B, A], []),
        ([B, BUCKET, PART, FOLLOWER, SEND], [A, B, SEND], []),
        ([op("local"), BUCKET, PART, FOLLOWER], [A, op("local")], []),
        ([BUCKET, replace(A, needs=["an input"])], [A], []),
        ([B, BUCKET, PART, LATE_D], [D, B], ["d"]),
        ([C, E, BUCKET, PART, LATE_D], [C, D, E], []),
    ],
)
def test_a_launch_is_delayed_only_if_its_bucket_leaves_it_no_choice(new, old, delayed):
    assert delayed_launches(program(*new), program(*old)) == delayed
