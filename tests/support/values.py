"""Pairs of functions as a graph and its rewrite, judged by the claim `same-values` alone."""

import torch
import torch.distributed._functional_collectives
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof.proofs.settings import Settings
from schedproof.proofs.values.check import with_same_values
from schedproof.specs.fx.live import read_graph
from schedproof.specs.report import Report

aten, c10d = torch.ops.aten, torch.ops._c10d_functional


def traced(function, *shapes, mode="fake"):
    """With one input for each shape, or else for each parameter, of 4 by 4."""
    shapes = shapes or [(4, 4)] * function.__code__.co_argcount
    if mode != "fake":
        return make_fx(function, tracing_mode=mode)(*map(torch.ones, shapes))
    with FakeTensorMode():
        return make_fx(function)(*[s() if callable(s) else torch.empty(s) for s in shapes])


def judged(after, before, groups=None, engine="graph", **options):
    """Each side is a graph, or a list of the ranks' graphs."""
    read = {}
    sides = [
        [read.setdefault(id(g), read_graph(g)) for g in (side if type(side) is list else [side])]
        for side in (after, before)
    ]
    settings = Settings(engine=engine)
    return with_same_values(Report(claims=[]), *sides, settings, groups, **options)


def compared(before, after, *shapes, mode="fake"):
    return judged(traced(after, *shapes, mode=mode), traced(before, *shapes, mode=mode))


def said(report):
    """The verdict, with its reason or its finding."""
    (claim,) = report.claims
    text = claim.reason or " ".join(finding.message for finding in report.findings)
    return f"{claim.verdict}: {text}" if text else str(claim.verdict)


def gather(x, size=2, group="0"):
    return c10d.wait_tensor(c10d.all_gather_into_tensor(x, size, group))


def scatter(x, size=2, op="sum"):
    return c10d.wait_tensor(c10d.reduce_scatter_tensor(x, op, size, "0"))


def reduce(x, op="sum", group="0"):
    return c10d.wait_tensor(c10d.all_reduce(x, op, group))
