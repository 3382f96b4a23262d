import pytest

from schedproof.specs.errors import InputError
from schedproof.specs.ranks.memory import Live, budget, check_growth, peak_of
from schedproof.specs.ranks.program import Free
from tests.support.programs import allocate, op, program


def test_the_peak_is_at_the_first_operator_with_the_most_live_bytes():
    peak = peak_of(
        program(
            *(allocate("early", size=2), allocate("kept", size=1), op("a"), Free(buffer="early")),
            *(allocate("x", size=4), op("b"), op("c"), allocate("y", size=8), op("d")),
            *(Free(buffer="y"), op("e"), Free(buffer="x"), allocate("late", size=12), op("f")),
        )
    )
    assert (peak.size, peak.operator.name) == (13, "d")
    assert peak.buffers == {"kept": Live(1, "f"), "x": Live(4, "e"), "y": Live(8, "d")}


@pytest.mark.parametrize(("last", "expected"), [([allocate("x")], (1, "b")), ([], (0, "a"))])
def test_a_peak_that_no_operator_follows_or_that_is_empty_still_has_one(last, expected):
    peak = peak_of(program(op("a"), op("b"), *last))
    assert (peak.size, peak.operator.name) == expected


def test_the_budget_is_exact_and_rounds_down():
    assert [budget(100, 0.29), budget(19, 0.1), budget(7, 0)] == [129, 20, 7]


@pytest.mark.parametrize("growth", [-1, True, "5%", float("nan")])
def test_growth_is_a_share(growth):
    with pytest.raises(InputError, match="max_memory_growth"):
        check_growth(growth)
