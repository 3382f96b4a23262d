"""Which values are a limit for SwiGLU's clamp."""

import numpy as np
import pytest

from schedproof.specs.megakernel.moe_options import is_limit, limit_in

LEAST, MOST = 2.0**-149, (2 - 2.0**-23) * 2.0**127


@pytest.mark.parametrize("value", [7, 0.5, np.int8(7), np.float16(7), LEAST, MOST])
def test_a_positive_float32_is_a_limit(value):
    assert is_limit(value)


@pytest.mark.parametrize(
    "value", [0, LEAST / 2, 2 * MOST, np.float16(0), np.float16("inf"), True, "7", None]
)
def test_nothing_else_is_a_limit(value):
    assert not is_limit(value)


@pytest.mark.parametrize(
    ("bits", "limit"), [(0x40E00000, 7), (0, None), (0xC0E00000, None), (0x7F800000, None)]
)
def test_a_descriptors_word_is_read_as_a_float32(bits, limit):
    assert limit_in(bits) == limit
