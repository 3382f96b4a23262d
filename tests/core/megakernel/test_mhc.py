import gzip
import hashlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from schedproof import InputError, verify
from schedproof.core.megakernel.mhc import MhcLayer, order_vector_tasks_by_stage, plan_mhc
from schedproof.core.megakernel.mhc_events import backward_tile, forward_tile
from schedproof.specs.megakernel.config import NONE
from schedproof.specs.megakernel.image import encode_image
from tests.support.shared import DATA, megakernel_figures

FORWARD = ["T128_t32_c20", "T1000_t32_c2", "T4096_t32_c24"]
BACKWARD = ["T65_t32_c20", "T128_t32_c20", "T128_t64_c20", "T2560_t32_c20", "T4096_t32_c24"]
BACKWARD += ["T16224_t32_c20", "T16225_t32_c20"]
REFERENCES = [f"fwd_{name}" for name in FORWARD] + [f"grad_{name}" for name in BACKWARD]


def planned(reorder=True, **sizes):
    (config,) = plan_mhc(MhcLayer(**sizes), reorder=reorder)
    return config


def digest(config):
    return hashlib.sha256(encode_image(config)).hexdigest()


def final_event(tokens, tile):
    return 1 + -(-tokens // tile) + 2 * -(-tokens // max(tile, 64))


@pytest.mark.parametrize("name", REFERENCES)
def test_plans_equal_the_reference_and_are_proved(name):
    reference = megakernel_figures(f"mhc_{name}")
    asked, derived, expected = reference["config"], reference["derived"], reference["ranks"]["0"]
    layer = MhcLayer(
        tokens=asked["token_count"],
        tile=asked["requested_tile"],
        cube_cores=asked["num_cube_cores"],
        backward=name.startswith("grad"),
    )
    (before,), (config,), sizes = plan_mhc(layer, reorder=False), plan_mhc(layer), layer.sizes()
    assert (sizes.tile, sizes.tiles) == (derived["token_tile"], derived["tile_count"])
    assert layer.backward or sizes.slots == derived["ring_slots"]
    assert reference["stages"] == [
        {"name": stage.name, "first_task": rows.start, "count": stage.count}
        for stage, rows in sizes.layout().spans()
    ]
    unordered = expected["vector_queue" if layer.backward else "vector_queue_before"]
    assert before.vector_task_indices.tolist() == unordered
    assert config.vector_task_indices.tolist() == expected["vector_queue"]
    assert config.cube_task_indices.tolist() == expected["cube_queue"]
    counts = {str(event): count for event, count in enumerate(config.thresholds) if count}
    assert counts == expected["thresholds"]
    for field, column in expected["tasks"].items():
        assert config.tasks[field][: config.task_num].tolist() == column, field
    assert digest(config) == expected["image_sha256"]
    assert verify([config], against=[before], engine="graph").verdict == "proved"


def test_the_image_is_the_reference_image():
    packed = (DATA / "megakernel/mhc_grad_T128_t32_c20.bin.gz").read_bytes()
    config = planned(tokens=128, cube_cores=20, backward=True)
    assert encode_image(config) == gzip.decompress(packed)


def test_a_small_forward_layer():
    config = planned(tokens=128, cube_cores=20)
    assert config.vector_task_indices[8:].tolist() == [
        12,
        13,
        14,
        15,
        *range(20, 24),
        *range(16, 20),
    ]
    assert digest(config) == "3a2e4159d2a928a315bd4702d366e86fdf9aa4f5abcc883fd491f9fec2002d85"


def test_a_small_backward_layer_whose_last_cube_tile_is_half_empty():
    config = planned(tokens=65, cube_cores=20, backward=True)
    assert config.thresholds[:10].tolist() == [40, 1, 1, 1, 2, 1, 1, 1, 3, 0]
    assert config.cube_task_indices.tolist() == [46, 47]
    assert digest(config) == "59c011e5e5c4c7ab6f70376110e266bedbfd18863f7585c614151a0f0e04b078"


def test_a_full_ring_makes_casts_wait_for_projections_and_goes_in_waves():
    config = planned(tokens=160, tile=64, cube_cores=1)
    assert config.tasks["dependent_event"][:6].tolist() == [NONE] * 3 + [0, 0, 7]
    waves = [3, 4, 9, 10, 15, 16], [5, 11, 17]
    assert config.vector_task_indices.tolist() == [0, 1, 2, *waves[0], *waves[1], 12, 13, 14]


@st.composite
def layers(draw):
    cores, backward = draw(st.integers(1, 24)), draw(st.booleans())
    tokens = draw(st.integers(1, 700) | st.integers(1, 40_000))
    tile = draw(st.integers(1, 100) | st.integers(1, 128 * cores))
    return MhcLayer(tokens=tokens, tile=tile, cube_cores=cores, backward=backward)


@settings(max_examples=40)
@given(layers(), st.booleans())
def test_every_layer_is_proved(layer, reorder):
    report = verify(plan_mhc(layer, reorder=reorder), engine="graph")
    assert report.verdict == "proved", str(report)


@given(st.integers(1, 20_000) | st.integers(1, 300_000), st.integers(1, 300))
@example(10_816, 32)
@example(10_817, 32)
@example(16_224, 32)
@example(16_225, 32)
@example(21_633, 1)
def test_the_closed_forms_give_the_first_tile_that_a_search_finds(tokens, requested):
    tiles = range(-(-requested // 32) * 32, 10**6, 32)
    backward = next(t for t in tiles if final_event(tokens, t) + 8 <= 1024)
    forward = next(t for t in tiles if 1 + 3 * -(-tokens // t) + 8 <= 1024)
    assert (backward_tile(tokens, requested), forward_tile(tokens, requested)) == (
        backward,
        forward,
    )


def test_a_reserve_of_one_slot_overflows_at_the_reference_token_counts():
    cases = megakernel_figures("negative_cases")["cases"]
    spans = cases["old_mhc_grad_overflow_token_ranges_tile32_below70000"]
    found = [n for n in range(1, 70_000) if final_event(n, backward_tile(n, 32, 1)) + 8 > 1024]
    assert found == [n for first, last in spans for n in range(first, last + 1)]


def test_the_builder_refuses_the_tile_that_a_reserve_of_one_slot_gave(monkeypatch):
    monkeypatch.setattr(backward_tile, "__defaults__", (1,))
    with pytest.raises(InputError, match="past the table of 1024"):
        planned(tokens=16_225, backward=True)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"tokens": 0}, "tokens must be an integer"),
        ({"tokens": 64, "tile": 1.5}, "tile must be an integer"),
        ({"tokens": 64, "backward": "no"}, "backward must be True or False"),
        ({"tokens": 64, "hidden": -1}, "hidden must be an integer"),
        ({"tokens": 64, "cube_cores": 10**9}, "the limit is 1,024"),
        ({"tokens": 64, "tile": 129, "cube_cores": 1}, "160 tokens does not fit the forward ring"),
        ({"tokens": 43_265, "cube_cores": 1}, "160 tokens does not fit the forward ring"),
    ],
)
def test_impossible_layers_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        MhcLayer(**sizes)


def test_the_largest_sizes_do_not_overflow():
    most = np.int32(2**31 - 1)
    for tile in (32, most):
        config = planned(tokens=most, tile=tile, backward=True)
        assert verify([config], engine="graph").verdict == "proved"


def test_a_shuffled_backward_queue_is_sorted_by_stage_and_tile():
    config = planned(tokens=200, cube_cores=2, backward=True)
    queue = config.vector_task_indices
    expected = queue.tolist()
    np.random.default_rng(0).shuffle(queue)
    assert queue.tolist() != expected
    order_vector_tasks_by_stage(config)
    assert queue.tolist() == expected


@pytest.mark.parametrize(
    ("task", "message"),
    [(1, "task 1 twice"), (18, "task 18 is no vector task"), (-1, "not in the task table")],
)
def test_a_queue_that_cannot_be_sorted_is_left_as_it_was(task, message):
    config = planned(tokens=200, cube_cores=2, backward=True)
    config.vector_task_indices[-1] = task
    expected = config.vector_task_indices.tolist()
    with pytest.raises(InputError, match=message):
        order_vector_tasks_by_stage(config)
    assert config.vector_task_indices.tolist() == expected
