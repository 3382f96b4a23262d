"""How long a pipeline's actions and transfers last."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from numbers import Integral, Real

from schedproof.specs.errors import InputError
from schedproof.specs.text.prose import clipped, counted

#: Far past any time in any unit, and small enough that no sum of costs overflows.
MOST_COST = 10**15
#: The costs of one stage, in order.
PARTS = ("F", "I", "W")


@dataclass(frozen=True)
class PipelineCosts:
    """`stages[s]` is stage s's (F, I, W), in any one unit of time. A whole backward lasts I + W.

    What a stage hands to another rank arrives `transfer` later.
    """

    stages: Sequence[Sequence[float]]
    transfer: float = field(default=0, kw_only=True)
    #: The file that gave them, for errors.
    path: str = field(default="", kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        rows = _listed(self.stages, "stages must be a list with one [F, I, W] for each stage")
        if not rows:
            raise InputError("stages is empty; it needs one [F, I, W] for each stage")
        stages = tuple(_stage(number, row) for number, row in enumerate(rows))
        object.__setattr__(self, "stages", stages)
        object.__setattr__(self, "transfer", checked_cost(self.transfer, "transfer"))

    def of(self, stage: int, kind: str) -> float:
        """How long an action lasts. All but F, B, I and W only launch work."""
        forward, inputs, weights = self.stages[stage]
        return {"F": forward, "I": inputs, "W": weights, "B": inputs + weights}.get(kind, 0)

    def check_stages(self, stages: int, path: str = "") -> None:
        """Refuses costs that are for a pipeline of another length. `path` is that one's file."""
        if len(self.stages) != stages:
            cause = (
                f"the costs are for {counted(len(self.stages), 'stage')}, but "
                f"{path or 'the pipeline'} has {stages:,}; "
                "give one row for each stage, also where a rank has several"
            )
            raise InputError(
                f"{self.path}: {cause}" if self.path else cause, file=self.path or None
            )


def checked_cost(value: object, name: str) -> float:
    """A plain int or float, also for one of NumPy's."""
    if isinstance(value, Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = -inf if value < 0 else inf
        if 0 <= number <= MOST_COST:
            return int(number) if isinstance(value, Integral) else abs(number)  # -0.0
        shown = f"{number:g}"
    else:
        shown = clipped(repr(value), 40)
    raise InputError(f"{name} must be a number from 0 to {MOST_COST:.0e}, not {shown}")


def _stage(stage: int, row: object) -> tuple[float, ...]:
    demand = f"stage {stage} needs three costs, [F, I, W]"
    costs = _listed(row, demand)
    if len(costs) != len(PARTS):
        raise InputError(f"{demand}; got {len(costs):,}")
    return tuple(
        checked_cost(cost, f"stage {stage}'s {part}")
        for part, cost in zip(PARTS, costs, strict=True)
    )


def _listed(value: object, demand: str) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set):
        if getattr(value, "ndim", None) != 0:  # such an array or tensor only claims to be iterable
            return list(value)
        raise InputError(f"{demand}; got a single number")
    raise InputError(f"{demand}; got {type(value).__name__}")
