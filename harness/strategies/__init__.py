"""Hypothesis strategies for schedules: valid by construction, and shrinking towards small ones.

Names are imported on first use, so that only the strategies of FX graphs need torch.
"""

from typing import TYPE_CHECKING

from schedproof.specs.lazy import Home, exports

if TYPE_CHECKING:
    from schedproof.strategies.eager.drawing import eager_programs
    from schedproof.strategies.eager.program import EagerProgram
    from schedproof.strategies.fusions import scheduled_fusions
    from schedproof.strategies.graphs import fx_graphs, fx_inputs, fx_mutations
    from schedproof.strategies.mutation import mutations
    from schedproof.strategies.pipelines import pipeline_schedules
    from schedproof.strategies.plan import plans
    from schedproof.strategies.rewrites.drawing import DrawnRewrite, fx_rewrites
    from schedproof.strategies.topologies import moe_topologies
else:
    __getattr__, __dir__ = exports(
        __name__,
        DrawnRewrite=Home("strategies.rewrites.drawing", needs="torch"),
        EagerProgram=Home("strategies.eager.program"),
        eager_programs=Home("strategies.eager.drawing"),
        scheduled_fusions=Home("strategies.fusions", needs="torch"),
        fx_graphs=Home("strategies.graphs", needs="torch"),
        fx_inputs=Home("strategies.graphs", needs="torch"),
        fx_mutations=Home("strategies.graphs", needs="torch"),
        fx_rewrites=Home("strategies.rewrites.drawing", needs="torch"),
        moe_topologies=Home("strategies.topologies"),
        mutations=Home("strategies.mutation"),
        pipeline_schedules=Home("strategies.pipelines"),
        plans=Home("strategies.plan"),
    )

__all__ = [
    "DrawnRewrite",
    "EagerProgram",
    "eager_programs",
    "fx_graphs",
    "fx_inputs",
    "fx_mutations",
    "fx_rewrites",
    "moe_topologies",
    "mutations",
    "pipeline_schedules",
    "plans",
    "scheduled_fusions",
]
