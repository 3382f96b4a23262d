"""Traces a training step of a generated module on every rank, and checks its collectives."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from schedproof.core.inline.bundle import imported
from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.rendering import Rendered
from schedproof.core.inline.stock import cause, read_config
from schedproof.frontends.tracing import trace_ranks
from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.settings import Settings
from schedproof.specs import claims
from schedproof.specs.errors import InputError
from schedproof.specs.report import Report

_BATCH, _LENGTH = 2, 8
_MOST_RANKS = 512
#: What one rank can send another: each token, to at most 64 experts.
_MOST_ROWS = _BATCH * _LENGTH * 64


class _RowCounts(ShapeEnv):
    """Bounds the counts that routing decides, so that kernels can choose a path by size."""

    def create_unbacked_symint(self, *args: Any, **kwargs: Any) -> torch.SymInt:
        count = super().create_unbacked_symint(*args, **kwargs)
        self._constrain_range_for_size(count.node.expr, 0, _MOST_ROWS)
        return count


def check_collectives(rendered: Rendered, settings: Settings, trust_remote_code: bool) -> Report:
    ranks = rendered.steps.tp * rendered.steps.ep * rendered.steps.cp
    if ranks > _MOST_RANKS:
        return _undecided(f"{ranks:,} ranks are too many to trace; the limit is {_MOST_RANKS}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, rendered.file_name).write_bytes(rendered.text.encode())
        module = imported(Path(folder, rendered.file_name))

        def build(rank: int) -> Any:
            settings.progress(f"tracing rank {rank + 1} of {ranks}")
            return _training_step(module, rendered, trust_remote_code)

        try:
            graphs = trace_ranks(build, ranks)
        except InputError:
            raise
        except Exception as error:  # the stock code may branch on its data
            return _undecided(f"the model could not be traced ({cause(error)})")
    report = check_graphs(graphs, None, settings)
    traced = "a step on other tokens, and each later layer like a traced one, communicates alike"
    mode = "the model communicates in training mode as it does in eval mode, which was traced"
    return replace(report, assumptions=[traced, mode, *report.assumptions])


def _training_step(module: ModuleType, rendered: Rendered, trust_remote_code: bool) -> Any:
    """Forward and backward on this rank, with tensors that hold no data."""
    config = read_config(rendered.config, trust_remote_code=trust_remote_code)
    with torch.device("meta"):
        model = getattr(module, rendered.class_name)._from_config(config, dtype=torch.float32)
    if model._can_set_experts_implementation():  # the others loop over the routed experts
        model.set_experts_implementation("batched_mm")
    module.parallelize(model.eval(), **process_groups(rendered.steps))
    _drop_repeated_layers(model, config.get_text_config().num_hidden_layers)
    named = dict(model.named_parameters()) | dict(model.named_buffers())
    with FakeTensorMode(shape_env=_RowCounts(), allow_non_fake_inputs=True):
        tokens = torch.zeros(_BATCH, _LENGTH, dtype=torch.long)
        state = [
            torch.empty(t.shape, dtype=t.dtype, requires_grad=t.requires_grad)
            for t in named.values()
        ]

    def step(tokens: torch.Tensor, *state: torch.Tensor) -> Any:
        given = dict(zip(named, state, strict=True))
        logits = torch.func.functional_call(model, given, (tokens,), {"use_cache": False}).logits
        leaves = [tensor for tensor in state if tensor.requires_grad]
        return logits, torch.autograd.grad(logits.sum(), leaves, allow_unused=True)

    return make_fx(step, tracing_mode="fake", _allow_non_fake_inputs=True)(tokens, *state)


def _drop_repeated_layers(model: Any, count: int) -> None:
    """Keeps the shortest run of first layers that has every kind of layer."""

    def kind(layer: torch.nn.Module) -> str:
        parts = layer.named_modules()
        return repr(
            [(n, type(m), [key for key in vars(m) if key.endswith("p_group")]) for n, m in parts]
        )

    lists = (part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    layers = next((part for part in lists if len(part) == count), None)
    if layers is not None:
        kinds = list(map(kind, layers))
        del layers[max(map(kinds.index, kinds)) + 1 :]


def _undecided(reason: str) -> Report:
    return Report(claims=[claims.unknown(name, reason) for name in claims.PLAN])
