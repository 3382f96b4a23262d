"""Follows a run that an engine gives for a plan with ready windows, and refuses a wrong step."""

from collections.abc import Sequence

from schedproof.proofs.replay.common import unconfirmed
from schedproof.specs.plan import Plan
from schedproof.specs.plan.workers import Workers, slots_by_task


def followed(plan: Plan, run: Sequence[int], *, then: int | None = None) -> Workers:
    """The workers once the tasks of `run` have finished, when `then` has to be able to start."""
    workers, slot = Workers(plan), slots_by_task(plan)

    def check(task: int) -> None:
        if not workers.may_start(slot[task]):
            raise unconfirmed(f"a run in which {plan.ids[task]} starts")

    for task in run:
        check(task)
        workers.finish(slot[task])
    if then is not None:
        check(then)
    return workers


def run_without(plan: Plan, task: int) -> list[int]:
    """A run in which no worker starts `task` or skips it when it is ready, as far as that goes."""
    workers = Workers(plan)
    return [workers.task[s] for s in workers.run(without=slots_by_task(plan)[task])]
