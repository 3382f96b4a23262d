"""Costs, rates, shares and seconds, as callers give them."""

import math
from typing import Any


def is_amount(value: Any) -> bool:
    """Whether it is a number of at least 0 that a finite float can hold."""
    try:
        return math.isfinite(value) and bool(value >= 0)
    except (OverflowError, TypeError):
        return False
