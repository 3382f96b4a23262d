"""Checks a task graph for each count of workers, and for every iteration.

Two iterations stand for all
----------------------------
Say that an iteration is *closed* if all its tasks finish before the scheduler prepares the next
batch. `dependencies` asks that of each plan, and the other proofs are withdrawn without it. If the
iterations before k are closed, then k starts with empty queues, and with each counter at k - 1
times its event's supply S. So it runs as a plan of its own, in which a wait for a threshold T needs
kT - (k - 1)S more triggers, or none.

- If T > S, the first iteration hangs.
- If T = S, every iteration has the same wait. So it is with the launch and the end, since either
  never fires, or the first iteration is not closed, if T is anything else.
- If T < S, the wait shrinks with each iteration, and from some iteration on it is no wait at all.

A smaller wait only adds runs. So if the first iteration does not deadlock, none does. And if the
iteration in which all those waits have gone is closed and keeps its order, so do all, by induction.
Where no wait shrinks, the two are the same plan.

One plan may stand for all counts of workers
--------------------------------------------
Queues only take runs away, so an order that holds when each task has a worker to itself holds under
any dealing. A dealing could still deadlock, but not if each task waits only for tasks that come
before it in the file. Each queue is in that order too, so the tasks can then run in it. A graph
that fails either test is checked with the queues of each count.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from schedproof.proofs.blame import wants_blame
from schedproof.proofs.mirage.doubts import RuntimeDoubt, doubts, foreign
from schedproof.proofs.mirage.merging import merged
from schedproof.proofs.mirage.wording import TaskGraphWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.plan.coverage import coverage
from schedproof.proofs.problem import Problem
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import PLAN, amend, unknown, withdraw
from schedproof.specs.errors import InputError
from schedproof.specs.mirage.file import MOST_WORKERS
from schedproof.specs.mirage.graph import BEGIN, WORKER_COUNTS, TaskGraph
from schedproof.specs.mirage.lowering import LoweredPair
from schedproof.specs.plan import Plan
from schedproof.specs.report import Report, Verdict, conjunction
from schedproof.specs.text.prose import counted


def task_graph_plan(graph: TaskGraph, workers: int | None) -> Plan:
    """The first iteration, with the first count of workers that is checked."""
    count = _counts(graph, workers)[0]
    if reason := foreign(graph):
        raise InputError(f"this task graph has no timeline to draw: {reason}")
    return LoweredPair(graph).subject.plan(count)


def check_task_graph(
    graph: TaskGraph, against: TaskGraph | None, settings: Settings, workers: int | None
) -> Report:
    report = _check(graph, against, settings, workers)
    if not report.findings or settings.verdicts_only:
        return report
    from schedproof.proofs.hints.mirage import with_task_graph_edits

    return with_task_graph_edits(
        report, graph, lambda copy: _check(copy, against, settings.for_copies(), workers)
    )


def _check(
    graph: TaskGraph, against: TaskGraph | None, settings: Settings, workers: int | None
) -> Report:
    counts = _counts(graph, workers)
    reason = foreign(graph)
    if against and not reason and (theirs := foreign(against)):
        reason = f"in the baseline, {theirs}"
    if reason:
        return Report(claims=[unknown(claim, reason) for claim in PLAN])

    lowered = LoweredPair(graph, against)
    report, stop = _for_any_dealing(lowered, settings), ""
    if report is None:
        report, stop = _for_each_dealing(lowered, counts, settings)
    for doubt in _doubts(lowered, report, counts, settings):
        report = withdraw(report, doubt.claims, doubt.reason, refutations=doubt.refutations)
    if stop:
        report = withdraw(report, ["deadlock-free"], stop)
    notes = list(report.notes)
    if graph.queues is not None and workers not in (None, len(graph.queues)):
        notes.append(f"the file has its own {len(graph.queues)} queues, so workers is not used")
    assumptions = [*_assumptions(lowered, max(counts)), *report.assumptions]
    return replace(report, notes=notes, assumptions=assumptions)


def _counts(graph: TaskGraph, workers: int | None) -> tuple[int, ...]:
    if workers is not None and (type(workers) is not int or not 1 <= workers <= MOST_WORKERS):
        raise InputError(
            f"workers must be a whole number from 1 to {MOST_WORKERS}, not {workers!r}"
        )
    if graph.queues is not None:
        return (len(graph.queues),)
    return WORKER_COUNTS if workers is None else (workers,)


def _iterations(graph: TaskGraph) -> list[int]:
    """The first, and the first in which every wait that shrinks has gone."""
    threshold, supply = graph.thresholds[graph.short_events], graph.supply[graph.short_events]
    return sorted({1, int((-(-supply // (supply - threshold))).max(initial=1))})


def _waits_only_for_earlier_tasks(graph: TaskGraph) -> bool:
    position, triggered, awaited = (
        np.arange(len(graph.tasks)),
        graph.triggered.event,
        graph.awaited.event,
    )
    last_giver = np.full(len(graph.events), -1)
    np.maximum.at(last_giver, triggered[triggered >= 0], position[triggered >= 0])
    return bool((last_giver[awaited] < position)[awaited >= 0].all())


def _for_any_dealing(lowered: LoweredPair, settings: Settings) -> Report | None:
    """The proof that needs no queues, if there is one."""
    both = [each.graph for each in (lowered.subject, lowered.baseline) if each]
    for graph in both:
        if graph.queues or len(graph.short_events) or not _waits_only_for_earlier_tasks(graph):
            return None
    plan = lowered.subject.unqueued()
    baseline = lowered.baseline.unqueued() if lowered.baseline else None
    checked = plan if baseline else merged(plan, lowered.subject.likeness())
    report = check_plan(checked, against=baseline, settings=settings)
    if report.verdict is not Verdict.PROVED:
        return None
    tasks = counted(len(both[0].tasks) - BEGIN, "task")
    covered = coverage(Problem(plan)) | {
        "permutation": f"{tasks}, dealt to any number of workers"
        + (", against the baseline's" if baseline else ""),
        "dependencies": "each iteration ends after all its tasks"
        + (", and the baseline's order of conflicting tasks" if baseline else ""),
    }
    return amend(report, [replace(report.claim(name), covered=covered[name]) for name in covered])


def _for_each_dealing(
    lowered: LoweredPair, counts: tuple[int, ...], settings: Settings
) -> tuple[Report, str]:
    """Stops at the first refuted plan, so as to tell a fault once, and says if any were left."""
    graph = lowered.subject.graph
    cases = [(workers, iteration) for iteration in _iterations(graph) for workers in counts]
    reports = []
    for workers, iteration in cases:
        plan = lowered.subject.plan(workers, iteration)
        report = check_plan(
            plan,
            against=lowered.baseline.plan(workers) if lowered.baseline else None,
            settings=settings,
            wording=TaskGraphWording(graph),
        )
        if lowered.baseline and wants_blame(report, settings):
            from schedproof.proofs.blame.plans import with_plan_blame

            # Each iteration has its own counts, which are no part of the change.
            baseline = lowered.baseline.plan(workers, iteration)
            report = with_plan_blame(report, plan, baseline, settings)
        source = f"iteration {iteration:,} on {counted(workers, 'worker')}"
        reports.append(replace(report, source=source))
        if report.verdict is Verdict.REFUTED:
            break
    stop = f"the check stopped at the fault of {reports[-1].source}"
    return amend(conjunction(reports), []), stop if len(reports) < len(cases) else ""


def _doubts(
    lowered: LoweredPair, report: Report, counts: tuple[int, ...], settings: Settings
) -> Iterator[RuntimeDoubt]:
    graph, baseline = lowered.subject.graph, lowered.baseline
    found = list(doubts(lowered.subject, counts))
    if lowered.unlisted:
        found.append(RuntimeDoubt(("race-free",), lowered.unlisted))
    if graph.queues is not None and report.claim("race-free").verdict is Verdict.PROVED:
        alone = check_plan(lowered.subject.unqueued(_iterations(graph)[-1]), settings=settings)
        if alone.claim("race-free").verdict is not Verdict.PROVED:
            reason = "it may rest on the order of a queue, and a v2 worker overlaps its tasks"
            found.append(RuntimeDoubt(("race-free",), reason))
    yield from found
    if baseline:
        # The order of conflicting tasks is known no better than their conflicts are.
        theirs = [
            doubt._replace(reason=f"in the baseline, {doubt.reason}")
            for doubt in doubts(baseline, counts)
        ]
        for doubt in (*found, *theirs):
            yield doubt._replace(claims=("dependencies",))
    if graph.queues is None and report.claim("dependencies").verdict is not Verdict.PROVED:
        reason = "an iteration is not shown to end after all its tasks, so the next may overlap it"
        yield RuntimeDoubt(("deadlock-free",), reason)


def _assumptions(lowered: LoweredPair, workers: int) -> Iterator[str]:
    graph = lowered.subject.graph
    yield "the kernels are those of Mirage at de8745d9, and tensors of two names do not overlap"
    yield "each task's variant was compiled for the shapes that the file gives it"
    if lowered.by_request:
        yield "each request has rows of attention's output, and pages of the KV cache, of its own"
    if graph.queues is not None:
        yield "the v2 runtime runs the file's queues, and its use of shared memory is sound"
    elif len(graph.launched) < workers:
        yield "a scheduler that has no task to deal still sees the launch before the graph's end"
