"""Compiling under Inductor at little cost."""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
import torch.distributed._functional_collectives  # Registers the collectives' fake kernels.
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import fresh_cache

from examples.models import init_group
from schedproof import inductor_options
from schedproof.specs.wrapper import read_wrapper

c10d = torch.ops._c10d_functional
#: Asking which vector instructions there are builds and runs C++ programs.
NO_PROBES = {"cpp.vec_isa_ok": False, "compile_threads": 1}


@contextmanager
def text_only():
    """Rank 0 of two fake ones, with empty caches. No C++ is built, and its kernels do nothing."""
    init_group(0, 2)
    with (
        fresh_cache(),
        # That pass would move the waits of a graph with no backward, and leave ours less to do.
        config.patch(NO_PROBES | {"reorder_for_locality": False}),
        mock.patch.object(AsyncCompile, "cpp_pybinding", lambda *_, **__: lambda *_: None),
    ):
        yield
    torch._dynamo.reset()


def prefetchable(x, first, second):
    """Waits for each all-gather at once, though the second needs nothing of the first."""
    for shard in (first, second):
        x = x @ c10d.wait_tensor(c10d.all_gather_into_tensor(shard, 2, "0"))
    return x


def gather_then_reduce(x, w):
    """Correct, but Inductor reduces in place what is being gathered, if it sinks the first wait."""
    y = x @ w
    gathered = c10d.wait_tensor(c10d.all_gather_into_tensor(y, 2, "0"))
    return gathered, c10d.wait_tensor(c10d.all_reduce(y, "sum", "0")), w @ w


def squares():
    return torch.ones(8, 8), torch.ones(8, 8)


def compiled_reports(function=prefetchable, args=None, others=None, **options):
    """The reports of one call, with nothing kept from earlier ones but Inductor's caches."""
    reports = []
    torch._dynamo.reset()
    counters.clear()
    options = inductor_options(others, on_report=reports.append, **options)
    torch.compile(function, fullgraph=True, options=options)(*args or shards())
    return reports


def shards():
    return torch.ones(64, 8), torch.ones(4, 8), torch.ones(4, 8)


def letters(code):
    """A wrapper's calls, with L for a launch, w for a wait and M for a matrix product."""
    kinds = {"launch": "L", "wait": "w", "extern": "M"}
    return "".join(kinds.get(step.kind, "") for step in read_wrapper(code, name="code").steps)


def code_of(report):
    return Path(report.source).read_text()


def cache_hits():
    """Those of the graph cache and of the AOTAutograd cache, in the latest compile."""
    graphs, autograd = counters["inductor"], counters["aot_autograd"]
    return graphs["fxgraph_cache_hit"], autograd["autograd_cache_hit"]
