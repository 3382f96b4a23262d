"""Plans the task queues of the MoE and mHC megakernels, and reorders them."""

from schedproof.core.megakernel.builder import build_runtime_config
from schedproof.core.megakernel.mhc import (
    DEFAULT_GRAD_TOKEN_TILE,
    MhcLayer,
    order_vector_tasks_by_stage,
    plan_mhc,
)
from schedproof.core.megakernel.mhc_grad_plan import (
    MegaMhcGradPlan,
    build_mega_mhc_grad_graph,
    build_mega_mhc_grad_plan,
    resolve_grad_token_tile,
)
from schedproof.core.megakernel.moe import build_moe_graph, plan_moe
from schedproof.core.megakernel.moe_costs import MoeCosts, costed_plan
from schedproof.core.megakernel.moe_estimate import MoeEstimate, estimate_moe
from schedproof.core.megakernel.moe_layer import MoeLayer
from schedproof.core.megakernel.reorder import revise_gmm_task_queue_bwd, revise_task_queue
from schedproof.core.megakernel.topology import TaskSplitValue
from schedproof.core.megakernel.validation import validate_runtime_config
from schedproof.specs.megakernel.config import RuntimeConfigC

__all__ = [
    "DEFAULT_GRAD_TOKEN_TILE",
    "MegaMhcGradPlan",
    "MhcLayer",
    "MoeCosts",
    "MoeEstimate",
    "MoeLayer",
    "RuntimeConfigC",
    "TaskSplitValue",
    "build_mega_mhc_grad_graph",
    "build_mega_mhc_grad_plan",
    "build_moe_graph",
    "build_runtime_config",
    "costed_plan",
    "estimate_moe",
    "order_vector_tasks_by_stage",
    "plan_mhc",
    "plan_moe",
    "resolve_grad_token_tile",
    "revise_gmm_task_queue_bwd",
    "revise_task_queue",
    "validate_runtime_config",
]
