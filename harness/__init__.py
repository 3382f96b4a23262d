"""Plan, reorder and prove the schedules of ML systems.

Names are imported on first use, so that checking a plan file loads neither torch nor Hypothesis.
"""

from typing import TYPE_CHECKING

from schedproof import moved as _moved  # noqa: F401  (keeps old import paths working)
from schedproof.specs.lazy import Home, exports

__version__ = "0.3.0"

if TYPE_CHECKING:
    from schedproof.api import assert_verified, snapshot, verify
    from schedproof.frontends.checked_pass import checked
    from schedproof.frontends.tracing import trace_ranks
    from schedproof.inductor.options import inductor_options
    from schedproof.planning import PlannedPipeline, plan_pipeline
    from schedproof.proofs.smt.permutation import prove_permutation
    from schedproof.recorder.launch import record, record_script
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
        CheckerError=Home("specs.errors"),
        InputError=Home("specs.errors"),
        NotProvedError=Home("specs.report"),
        PipelineCosts=Home("specs.pipeline.costs"),
        PipelineSchedule=Home("specs.pipeline.schedule"),
        Plan=Home("specs.plan"),
        PlannedPipeline=Home("planning"),
        Report=Home("specs.report"),
        Task=Home("specs.plan.task"),
        Timeline=Home("specs.plan.timing"),
        Verdict=Home("specs.report"),
        assert_verified=Home("api"),
        check_pass=Home("testing.pass_testing"),
        checked=Home("frontends.checked_pass", needs="torch"),
        declare_effects=Home("specs.fx.declared", needs="torch"),
        inductor_options=Home("inductor.options", needs="torch"),
        plan_pipeline=Home("planning"),
        prove_permutation=Home("proofs.smt.permutation"),
        read_plan=Home("specs.plan.file"),
        record=Home("recorder.launch"),
        record_script=Home("recorder.launch"),
        show=Home("showing"),
        simulate=Home("timing"),
        snapshot=Home("api"),
        trace_ranks=Home("frontends.tracing", needs="torch"),
        verify=Home("api"),
        write_plan=Home("specs.plan.file"),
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
    "record_script",
    "show",
    "simulate",
    "snapshot",
    "trace_ranks",
    "verify",
    "write_plan",
]
