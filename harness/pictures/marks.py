"""What is drawn for a finding: the bars that it names, and the arrows that its evidence gives."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from schedproof.pictures.layout import Chart, State
from schedproof.specs.blame import Blame, Reordered
from schedproof.specs.evidence import MOST_TASKS, Evidence, Overtaking, UnlikePosts, WaitCycle
from schedproof.specs.report import Finding

_MOST_BARS = 200


class Arrow(NamedTuple):
    source: int
    target: int
    #: Completes "the source ... the target".
    verb: str


class Marks(NamedTuple):
    bars: list[int]
    links: list[Arrow]
    #: Those of `bars` whose move causes the finding.
    blamed: list[int]


def marks_of(finding: Finding, layout: Chart) -> Marks:
    """`layout` may be the baseline's, so a task that it lacks is passed over."""
    names = [*finding.tasks, *(finding.evidence.tasks if finding.evidence else ())]
    if isinstance(finding.evidence, WaitCycle):
        # A baseline that runs has no arrows to mark these.
        names += (link.owed_by for link in finding.evidence.links[:MOST_TASKS])
    blamed = _bars(finding.blame.tasks if finding.blame else (), layout)
    arrows = [*_arrows(finding.evidence, layout), *_former_orders(finding.blame, layout)]
    ends = [bar for arrow in arrows for bar in (arrow.source, arrow.target)]
    return Marks(list(dict.fromkeys(_bars(names, layout) + ends + blamed)), arrows, blamed)


def _bars(names: Iterable[str], layout: Chart) -> list[int]:
    return [bar for name in dict.fromkeys(names) for bar in layout.bars_of(name)][:_MOST_BARS]


def _former_orders(blame: Blame | None, layout: Chart) -> Iterator[Arrow]:
    """Each order that the change has turned round, in the chart that still has it."""
    for each in blame.differences if blame else ():
        if isinstance(each, Reordered):
            pair = (each.task, each.other) if each.before else (each.other, each.task)
            for arrow in _pair(layout, *pair, "stood before"):
                one_row = layout.row[arrow.source] == layout.row[arrow.target]
                if one_row and arrow.source < arrow.target:
                    yield arrow


def _arrows(evidence: Evidence | None, layout: Chart) -> Iterator[Arrow]:
    match evidence:
        case WaitCycle():
            yield from _cycle(evidence, layout)
        case Overtaking(tasks=(first, second)):
            verb = "races with" if evidence.is_race else "must precede"
            yield from _pair(layout, first, second, verb)
        case UnlikePosts(tasks=(first, second)):
            yield from _pair(layout, first, second, "does not match")


def _pair(layout: Chart, first: str, second: str, verb: str) -> Iterator[Arrow]:
    sources, targets = layout.bars_of(first), layout.bars_of(second)
    if sources and targets:
        yield Arrow(sources[0], targets[0], verb)


def _cycle(cycle: WaitCycle, layout: Chart) -> Iterator[Arrow]:
    """From each stopped task to the one that owes it a signal, and on to what holds that one up."""
    for link in cycle.links[:MOST_TASKS]:
        bars = [layout.bars_of(name) for name in (link.task, link.owed_by, link.behind)]
        if not all(bars):
            continue
        waiter, owing, head = (each[0] for each in bars)
        stops = layout.state[waiter] == layout.state[head] == State.STOPPED
        # In the baseline's pane the same tasks may run, or stand in another order.
        if stops and layout.row[owing] == layout.row[head] and owing >= head:
            yield Arrow(waiter, owing, "waits for")
            if owing != head:
                yield Arrow(owing, head, "stands behind")
