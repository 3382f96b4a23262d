"""Small steps with collectives, for the tests of bucketing."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from tests.support.fx import c10d

ALL = {"bucket_all_gathers": True, "bucket_reduce_scatters": True, "bucket_all_reduces": True}


def config(**settings):
    return PassConfig(**{"max_memory_growth": None} | ALL | settings)


def gathered(x, group="0", ranks=2):
    return c10d.wait_tensor(c10d.all_gather_into_tensor(x, ranks, group))


def scattered(x, group="0", ranks=2, op="sum"):
    return c10d.wait_tensor(c10d.reduce_scatter_tensor(x, op, ranks, group))


def reduced(x, group="0", op="sum"):
    return c10d.wait_tensor(c10d.all_reduce(x, op, group))


def traced(step, *inputs, mode="fake"):
    """An input may be given as its shape."""
    tensors = [each if isinstance(each, torch.Tensor) else torch.ones(each) for each in inputs]
    return make_fx(step, tracing_mode=mode)(*tensors)


def bucketed(module, **settings):
    return AutoOverlapPass().run(snapshot(module), config(**settings))


def wire(module, group="0"):
    """What the group's other ranks see: each collective, with the elements of its results."""
    launches = []
    for node in module.graph.nodes:
        if (
            "c10d" in str(node.target)
            and group in node.args[-1:]
            and not node.name.startswith(("isend", "irecv"))
        ):
            value = node.meta["val"]
            sizes = [each.numel() for each in (value if isinstance(value, list) else [value])]
            launches.append((str(node.target).split(".")[1].split("_")[1], *sizes))
    return launches


def assert_proved(after, before, growth=None):
    report = verify(
        after, against=before, same_nodes=False, max_memory_growth=growth, engine="graph"
    )
    assert report, report
    assert report.claim("same-values").verdict == "proved"
