"""`simulate`, for plans and for the schedules whose tasks have costs of their own."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.pipeline import PipelineKind
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES
from schedproof.specs.plan import Plan, timing
from schedproof.specs.plan.timing import Timeline

if TYPE_CHECKING:
    from schedproof.kinds.pipeline import TableOrLive
    from schedproof.specs.pipeline.costs_file import CostsOrPath

__all__ = ["Timeline", "simulate"]


def simulate(
    plan: "Plan | TableOrLive | str | os.PathLike[str]",
    *,
    default_cost: float = 1.0,
    costs: "CostsOrPath | None" = None,
    p2p: str | None = None,
    inference: bool = False,
) -> Timeline:
    """Times a plan or a pipeline schedule, or its file. A faulty one runs as far as it can.

    A task that states no cost lasts `default_cost`. The other options are a pipeline's, as in
    `verify`. Without `costs`, its forwards cost 1.
    """
    options = {"costs": costs, "p2p": p2p, "inference": inference or None}
    given = {name: value for name, value in options.items() if value is not None}
    subject: object = plan
    if isinstance(plan, str | os.PathLike):
        from schedproof.discovery import load

        subject = load(Path(plan), max_bytes=MAX_BYTES)
    pipelines = PipelineKind()
    if (schedule := pipelines.recognise(subject)) is not None:
        subject = pipelines.lower(schedule, given)
    elif not isinstance(subject, Plan):
        raise InputError(f"simulate takes a Plan or a pipeline, not a {type(subject).__name__}")
    elif given:
        raise InputError(f"the option {min(given)} does not apply to a plan")
    return timing.simulate(subject, default_cost=default_cost)
