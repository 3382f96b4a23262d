"""What the pass gained in the simulator, and which of its own rules kept it from gaining more.

To price a rule, the step is scheduled once more without it. That order is never used.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from enum import StrEnum

from schedproof.core.overlap.hold_ups import HoldUp
from schedproof.core.overlap.list_scheduler import deadlines, list_schedule
from schedproof.core.overlap.step import Step, successors
from schedproof.specs.text.prose import byte_size, counted, figure

#: The share of the step that a rule must cost to be worth a sentence.
_WORTH_SAYING = 0.01
_HOLD_UPS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Simulated:
    """One order of a graph, as the simulator runs it."""

    step: float
    #: The part of the step in which nothing computes, since all waits for communication.
    exposed: float
    #: The most bytes that are live at once.
    peak: int


class PassRule(StrEnum):
    MEMORY_BUDGET = "memory-budget"
    LAUNCH_ORDER = "launch-order"


@dataclass(frozen=True, kw_only=True)
class Restraint:
    """A rule that the pass keeps, and the order that it found without that rule."""

    rule: PassRule
    without: Simulated


@dataclass(frozen=True, kw_only=True)
class Bucketing:
    """How many launches a rank has with its buckets, and what kept them from being fewer."""

    before: int
    after: int
    #: With buckets of any size.
    fewest: int
    #: The least limit in bytes that cut a bucket short, if any did.
    limit: int | None
    #: The bytes of the largest tensor that could be in such a bucket.
    largest: int

    def __str__(self) -> str:
        said = f"buckets take {self.before:,} launches down to {self.after:,}"
        if self.after == self.before:
            said = f"no bucket was formed of {counted(self.before, 'transfer')}"
        if self.limit is not None:
            pairs = f" ({self.largest} lets any two tensors share a launch)"
            return (
                f"{said}; their limit of {byte_size(self.limit)} held back more: without one, "
                f"there would be {self.fewest:,}. On all ranks, set a larger bucket_bytes"
                f"{pairs if self.largest > self.limit else ''}, and a larger max_memory_growth if "
                "they then do not fit"
            )
        if self.after == self.before:
            return (
                f"{said}: no two of a kind that is turned on have one group, dtype and reduction, "
                "static sizes, and no need of each other"
            )
        return said


@dataclass(frozen=True, kw_only=True)
class Gain:
    """What the overlap pass gained, all of it simulated. `str(gain)` says it in a sentence."""

    before: Simulated
    after: Simulated
    #: "us" under the built-in costs, and empty under a `cost` of the caller's own.
    unit: str
    #: The missing facts that cost overlap.
    held_back: tuple[HoldUp, ...] = ()
    restraints: tuple[Restraint, ...] = ()
    #: None if bucketing is off, and after `run_ranks`, which tries the sizes itself.
    bucketing: Bucketing | None = None

    def __str__(self) -> str:
        old, new = self.before, self.after
        if old == new:
            return f"no simulated gain: {described(new, self.unit)}"
        share = 1 - new.step / old.step if old.step else 0
        return (
            f"the simulated step goes from {self._time(old.step)} to {self._time(new.step)} "
            f"({abs(share):.0%} {'longer' if share < -1e-9 else 'shorter'}), its exposed "
            f"communication from {self._time(old.exposed)} to {self._time(new.exposed)}, and its "
            f"peak memory from {byte_size(old.peak)} to {byte_size(new.peak)}"
        )

    def notes(self) -> list[str]:
        """For a report: the gain, and then what held back more."""
        notes = [str(self), *hold_up_notes(self.held_back), *map(self._price, self.restraints)]
        return [*notes, str(self.bucketing)] if self.bucketing else notes

    def _price(self, restraint: Restraint) -> str:
        step, peak = self._time(restraint.without.step), byte_size(restraint.without.peak)
        if restraint.rule is PassRule.MEMORY_BUDGET:
            return (
                f"the memory budget held back more: without one, the simulated step takes {step} "
                f"at a peak of {peak}; raise max_memory_growth to allow that"
            )
        return (
            f"the order of the launches held back more: in another, the simulated step takes "
            f"{step}; a pass that sees one rank keeps that order, so that ranks cannot diverge"
        )

    def _time(self, time: float) -> str:
        return _time(time, self.unit)


def described(run: Simulated, unit: str) -> str:
    return (
        f"the step takes {_time(run.step, unit)}, of which {_time(run.exposed, unit)} is exposed "
        f"communication, at a peak memory of {byte_size(run.peak)}"
    )


def hold_up_notes(held_back: Sequence[HoldUp]) -> list[str]:
    notes = list(map(str, held_back[:_HOLD_UPS_SHOWN]))
    if rest := len(held_back) - len(notes):
        notes.append(f"the pass's held_back lists {rest:,} more")
    return notes


def simulated(step: Step, order: Sequence[int] | None = None) -> Simulated:
    """With no order, that of the graph as it was given."""
    order = range(len(step.nodes)) if order is None else order
    time = step.time(order)
    # A blocking collective holds the compute stream, but computes nothing.
    exposed = time - sum(work for at, work in enumerate(step.work) if at not in step.transfers)
    # The same times, added in another order, differ in their last bits.
    return Simulated(step=time, exposed=exposed * (exposed > 1e-9 * time), peak=step.peak(order))


def restraints(
    step: Step, after: Simulated, limit: int | None, *, launches_fixed: bool = True
) -> tuple[Restraint, ...]:
    """`after` is the order chosen for `step`, within `limit` bytes."""
    goal = after.step * (1 - _WORTH_SAYING)
    if step.bound() >= goal:
        return ()
    return tuple(
        Restraint(rule=rule, without=simulated(step, order))
        for rule, order in _orders_without(step, limit, launches_fixed=launches_fixed)
        if step.time(order) < goal
    )


def _orders_without(
    step: Step, limit: int | None, *, launches_fixed: bool
) -> Iterator[tuple[PassRule, list[int]]]:
    if limit is not None:
        order = list_schedule(step, deadlines(step), None, overrun=1.0)
        if step.peak(order) > limit:
            yield PassRule.MEMORY_BUDGET, order
    if launches_fixed and len(step.transfers) > 1:
        free = copy(step)
        free.above, free.below = step.conflicts, successors(step.conflicts)
        if (due := _deadlines_by_readiness(free)) is not None:
            yield PassRule.LAUNCH_ORDER, list_schedule(free, due, limit, overrun=1.0)


def _deadlines_by_readiness(step: Step) -> list[int] | None:
    """As `deadlines`, with launches ranked by how soon each could start. None if they are so."""
    ready: list[float] = []
    ended: list[float] = []
    for index, above in enumerate(step.above):
        ready.append(max([ended[other] for other in above], default=0.0))
        ended.append(ready[index] + step.work[index] + step.transfers.get(index, ("", 0.0))[1])
    ranked = sorted(step.transfers, key=ready.__getitem__)
    if ranked == list(step.transfers):
        return None
    due = [len(ranked)] * len(ready)
    for rank, launch in enumerate(ranked):
        due[launch] = rank
    for index in reversed(range(len(due))):
        for other in step.above[index]:
            due[other] = min(due[other], due[index])
    return due


def _time(time: float, unit: str) -> str:
    if unit == "us" and time >= 1e4:
        time, unit = time / 1e3, "ms"
    return f"{figure(time)} {unit}".rstrip()
