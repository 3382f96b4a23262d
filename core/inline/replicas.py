"""Data parallelism in a generated module: gradients become the mean over the replicas.

It is the mean, because taking it twice changes nothing. So gradients may accumulate over several
backward passes, and a program that also averages or sums them itself, or wraps the model in DDP,
gets what it would have got without this. These definitions are copied, as the runtime's are.
"""

from typing import Any

import torch

reduce_over_replicas: Any = None  # Each generated module has its own, written from its steps.


def replicate(model: Any, group: Any) -> None:
    """End each backward pass through the model with `average_gradients`."""
    model.dp_group = group
    engine: Any = torch.autograd.Variable._execution_engine
    last_pass = None

    def on_backward(_: Any) -> None:
        nonlocal last_pass
        if last_pass != torch._C._current_graph_task_id():
            last_pass = torch._C._current_graph_task_id()
            # Queued from a callback, it runs after those with which DDP and FSDP finish theirs.
            engine.queue_callback(lambda: engine.queue_callback(lambda: average_gradients(model)))

    def on_forward(module: Any, args: Any, output: Any) -> None:
        for tensor in torch.utils._pytree.tree_leaves(output):
            if torch.is_tensor(tensor) and tensor.requires_grad:
                tensor.register_hook(on_backward)

    # Callers may go around the whole model's `__call__`, as adapters do.
    for module in dict.fromkeys((model, model.base_model)):
        module.register_forward_hook(on_forward)


@torch.no_grad()
def average_gradients(model: Any) -> None:
    """Goes in the model's order, since the data may decide which parameters a replica has used."""
    group = model.dp_group
    # FSDP2 and FSDP1 mark the parameters that they shard, and reduce those gradients themselves.
    marks = ("placements", "_fsdp_flattened")
    parameters = [p for p in model.parameters() if p.requires_grad]
    parameters = [p for p in parameters if not any(hasattr(p, mark) for mark in marks)]
    if not parameters:
        return
    if parameters[0].device.type == "cpu":
        # The program's own reductions may be in flight, and only NCCL would queue ours behind them.
        torch.distributed.barrier(group)
    used = torch.tensor([p.grad is not None for p in parameters], dtype=torch.int32)
    used = used.to(parameters[0].device)
    torch.distributed.all_reduce(used, group=group)
    for parameter, users in zip(parameters, used.tolist(), strict=True):
        if users:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad.copy_(reduce_over_replicas(parameter.grad, group))
