from collections import Counter

import pytest

from schedproof.core.megakernel.mhc_events import backward_wiring, forward_tile, forward_wiring


def check_thresholds_count_the_signals(tasks):
    signals = Counter(trigger for _, trigger, _ in tasks)
    assert [threshold for _, _, threshold in tasks] == [signals[t] for _, t, _ in tasks]
    assert sorted(signals) == list(range(len(signals)))


@pytest.mark.parametrize("tiles", [1, 2, 5])
def test_each_forward_threshold_is_the_number_of_signals(tiles):
    check_thresholds_count_the_signals(
        [task for index in range(tiles) for task in forward_wiring(index, tiles, 2).values()]
    )


@pytest.mark.parametrize("tile", [32, 64, 96])
@pytest.mark.parametrize("tiles", [1, 2, 5])
def test_each_backward_threshold_is_the_number_of_signals(tiles, tile):
    counts = {"grad_output_init": 6, "mhc_grad_phi_rms": -(-tiles * tile // max(tile, 64))}
    check_thresholds_count_the_signals(
        [
            task
            for index in range(6)
            for stage, task in backward_wiring(index, tiles, tile, 6).items()
            if index < counts.get(stage, tiles)
        ]
    )


@pytest.mark.parametrize("reserve", [1, 8, 9, 10])
def test_the_forward_tile_grows_only_when_the_reserve_no_longer_fits(reserve):
    most = max(tiles for tiles in range(1024) if 1 + 3 * tiles + reserve <= 1024)
    assert [forward_tile(32 * most + extra, 32, reserve) for extra in (0, 1)] == [32, 64]
