"""What kept the pass from overlapping more: each doubt that made the simulated step longer.

The step is scheduled once more with only the conflicts that are sure. If that order is quicker, the
doubtful conflicts that it breaks are what held the pass back. That order is never used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from schedproof.core.overlap.list_scheduler import deadlines
from schedproof.core.overlap.step import Step
from schedproof.specs.fx.autograd import VERSION
from schedproof.specs.fx.batches import is_batch, unbatched
from schedproof.specs.fx.effects import unknown_effects
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.modes import MODES
from schedproof.specs.fx.sharing import SHARED
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.ranges import Ranges
from schedproof.specs.text.prose import listed

_BATCH = "a batch of sends and receives, which the pass never moves; trace it where it should start"


class Obstacle(StrEnum):
    """What keeps two nodes in order. Where several do, a `HoldUp` names the first of these."""

    UNMODELLED = "unmodelled"
    UNKNOWN_OPERATOR = "unknown-operator"
    MODE = "mode"
    WIDENING = "widening"
    SHARED_INPUTS = "shared-inputs"
    AUTOGRAD = "autograd"


@dataclass(frozen=True, kw_only=True)
class HoldUp:
    """One missing fact that cost overlap. `str(hold_up)` says it in a sentence."""

    obstacle: Obstacle
    #: The launches that could have started sooner, or had more work before their waits.
    collectives: tuple[str, ...]
    #: The first two nodes that it keeps in order, or the one node that is not modelled.
    nodes: tuple[str, ...]
    #: The missing fact, and what to do about it.
    reason: str
    #: The source locations of `nodes`, for those that have one.
    where: dict[str, str] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        names = [
            f"{name} ({self.where[name]})" if name in self.where else name for name in self.nodes
        ]
        if self.obstacle is Obstacle.UNMODELLED:
            return f"nothing was moved because of {names[0]}: {self.reason}"
        return (
            f"{listed(self.collectives)} lost overlap, since {names[1]} stays below {names[0]}: "
            f"their order depends on {self.reason}"
        )


def unmodelled(footprints: Sequence[Footprint]) -> list[HoldUp]:
    """One for each operator with which no order is proved."""
    stoppers = [each for each in footprints if each.effects.unmodelled]
    if not stoppers:
        return []
    # A batch is one unknown call here, but `verify` knows those that it can take apart.
    whole = {node.name for node in unbatched([each.node for each in footprints])}
    firsts: dict[str, Footprint] = {}
    for each in stoppers:
        if each.node.name in whole:
            firsts.setdefault(each.effects.callee(each.node), each)
    launches = [each for each in footprints if each.effects.launch is not None]
    remedy = "take it out of the graph, or trace it down to functional collectives"
    return [
        _hold_up(
            Obstacle.UNMODELLED, f"{callee} cannot be modelled yet; {remedy}", [first], launches
        )
        for callee, first in firsts.items()
    ]


def broken_doubts(step: Step, sure: Step, order: Sequence[int]) -> list[HoldUp]:
    """`order` is a schedule of `sure`, which is `step` with only the sure conflicts."""
    position = {index: place for place, index in enumerate(order)}
    due, last_wait = deadlines(step), _last_waits(step, position)
    ranges = Ranges(a for each in step.footprints for a in (*each.accesses, *each.transfer))
    pairs: dict[tuple[Obstacle, str], tuple[int, int]] = {}
    launches: dict[tuple[Obstacle, str], set[int]] = {}
    for later, above in enumerate(step.above):
        for earlier in sorted(above - sure.above[later]):
            if position[earlier] < position[later]:
                continue
            held = set()
            if due[later] in step.transfers and position[due[later]] < position[earlier]:
                held.add(due[later])
            if (wait := last_wait[earlier]) is not None and position[later] < position[wait]:
                held.update(step.awaited[wait])
            if held and (doubts := list(_doubts(step, ranges, earlier, later))):
                doubt = min(doubts, key=lambda each: (list(Obstacle).index(each[0]), len(each[1])))
                pairs.setdefault(doubt, (earlier, later))
                launches.setdefault(doubt, set()).update(held)
    # Declaring a batch's effects would not help.
    batches = {
        unknown_effects([each.node.operator]) for each in step.footprints if is_batch(each.node)
    }
    return [
        _hold_up(
            obstacle,
            _BATCH if cause in batches else cause,
            [step.footprints[index] for index in pair],
            [step.footprints[index] for index in sorted(launches[obstacle, cause])],
        )
        for (obstacle, cause), pair in pairs.items()
    ]


def _last_waits(step: Step, position: dict[int, int]) -> list[int | None]:
    """For each node: of the waits that it is or must follow, the one with the latest position."""
    found: list[int | None] = []
    for index, above in enumerate(step.above):
        waits = [wait for other in above if (wait := found[other]) is not None]
        if index in step.awaited:
            waits.append(index)
        found.append(max(waits, key=position.__getitem__, default=None))
    return found


def _doubts(step: Step, ranges: Ranges, earlier: int, later: int) -> Iterator[tuple[Obstacle, str]]:
    """The widenings by which the two nodes conflict."""
    opaque = any(step.footprints[index].effects.opaque for index in (earlier, later))
    by_buffer: dict[str, list[Access]] = {}
    for access in _accesses(step, later):
        by_buffer.setdefault(access.place.buffer, []).append(access)
    for one, mode in _accesses(step, earlier):
        for other, other_mode in by_buffer.get(one.buffer, ()):
            apart = one.region.stop <= other.region.start or other.region.stop <= one.region.start
            if not apart and (mode != Mode.READ or other_mode != Mode.READ):
                for widening in filter(None, map(ranges.widening, (one, other))):
                    yield _obstacle(one.buffer, opaque=opaque), widening.cause


def _accesses(step: Step, index: int) -> list[Access]:
    ended = [step.footprints[launch].transfer for launch in step.awaited.get(index, ())]
    own = step.footprints[index]
    return [access for each in (own.accesses, own.transfer, *ended) for access in each]


def _obstacle(buffer: str, *, opaque: bool) -> Obstacle:
    if buffer in MODES:
        return Obstacle.MODE
    if buffer == SHARED:
        return Obstacle.SHARED_INPUTS
    if buffer.startswith(VERSION):
        return Obstacle.AUTOGRAD
    return Obstacle.UNKNOWN_OPERATOR if opaque else Obstacle.WIDENING


def _hold_up(
    obstacle: Obstacle, reason: str, nodes: Sequence[Footprint], launches: Sequence[Footprint]
) -> HoldUp:
    return HoldUp(
        obstacle=obstacle,
        collectives=tuple(each.node.name for each in launches),
        nodes=tuple(each.node.name for each in nodes),
        reason=reason,
        where={each.node.name: line for each in nodes if (line := each.node.source_line())},
    )
