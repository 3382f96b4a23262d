"""In each unknown graph the views are apart, while Mirage's kernels would go beyond them."""

import pytest

from schedproof import verify
from tests.support.mirage import ATTENTION, IDENTITY, INIT, graph, task, view

WITH_RESIDUAL, SILU_MUL, RMS_NORM, LINEAR = 108, 118, 119, 120


def tile(name, row=0, column=0, dims=(2, 4), pitch=8):
    return view(name, 2 * (row * pitch + column), dims, [pitch, 1])


def zeroing(tensor):
    return task([tensor, "order"], ["order"], type=INIT)


def attention(request, output):
    inputs = ["qkv", "k", "v", "qn", "kn", "cos", "sin"]
    return task(inputs, [output], type=ATTENTION, request_id=request)


def race_free(*tasks, against=None):
    return verify(graph(*tasks), against, "graph").claim("race-free")


BESIDE = zeroing(tile("y", column=4))
WHOLE = tile("x", dims=(2, 8))
BYTES = [zeroing(view("y", offset, data_type=936)) for offset in (0, 4)]
COLUMNS = [zeroing(view("y", offset, [2, 2], [1, 2])) for offset in (0, 8)]
HALVES = [task([WHOLE], [tile("y", row)], type=SILU_MUL) for row in (0, 2)]


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        (BYTES, "tensor_init#2(y) may touch other bytes than the file says: it takes the elements"),
        ([HALVES[0], zeroing(tile("y", row=2))], "silu_mul#2(y) may touch other bytes than"),
        ([zeroing(view("y", 32, [1])), HALVES[0]], "it goes through every row of y"),
        ([attention(0, tile("y", dims=(3, 4))), attention(1, tile("y"))], "#3(y) may touch other"),
        ([task([tile("y")], [tile("z")]), zeroing(tile("y", row=2))], "every row of y"),
        (
            [task([tile("y")], [view("nullptr", 0, [2], [2])]), BESIDE],
            "nullptr to be row-major",
        ),
        ([task([view("y", 0, [2], [2])], ["z"]), BESIDE], "it takes y to be row-major"),
        ([zeroing(tile("y", pitch=3))], "it takes y to be row-major"),
        (COLUMNS, "it takes y to be row-major"),
        ([zeroing(tile("y", dims=(0, 4))), zeroing(tile("y"))], "its view is [0, 4]"),
        ([zeroing(view("y", 0, [2, 2, 4], [64, 8, 1]))], "it takes y to be row-major"),
        (HALVES, "silu_mul#3(y) may touch other bytes than the file says: it counts the rows of y"),
        ([attention(0, tile("y", row=1)), attention(1, tile("y"))], "counts the rows of y"),
        ([attention(0, tile("y", column=6)), attention(1, tile("y"))], "counts the rows of y"),
        ([attention(0, tile("y", pitch=4)), attention(1, tile("y"))], "give y another row stride"),
        ([task([tile("y")], [tile("z")], type=SILU_MUL), BESIDE], "twice as many columns of y"),
        ([task([tile("y"), "w"], [tile("z")], type=LINEAR), BESIDE], "whole rows of y"),
        ([task([tile("x"), "w"], [tile("y")], type=RMS_NORM), BESIDE], "whole rows of y"),
        ([task([tile("y")], [tile("z", pitch=4)], type=IDENTITY), BESIDE], "reads y with the"),
        ([task([tile("y")], [tile("z", dims=(2, 8))], type=IDENTITY), BESIDE], "reads y with the"),
        (
            [
                task([WHOLE, "w", tile("y", dims=(1, 4))], [tile("z")], type=WITH_RESIDUAL),
                zeroing(tile("y", row=1)),
            ],
            "a row of y for each row of its output",
        ),
        (
            [
                BESIDE,
                zeroing(tile("y", column=2, dims=(2, 2))) | {"variant_id": BESIDE["variant_id"]},
            ],
            "task 2 runs the same variant",
        ),
    ],
)
def test_a_view_that_its_kernel_does_not_keep_to_proves_nothing(tasks, cause):
    claim = race_free(*tasks)
    assert claim.verdict == "unknown"
    assert cause in claim.reason


def test_tiles_that_kernels_keep_to_are_proved():
    weight = view("w", 0, [4, 8], [1, 4], data_type=930)
    assert race_free(task([WHOLE, weight], [tile("y")], type=LINEAR), BESIDE).verdict == "proved"
    assert race_free(zeroing(tile("y")), zeroing(tile("y", row=2))).verdict == "proved"


@pytest.mark.parametrize(
    "tasks",
    [
        [HALVES[0], BESIDE],
        [task(["x"], [view("y", 8)]), zeroing(view("y", 16))],
        [
            task([tile("y", dims=(1, 4))], [tile("z", dims=(1, 4), pitch=4)], 2),
            zeroing(tile("y", dims=(1, 4))) | {"trigger_event": 2},
        ],
        [zeroing(view("y", 0, [2, 1], [8, 5]))],
        [zeroing(view("y", 0, [2, 1, 2, 4], [16, 99, 8, 1]))],
        [zeroing(view("y", 0, [2, 2, 2, 4], [32, 16, 8, 1]))],
    ],
    ids=["all rows", "no rows", "one row", "one column", "an idle axis", "three axes of rows"],
)
def test_other_forms_of_rows_are_proved(tasks):
    assert race_free(*tasks).verdict == "proved"


@pytest.mark.parametrize(("height", "verdict"), [(1, "proved"), (2, "unknown")])
def test_a_variant_has_a_row_stride_if_it_has_two_rows(height, verdict):
    first, second = (tile(name, dims=(height, 4), pitch=n) for name, n in (("y", 4), ("z", 8)))
    tasks = (zeroing(each) | {"variant_id": 0} for each in (first, second))
    assert race_free(*tasks).verdict == verdict
