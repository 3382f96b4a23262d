"""`simulate`, for plans and for the schedules whose tasks have costs of their own."""

from typing import TYPE_CHECKING

from schedproof.kinds.pipeline import PipelineKind
from schedproof.specs.errors import InputError
from schedproof.specs.plan import Plan, timing
from schedproof.specs.plan.timing import Timeline

if TYPE_CHECKING:
    from schedproof.kinds.pipeline import TableOrLive

__all__ = ["Timeline", "simulate"]


def simulate(plan: "Plan | TableOrLive", *, default_cost: float = 1.0) -> Timeline:
    """Times a plan, or a pipeline schedule. A task that states no cost lasts `default_cost`.

    In a pipeline a forward costs 1. A faulty schedule runs as far as it can.
    """
    pipelines = PipelineKind()
    if not isinstance(plan, Plan) and pipelines.recognise(plan) is not None:
        plan = pipelines.lower(plan, {})
    if not isinstance(plan, Plan):
        raise InputError(f"simulate takes a Plan or a pipeline, not a {type(plan).__name__}")
    return timing.simulate(plan, default_cost=default_cost)
