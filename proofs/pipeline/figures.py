"""What a report says of a step under given costs. It is a simulation, and no claim."""

from schedproof.specs.pipeline.activations import peak_activations
from schedproof.specs.pipeline.costs import PipelineCosts
from schedproof.specs.pipeline.lowering import Lowering
from schedproof.specs.pipeline.step import bubble, timed_plan
from schedproof.specs.plan.timing import simulate
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import counted, duration


def step_note(report: Report, lowering: Lowering, costs: PipelineCosts) -> str:
    """A table that lacks an action, or runs one too early, would seem quicker than it is."""
    if unmet := [claim for claim in report.claims if claim.verdict is not Verdict.PROVED]:
        return f"the step is not simulated, since {unmet[0].claim} is {unmet[0].verdict}"
    layout, step = lowering.layout, simulate(timed_plan(lowering, costs)).end
    idle = bubble(
        costs,
        ranks=len(layout.rows),
        microbatches=layout.microbatches,
        step=step,
        inference=layout.inference,
    )
    peak = counted(peak_activations(layout.rows), "activation")
    return f"simulated: a step of {duration(step)}, a bubble of {idle:.1%}, and a peak of {peak}"
