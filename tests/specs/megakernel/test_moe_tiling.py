"""Tiles that do not divide the tokens."""

from dataclasses import replace
from itertools import product

import pytest

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.megakernel.moe_recognition import sizes_of
from schedproof.specs.megakernel.moe_tiling import Coverage, Tiling
from tests.support.megakernel import tiny


def upstreams(tokens, *, ranks=2, top_k=2, experts=4, tiles=(128, 128, 128), hidden=8):
    """Upstream rounds transfer tiles up, and SwiGLU tiles down."""
    dispatch, swiglu, combine = tiles
    return Coverage(
        dispatch=Tiling(len(range(0, tokens, dispatch)), dispatch),
        swiglu=Tiling(ranks * tokens // swiglu, swiglu),
        combine=Tiling(len(range(0, tokens, combine)), combine),
        ranks=ranks,
        experts=experts,
        rows=tokens * top_k,
        hidden=hidden,
    )


def test_no_small_layer_loses_rows_without_a_word():
    heights = range(1, 6)
    for tokens, ranks, top_k, *tiles in product(range(5, 10), (1, 3), (1, 4), *[heights] * 3):
        coverage = upstreams(tokens, ranks=ranks, top_k=top_k, experts=6, tiles=tiles)
        if ranks * tokens % tiles[1]:
            assert "SwiGLU leaves out" in (coverage.doubt() or coverage.assumption())
            assert coverage.doubt() or ranks * coverage.tokens <= coverage.swiglu.rows
        else:
            assert (coverage.doubt(), coverage.tokens) == ("", tokens)


def test_tiles_that_fit_two_layers_name_the_one_that_loses_rows():
    coverage = upstreams(192, top_k=25, experts=26)
    assert coverage == upstreams(200, top_k=24, experts=26)
    assert not coverage.doubt()
    assert coverage.assumption().startswith(
        "a rank has at most 192 tokens: the same descriptors also fit a layer of 200 tokens"
    )
    assert "a layer of 200 tokens" in upstreams(200, top_k=24, experts=24).doubt()


@pytest.mark.parametrize(("hidden", "overflows"), [(2**31 // 256 - 1, False), (2**31 // 256, True)])
def test_a_tile_that_reaches_past_32_bits_is_doubted(hidden, overflows):
    doubt = upstreams(128, tiles=(128, 128, 256), hidden=hidden).doubt()
    assert ("overflows" in doubt) == bool(doubt) == overflows


def test_a_tile_may_end_at_the_largest_signed_count():
    assert not upstreams(128, tiles=(2**31 - 1, 128, 128), hidden=1).doubt()


@pytest.mark.parametrize(("hidden", "verdict"), [(2**23 - 1, "proved"), (2**23, "unknown")])
def test_tiles_that_divide_the_tokens_can_overflow_too(hidden, verdict):
    configs = plan_moe(tiny(seq_size=256, hidden=hidden, lowering="dense"))
    claim = verify(configs, engine="graph").claim("race-free")
    assert (claim.verdict, "overflows" in claim.reason) == (verdict, verdict == "unknown")


@pytest.mark.parametrize(
    ("changes", "tokens", "covered"),
    [
        ({"dispatch": Tiling(1, 64)}, 64, "64, 128 and 128"),
        ({"combine": Tiling(2, 128)}, 128, "128, 256 and 128"),
        ({"swiglu": Tiling(3, 1)}, 2, "128, 128 and 1.5"),
    ],
)
def test_stages_that_cover_different_rows_are_doubted(changes, tokens, covered):
    coverage = replace(upstreams(128), **changes)
    assert coverage.tokens == tokens
    assert f"tiles cover {covered} rows" in coverage.doubt()


@pytest.mark.parametrize(
    "sizes",
    [
        {"top_k": 4},  # 256 tokens would have had a fourth SwiGLU tile
        {"top_k": 25, "experts": 26, "tiles": (128, 128, 64)},  # and 200 a fourth combine tile
        {"top_k": 0},
    ],
)
def test_a_layer_that_would_have_other_tiles_is_not_named(sizes):
    assert upstreams(192, **sizes).assumption() == "a rank has at most 192 tokens"


def test_a_tile_that_starts_past_the_tokens_touches_no_row():
    sizes = replace(sizes_of(plan_moe(tiny())[0]), dispatch=Tiling(2, 128))
    for touch in sizes.layout().stages[0].touches(0):
        assert (touch.stop - touch.start).tolist() == [128, 0] * 4


def test_an_image_whose_swiglu_leaves_rows_out_is_unknown_and_says_which():
    configs = plan_moe(tiny(seq_size=192))
    for config, side in product(configs, ("inputs", "outputs")):
        operands = config.tasks[side]
        operands["dim"][..., 0][operands["dynamic"] & (operands["dim"][..., 0] == 384) > 0] = 400
    report = verify(configs, engine="graph")
    assert report.verdict == "unknown"
    assert "can receive 400 rows and SwiGLU leaves out all but the first 384" in str(report)


@pytest.mark.parametrize(("tile", "ranges"), [(96, [(0, 96), (96, 128)]), (384, [(0, 128)])])
def test_the_last_tile_ends_at_the_tokens(tile, ranges):
    configs = plan_moe(tiny(dispatch_tile=tile))
    accesses = lower(configs).plan.accesses
    for task, rows in enumerate(ranges):
        own = accesses.task == task
        assert [*zip(accesses.start[own], accesses.stop[own], strict=True)] == [rows, rows]
    assert "a rank has at most 128 tokens" in verify(configs, engine="graph").assumptions


@pytest.mark.parametrize("event", [1, 11])
def test_a_wait_that_skips_a_ragged_tile_is_a_race(event):
    configs = plan_moe(tiny(dispatch_tile=127, combine_tile=127))
    configs[0].thresholds[event] -= 1
    assert verify(configs, engine="graph").claim("race-free").verdict == "refuted"
