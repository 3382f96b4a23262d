"""Takes the table of actions out of one of torch's schedule objects."""

import sys
from typing import Any

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.schedule import PipelineSchedule, Provenance


def from_live(schedule: Any) -> PipelineSchedule:
    """The actions that the object runs, with its sends and receives if it has them."""
    # An object of torch's exists only once its module is loaded.
    schedules = sys.modules.get("torch.distributed.pipelining.schedules")
    name = type(schedule).__name__
    if schedules is None or not isinstance(schedule, schedules._PipelineSchedule):
        raise InputError(f"a schedule of torch.distributed.pipelining is needed; got {name}")
    notes = []
    if isinstance(schedule, schedules._PipelineScheduleRuntime):
        table = "pipeline_order_with_comms"
    elif isinstance(schedule, schedules.PipelineScheduleSingle):
        table = "pipeline_order"
        notes.append(
            f"{name} runs a loop of its own, and its pipeline_order only describes that loop: "
            "this verdict is about the description"
        )
    else:
        raise InputError(
            f"{name} runs its ranks in lock step, which is not modelled; to check its order as "
            "_PipelineScheduleRuntime would run it, pass PipelineSchedule(schedule.pipeline_order)"
        )
    rows = getattr(schedule, table, None)
    if not rows:
        raise InputError(f"this {name} has no {table} to check")
    result = PipelineSchedule(rows, microbatches=schedule._n_microbatches)
    result.origin = Provenance(notes=notes)
    if (stages := Layout(result).stages) != schedule._num_stages:
        raise InputError(f"{name} has {schedule._num_stages} stages, but its {table} has {stages}")
    return result
