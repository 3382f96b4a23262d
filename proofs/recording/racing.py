"""Lists the pairs of a rank's uses that race.

The engines decide whether there is a race, but may stop at the first few. This lists enough pairs
for every cause to be among them: with these ordered, none is left, which an engine then confirms.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.ranges import Range, Ranges
from schedproof.specs.recording.issued import Issued
from schedproof.specs.recording.race_program import RaceProgram


class RacingPair(NamedTuple):
    #: In the order in which the rank issued them.
    first: Issued
    first_mode: int
    then: Issued
    then_mode: int
    buffer: str
    #: If they may not really overlap: what that depends on.
    widened: str
    #: Another thread has seen the first end, so a lock that no event shows might order the two.
    across_threads: bool


def racing_pairs(races: RaceProgram) -> Iterator[RacingPair]:
    """In the order of their later uses. Of one site's equal uses on a queue, only the last."""
    ranges = Ranges(access for each in races.issued for access in each.accesses)
    #: By buffer and queue, with the latest last.
    uses: dict[str, dict[str, dict[tuple[int, Access], Issued]]] = defaultdict(dict)
    hosts: dict[str, Issued] = {}
    for then in races.issued:
        if then.lane == then.thread:
            hosts[then.thread] = then
        for access in then.accesses:
            place, mode = access
            queues = uses[place.buffer]
            for earlier in queues.values():
                for (_, (other, other_mode)), first in reversed(earlier.items()):
                    if first.ends_by(then):
                        break
                    if Mode.WRITE in (mode, other_mode) and _overlap(ranges.most, place, other):
                        widening = ranges.widening(place) or ranges.widening(other)
                        sure = not widening or _overlap(ranges.least, place, other)
                        cause = widening.cause if widening and not sure else ""
                        seen = any(map(first.ends_by, hosts.values()))
                        yield RacingPair(first, other_mode, then, mode, place.buffer, cause, seen)
            own, key = queues.setdefault(then.queue, {}), (then.act.site.site, access)
            own.pop(key, None)
            own[key] = then


def _overlap(bound: Callable[[Place], list[Range]], one: Place, other: Place) -> bool:
    return any(
        buffer == its and max(start, low) < min(stop, high)
        for buffer, start, stop in bound(one)
        for its, low, high in bound(other)
    )
