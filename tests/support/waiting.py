"""Graphs whose waits end more, or less, than they seem to."""

import operator

import torch

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.fx import aten, c10d, graph, receive, send, wait


def scattered(group="0", **nodes):
    return {
        "c": (c10d.reduce_scatter_tensor_coalesced.default, ["%x", "%z"], "sum", 2, group),
        "p": (operator.getitem, "%c", 0),
        "q": (operator.getitem, "%c", 1),
        "u": wait("%p"),
        **nodes,
    }


def saving(*, weight=True, payload=False):
    """`m` saves the first result for its backward pass."""
    needs = {"x": payload, "z": payload, "k": weight}
    inputs = {name: torch.ones(4, 4, requires_grad=each) for name, each in needs.items()}
    nodes = scattered(v=wait("%q"), m=(aten.mul.Tensor, "%u", "%k"))
    return graph(inputs=inputs, **nodes, returns="m")


def halves(**nodes):
    rows = {name: (aten.select.int, "%x", 0, i) for i, name in enumerate(("top", "bottom"))}
    return graph(**rows, **nodes)


def halo(rank, group="0"):
    if rank:
        row = (aten.select.int, "%z", 0, 0)
        return halves(
            row=row,
            s=send("%row", 0, group),
            u=wait("%s"),
            r=receive("%top", 0, group),
            v=wait("%r"),
        )
    return halves(
        r=receive("%top", 1, group),
        v=wait("%r"),
        s=send("%bottom", 1, group),
        u=wait("%s"),
        use=(aten.neg.default, "%v"),
        returns="use",
    )


def overlapped(module):
    return AutoOverlapPass().run(snapshot_graph(module), PassConfig())
