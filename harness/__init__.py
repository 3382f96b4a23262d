"""Plan, reorder and prove the schedules of ML systems.

Names are imported on first use, so that checking a plan file loads neither torch nor Hypothesis.
"""

from typing import TYPE_CHECKING

from schedproof import moved as _moved  # noqa: F401  (keeps old import paths working)
from schedproof.specs.lazy import exports

__version__ = "0.2.0"

if TYPE_CHECKING:
    from schedproof.api import assert_verified, snapshot, verify
    from schedproof.frontends.checked_pass import checked
    from schedproof.frontends.tracing import trace_ranks
    from schedproof.inductor.options import inductor_options
    from schedproof.planning import PlannedPipeline, plan_pipeline
    from schedproof.proofs.smt.permutation import prove_permutation
    from schedproof.recorder.launch import record
    from schedproof.showing import show
    from schedproof.specs.errors import CheckerError, InputError
    from schedproof.specs.fx.declared import declare_effects
    from schedproof.specs.pipeline.costs import PipelineCosts
    from schedproof.specs.pipeline.schedule import PipelineSchedule
    from schedproof.specs.plan import Plan
    from schedproof.specs.plan.file import read_plan, write_plan
    from schedproof.specs.plan.task import Task
    from schedproof.specs.plan.timing import Timeline
    from schedproof.specs.report import NotProvedError, Report, Verdict
    from schedproof.testing.pass_testing import check_pass
    from schedproof.timing import simulate
else:
    __getattr__, __dir__ = exports(
        __name__,
        CheckerError="specs.errors",
        InputError="specs.errors",
        NotProvedError="specs.report",
        PipelineCosts="specs.pipeline.costs",
        PipelineSchedule="specs.pipeline.schedule",
        Plan="specs.plan",
        PlannedPipeline="planning",
        Report="specs.report",
        Task="specs.plan.task",
        Timeline="specs.plan.timing",
        Verdict="specs.report",
        assert_verified="api",
        check_pass="testing.pass_testing",
        checked="frontends.checked_pass",
        declare_effects="specs.fx.declared",
        inductor_options="inductor.options",
        plan_pipeline="planning",
        prove_permutation="proofs.smt.permutation",
        read_plan="specs.plan.file",
        record="recorder.launch",
        show="showing",
        simulate="timing",
        snapshot="api",
        trace_ranks="frontends.tracing",
        verify="api",
        write_plan="specs.plan.file",
    )

__all__ = [
    "CheckerError",
    "InputError",
    "NotProvedError",
    "PipelineCosts",
    "PipelineSchedule",
    "Plan",
    "PlannedPipeline",
    "Report",
    "Task",
    "Timeline",
    "Verdict",
    "assert_verified",
    "check_pass",
    "checked",
    "declare_effects",
    "inductor_options",
    "plan_pipeline",
    "prove_permutation",
    "read_plan",
    "record",
    "show",
    "simulate",
    "snapshot",
    "trace_ranks",
    "verify",
    "write_plan",
]
