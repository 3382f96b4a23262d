"""A training step as HyperParallel's FSDP pass leaves it, built from what that pass is known to do.

Inputs keep the whole parameter's `meta["val"]`, and the nodes that are added get none.
"""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.fx import aten, c10d

BATCH = 128


def whole_step(widths):
    def step(x, *weights):
        for weight in weights:
            x = (x @ weight.t()).relu()
        return (x.sum(), *torch.autograd.grad(x.sum(), weights))

    shapes = zip(widths[1:], widths, strict=False)
    weights = [torch.ones(shape, requires_grad=True) for shape in shapes]
    return make_fx(step, tracing_mode="fake")(torch.ones(BATCH, widths[0]), *weights)


def sharded_step(widths, degree, *, keys=("fsdp_sharded", "fsdp_degree", "fsdp_unsharded_nbytes")):
    module = whole_step(widths)
    graph = module.graph
    for weight in graph.find_nodes(op="placeholder")[1:]:
        whole, users = weight.meta["val"], list(weight.users)
        with graph.inserting_before(min(users)):
            gather = graph.call_function(c10d.all_gather_into_tensor, (weight, degree, "0"))
            full = graph.call_function(c10d.wait_tensor, (gather,))
            if len(whole) % degree:
                full = graph.call_function(aten.narrow.default, (full, 0, 0, len(whole)))
        for user in users:
            user.replace_input_with(weight, full)
        marks = {"fsdp_sharded": True, "fsdp_degree": degree, "fsdp_unsharded_nbytes": whole.nbytes}
        weight.meta.update({key: marks[key] for key in keys})
    loss, *gradients = graph.output_node().args[0]
    for index, gradient in enumerate(gradients):
        with graph.inserting_before(gradient.next):
            if padding := -len(gradient.meta["val"]) % degree:
                gradient = graph.call_function(
                    aten.constant_pad_nd.default, (gradient, [0, 0, 0, padding])
                )
            scatter = graph.call_function(
                c10d.reduce_scatter_tensor, (gradient, "sum", degree, "0")
            )
            gradients[index] = graph.call_function(c10d.wait_tensor, (scatter,))
    graph.output_node().args = ((loss, *gradients),)
    module.recompile()
    return module


def real_inputs(widths, degree):
    shapes = zip(widths[1:], widths, strict=False)
    shards = [torch.ones(-(-rows // degree), columns) for rows, columns in shapes]
    return [torch.ones(BATCH, widths[0]), *shards]
