"""Moves nodes of a traced graph, and compares real runs of the two orders, with their gradients."""

import torch
from torch.utils._pytree import tree_leaves

from schedproof import snapshot, verify
from tests.support.fx import node


def dynamo_graph(function, *inputs):
    graphs = []
    torch._dynamo.reset()
    torch.compile(function, backend=lambda gm, _: graphs.append(gm) or gm, fullgraph=True)(*inputs)
    return graphs[0]


def observed(module, inputs):
    """All that a caller sees of a run and of its backward pass, or the first words of its error."""
    torch.manual_seed(0)
    given = inputs()
    held = [t for t in (*tree_leaves(given), *module.parameters()) if torch.is_tensor(t)]
    try:
        results = [t for t in tree_leaves(module(*given)) if torch.is_tensor(t)]
        torch.autograd.backward([result.sum() for result in results if result.requires_grad])
    except RuntimeError as error:
        return str(error)[:40]
    gradients = [t.grad for t in held if t.is_leaf and t.grad is not None]
    return [(t.dtype, t.requires_grad, t.tolist()) for t in (*results, *held, *gradients)]


def moved(module, name, *, below):
    copy = snapshot(module)
    node(copy, below).append(node(copy, name))
    copy.recompile()
    return copy


def judged(module, name, *, below, inputs):
    """The report on moving one node, and whether a real run then differs."""
    before, after = snapshot(module), moved(module, name, below=below)
    return verify(after, against=before), observed(after, inputs) != observed(before, inputs)


def reason(report):
    return report.claim("dependencies").reason
