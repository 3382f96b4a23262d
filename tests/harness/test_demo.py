import pytest

from examples import fsdp2_wrong_gradients
from tests.support.gloo import on_gloo


def test_fsdp2s_hook_gives_wrong_gradients_only_with_a_late_stream_and_reused_blocks():
    for errors in on_gloo(fsdp2_wrong_gradients.errors, 2):
        first, *others = errors.pop("both")
        assert first == 0  # Its reduce-scatter is the last, so nothing overwrites it.
        assert min(others) > 0.5
        assert list(errors.values()) == [[0, 0, 0, 0]] * 3


@pytest.mark.nightly
def test_the_example_says_what_it_emulates(capfd):
    fsdp2_wrong_gradients.main()
    assert "Streams and allocator are emulated" in capfd.readouterr().out
