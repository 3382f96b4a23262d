import pytest

from schedproof.specs.text.prose import duration


@pytest.mark.parametrize(
    ("time", "text"),
    [
        (0, "0"),
        (0.1 + 0.2, "0.3"),
        (1234.5678, "1,234.57"),
        (999_999.7, "1,000,000"),
        (123_456_789.4, "123,456,789"),
        (1e15 - 1, "999,999,999,999,999"),
        (1e15, "1e+15"),
    ],
)
def test_a_duration_has_six_digits_or_is_a_whole_number(time, text):
    assert duration(time) == text
