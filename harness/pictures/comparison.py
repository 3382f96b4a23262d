"""What changed from the baseline's chart to the subject's."""

from dataclasses import replace

import numpy as np

from schedproof.pictures.layout import Chart
from schedproof.specs.pipeline import lowering
from schedproof.specs.plan.columns import Ints
from schedproof.specs.plan.moves import moved_tasks
from schedproof.specs.ranks import program
from schedproof.specs.text.prose import counted, duration

#: Ends the id of a launch's transfer in the picture of a graph's step.
TRANSFER = "'s transfer"


def with_moves(charts: dict[str, Chart]) -> dict[str, Chart]:
    """Marks what moved, in a baseline and its subject. A chart alone stays as it is."""
    *earlier, after = charts.values()
    if not earlier:
        return charts
    moved = [id for id in moved_tasks(after.plan, earlier[0].plan) if not _follows(id, after)]
    return {title: replace(chart, moved=_bars(moved, chart)) for title, chart in charts.items()}


def _bars(ids: list[str], chart: Chart) -> Ints:
    tasks = [task for task in map(chart.task_of, ids) if task is not None]
    return np.flatnonzero(np.isin(chart.task, tasks))


def _follows(id: str, chart: Chart) -> bool:
    """A transfer that a lowering has made goes where its launch takes it. Nobody moves it."""
    suffixes = (lowering.TRANSFER, program.TRANSFER, TRANSFER)
    launches = (id.removesuffix(suffix) for suffix in suffixes if id.endswith(suffix))
    return any(chart.task_of(launch) is not None for launch in launches)


def moved_count(chart: Chart) -> int | None:
    """None without a baseline. A repeated task counts once."""
    return None if chart.moved is None else len(set(chart.task[chart.moved].tolist()))


def comparison(charts: dict[str, Chart]) -> str:
    """Such as "2 tasks moved; the makespan goes from 40 to 38 (-5%)". Empty without a baseline."""
    *earlier, after = charts.values()
    count = moved_count(after)
    if count is None:
        return ""
    moves = counted(count, "task") if count else "no task"
    return f"{moves} moved; {_makespans(earlier[0].timeline.makespan, after.timeline.makespan)}"


def timing(charts: dict[str, Chart]) -> str:
    """For the terminal. Empty for a lone chart that has no costs or does not finish."""
    *earlier, chart = charts.values()
    if earlier:
        costless = all(each.plan.costs is None for each in charts.values())
        return f"simulated{', with each task lasting 1' * costless}: {comparison(charts)}"
    if chart.plan.costs is None or chart.timeline.makespan is None:
        return ""
    return f"simulated: the makespan is {duration(chart.timeline.makespan)}"


def _makespans(before: float | None, after: float | None) -> str:
    if before is None:
        if after is None:
            return "neither run finishes"
        return f"the makespan is {duration(after)}, and the baseline does not finish"
    if after is None:
        return f"the makespan was {duration(before)}, and now the run does not finish"
    if duration(before) == duration(after):
        return f"the makespan stays {duration(after)}"
    change = f" ({float(f'{(after / before - 1) * 100:.2g}'):+g}%)" if before else ""
    return f"the makespan goes from {duration(before)} to {duration(after)}{change}"
