"""Inductor's own FX passes, each as a function of a `GraphModule` that runs without a GPU."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

from torch._guards import detect_fake_mode
from torch._inductor.fx_passes import bucketing, post_grad, reinplace
from torch._inductor.fx_passes.micro_pipeline_tp import micro_pipeline_tp_pass
from torch._inductor.fx_utils import FakeTensorUpdater
from torch._inductor.virtualized import V
from torch.distributed._symmetric_memory import _test_mode
from torch.fx.passes.dialect.common.cse_pass import CSEPass

from examples.models import inductor_overlap


@contextmanager
def faking(module):
    values = [node.meta.get("val") for node in module.graph.nodes]
    with V.set_fake_mode(detect_fake_mode(values)):
        yield


def bucket(module, mode):
    """In Inductor's order, and like it without a sort in between."""
    with faking(module):
        bucketing.bucket_reduce_scatter(module, mode=mode.removesuffix("_multidtype"))
        bucketing.bucket_all_reduce(module)
        bucketing.bucket_all_gather(module, mode=mode)


def overlap(module, **options):
    with faking(module):
        inductor_overlap(module, insert_overlap_deps=True, **options)


def in_place(module):
    with faking(module):
        reinplace.reinplace_inplaceable_ops(FakeTensorUpdater(module), module.graph)


def async_tp(module):
    with faking(module), _test_mode(), mock.patch("torch.distributed.is_nccl_available"):
        micro_pipeline_tp_pass(module.graph)


def common_subexpressions(module):
    module.graph = CSEPass()(module).graph_module.graph


MODES = ("default", "custom_ops", "custom_ops_multidtype", "coalesced")
PASSES = {
    **{f"bucketing, {mode}": partial(bucket, mode=mode) for mode in MODES},
    "overlap": overlap,
    "overlap with buckets": partial(overlap, collective_bucketing=True),
    "reinplacing": in_place,
    "async TP": async_tp,
    "dead code": lambda module: module.graph.eliminate_dead_code(),
    "common subexpressions": common_subexpressions,
    "locality": lambda module: post_grad.reorder_for_locality(module.graph),
}
