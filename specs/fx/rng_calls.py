"""The higher-order operators that call one operator, and manage the random generator around it.

Activation checkpointing saves the generator's state in the forward graph, and replays it in the
backward one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

SAVES, REPLAYS = "run_and_save_rng_state", "run_with_rng_state"
#: For each, the position of the operator. That one's own arguments follow it.
_POSITIONS = {SAVES: 0, REPLAYS: 1, "graphsafe_run_with_rng_state": 0, "run_dtensor_rng_op": 2}


class InnerCall(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def inner_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> InnerCall | None:
    """The call that the higher-order operator `name` makes, if it is one of these."""
    position = _POSITIONS.get(name, len(args))
    if position >= len(args):
        return None
    own = {key: value for key, value in kwargs.items() if key != "rng_state"}
    return InnerCall(args[position], tuple(args[position + 1 :]), own)
