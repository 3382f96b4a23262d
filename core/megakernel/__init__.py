"""Plans the task queues of an MoE megakernel, and reorders them."""

from schedproof.core.megakernel.builder import build_runtime_config, validate_runtime_config
from schedproof.core.megakernel.moe import MoeLayer, build_moe_graph, plan_moe
from schedproof.core.megakernel.reorder import revise_gmm_task_queue_bwd, revise_task_queue
from schedproof.core.megakernel.topology import TaskSplitValue
from schedproof.specs.megakernel.config import RuntimeConfigC

__all__ = [
    "MoeLayer",
    "RuntimeConfigC",
    "TaskSplitValue",
    "build_moe_graph",
    "build_runtime_config",
    "plan_moe",
    "revise_gmm_task_queue_bwd",
    "revise_task_queue",
    "validate_runtime_config",
]
