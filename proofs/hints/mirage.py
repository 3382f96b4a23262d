"""Edits of a Mirage task graph. A task waits for one event, so none gets a second wait."""

from collections.abc import Callable, Iterator

from schedproof.proofs.hints.search import LOWERED, Editor, with_edits
from schedproof.specs.edits import Edit, Edits, SetFields
from schedproof.specs.evidence import Misfit, Misfits, Overtaking, Starvation
from schedproof.specs.mirage.graph import BEGIN, LAUNCH, TaskGraph
from schedproof.specs.mirage.lowering import NEXT_BATCH, position_of
from schedproof.specs.report import Finding, Report

_EVENT = "event "


def with_task_graph_edits(
    report: Report, graph: TaskGraph, check: Callable[[TaskGraph], Report]
) -> Report:
    editor = Editor(candidates=_candidates, edited=_edited, check=check)
    return with_edits(report, graph, editor, tasks=LOWERED * len(graph.tasks))


def _candidates(graph: TaskGraph, finding: Finding) -> Iterator[Edits]:
    def counting_all(event: int) -> SetFields:
        return SetFields(f"{_EVENT}{event}", (("num_triggers", int(graph.supply[event])),))

    match finding.evidence:
        case Misfits(how=Misfit.UNQUEUED | Misfit.REPEATED) if graph.queues is None:
            fields = ("first_task_id", BEGIN + 1), ("last_task_id", len(graph.tasks))
            yield (SetFields(f"{_EVENT}{LAUNCH}", fields),)
        case Starvation(stops=stops) if (event := stops[0].event.removeprefix(_EVENT)).isdigit():
            yield (counting_all(int(event)),)
        case Overtaking() if graph.early_events:
            yield tuple(map(counting_all, graph.early_events))
        case Overtaking(held=held, other=other) as seen if NEXT_BATCH not in seen.tasks:
            ways = [(held.task, other.task), (other.task, held.task)]
            for first, then in ways if seen.is_race else ways[:1]:
                if graph.triggered.event[giver := position_of(first)] >= 0:
                    event_id = graph.tasks[giver].trigger_event
                    yield (SetFields(then, (("dependent_event", event_id),)),)


def _edited(graph: TaskGraph, edit: Edit) -> TaskGraph:
    assert isinstance(edit, SetFields)
    if not edit.owner.startswith(_EVENT):
        return graph.with_dependent_event(position_of(edit.owner), edit.fields[0][1])
    return graph.with_event(int(edit.owner.removeprefix(_EVENT)), dict(edit.fields))
