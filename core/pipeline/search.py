"""The quickest pipeline that we can find. Nothing here is trusted: the caller proves the rows.

The search anneals from the best list schedule and from the best standard schedule, since either may
lead further, and then from the best that it has. It stops early if it meets the lower bound. Its
effort is counted in passes and never in seconds, so the same input always gives the same rows.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf, isclose
from random import Random

from schedproof.core.pipeline.annealing import anneal
from schedproof.core.pipeline.bound import lower_bound
from schedproof.core.pipeline.listing import first_rules, list_schedule, varied
from schedproof.core.pipeline.standard import StandardSchedule, standard_schedules
from schedproof.core.pipeline.workload import ActionOrder, Workload
from schedproof.specs.pipeline.actions import Action
from schedproof.specs.pipeline.costs import PipelineCosts

#: How many actions list scheduling and annealing place, over all their passes.
_LISTED, _SWEPT = 3_000_000, 12_000_000
#: Runs of annealing from each start, and then from the best so far.
_FRESH_RUNS, _FURTHER_RUNS = 2, 4
_REPORTS = 50


@dataclass(frozen=True, kw_only=True)
class FoundPipeline:
    #: A standard schedule's own, unless something quicker was found. A stage whose W costs nothing
    #: has whole backwards either way.
    rows: list[list[Action]]
    makespan: float
    #: No schedule within the limit is quicker than this.
    bound: float
    #: The quickest standard schedule within the limit.
    standard: StandardSchedule | None


def search_pipeline(
    costs: PipelineCosts,
    *,
    ranks: int,
    microbatches: int,
    placement: str = "loop",
    memory: int | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> FoundPipeline:
    """`progress` is given the share of the search that is done, and the best makespan so far."""
    work = Workload(
        costs, ranks=ranks, microbatches=microbatches, placement=placement, memory=memory
    )
    bound = lower_bound(work)
    fitting = [each for each in standard_schedules(work) if each.figures.peak <= work.limit]
    standard = min(fitting, key=lambda s: (s.figures.makespan, s.figures.peak), default=None)
    makespan, found = standard.figures.makespan if standard else inf, None

    if _is_quicker(bound, makespan):
        search, reported = _Search(work), -1
        for done, (time, order) in enumerate(search.orders(standard.order if standard else None)):
            if _is_quicker(time, makespan):
                makespan, found = time, order
            if progress and (due := done * _REPORTS // search.passes) > reported:
                reported = due
                progress(done / search.passes, makespan)
            if not _is_quicker(bound, makespan):
                break
    if progress:
        progress(1.0, makespan)

    if found is None:
        assert standard, "list scheduling always finds an order"
        rows = standard.rows()
    else:
        rows = work.rows(found)
    return FoundPipeline(
        rows=[_without_free_splits(row, costs) for row in rows],
        makespan=makespan,
        bound=makespan if _is_same(bound, makespan) else bound,
        standard=standard.figures if standard else None,
    )


def _without_free_splits(row: list[Action], costs: PipelineCosts) -> list[Action]:
    """A W of 0 is how costs say that a backward is never split, as DDP needs.

    A B in the place of the I takes as long and frees sooner, and nothing waits for the W.
    """
    joined = []
    for action in row:
        if action.kind in ("F", "B") or costs.of(action.stage, "W"):
            joined.append(action)
        elif action.kind == "I":
            joined.append(action._replace(kind="B"))
    return joined


def _is_same(time: float, other: float) -> bool:
    """Sums of the same fractions differ in their last bits when taken in another order."""
    return isclose(time, other, rel_tol=1e-10)


def _is_quicker(time: float, other: float) -> bool:
    return time < other and not _is_same(time, other)


class _Search:
    def __init__(self, work: Workload) -> None:
        self._work = work
        # Choosing one action looks at every rank and at each of its stages. A small pipeline has
        # few orders, and needs fewer passes than the effort would allow.
        choice = 1 + work.ranks // 32 + work.stages // work.ranks // 4
        self._rules = max(6, min(_LISTED // (work.size * choice), 4 * work.size))
        runs = 2 * _FRESH_RUNS + _FURTHER_RUNS
        self._sweeps = max(10, min(_SWEPT // (work.size * runs), 4 * work.size))
        self.passes = self._rules + runs * self._sweeps
        # One of these steps is about twice the work of one in the checker's kernels.
        self._effort = 2 * self.passes * work.size

    def orders(self, standard: ActionOrder | None) -> Iterator[tuple[float, ActionOrder]]:
        """One makespan and its order for each pass."""
        best = yield from self._listed()
        starts = [best[1], best[1] if standard is None else standard] * _FRESH_RUNS
        for run in range(len(starts) + _FURTHER_RUNS):
            start = starts[run] if run < len(starts) else best[1]
            for found in anneal(
                self._work, start, sweeps=self._sweeps, run=run, effort=self._effort
            ):
                yield found
            if found[0] <= best[0]:
                best = found

    def _listed(self) -> Generator[tuple[float, ActionOrder], None, tuple[float, ActionOrder]]:
        """Tries the first rules with up to half of its passes, and then varies the best."""
        rules, random = list(islice(first_rules(self._work), self._rules // 2)), Random(0)
        best_rule, best = rules[0], None
        for count in range(self._rules):
            rule = rules[count] if count < len(rules) else varied(best_rule, random)
            found = list_schedule(self._work, rule, self._effort)
            if best is None or found[0] <= best[0]:
                best_rule, best = rule, found
            yield found
        assert best
        return best
