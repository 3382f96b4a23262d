"""Traces one pass of a generated module on one rank, with tensors that hold no data."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn.utils.stateless import _reparametrize_module
from torch.overrides import TorchFunctionMode

from schedproof.core.inline import training
from schedproof.core.inline.cutting import cut_down
from schedproof.core.inline.groups import process_groups
from schedproof.core.inline.rendering import Rendered
from schedproof.core.inline.stock import config_for, read_config


@dataclass(frozen=True)
class Pass:
    """Forward and backward on one batch. In training mode, the gradients are then clipped."""

    training: bool
    batch: int
    length: int
    #: Under EP each rank has a batch of its own. With this, every other one is a token longer.
    ragged: bool = False

    def __str__(self) -> str:
        mode = "in training mode with clipping" if self.training else "in eval mode"
        return f"{mode}, on {self.batch} x {self.length} tokens"


PASSES = (Pass(False, 2, 8), Pass(True, 1, 4), Pass(True, 3, 5, ragged=True))
#: What one rank can send another: each token, to at most 64 experts.
_MOST_ROWS = max(each.batch * (each.length + each.ragged) for each in PASSES) * 64


class _RowCounts(ShapeEnv):
    """Bounds the counts that routing decides, so that kernels can choose a path by size."""

    def create_unbacked_symint(self, *args: Any, **kwargs: Any) -> torch.SymInt:
        count = super().create_unbacked_symint(*args, **kwargs)
        self._constrain_range_for_size(count.node.expr, 0, _MOST_ROWS)
        return count


class _Draw:
    """A random number, of which a trace knows only that it is not negative."""

    def __lt__(self, chance: object) -> bool:
        if chance != 0:
            raise ValueError(f"each rank draws which layers it skips, with layerdrop={chance}")
        return False


class _LayerDrop(TorchFunctionMode):
    """In training, some families skip a layer `if torch.rand([]) < layerdrop`, even if it is 0."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.rand and args == ([],) and not kwargs:
            return _Draw()
        return func(*args, **kwargs or {})


def trace_pass(
    module: ModuleType, rendered: Rendered, traced: Pass, trust_remote_code: bool
) -> Any:
    config = read_config(rendered.config, trust_remote_code=trust_remote_code)
    kind = getattr(module, rendered.class_name)
    with torch.device("meta"):
        model = kind._from_config(config_for(kind, config), dtype=torch.float32)
    if model._can_set_experts_implementation():  # the others loop over the routed experts
        model.set_experts_implementation("batched_mm")
    groups = process_groups(rendered.steps)
    cut_down(module, model.train(traced.training), groups)
    _drop_repeated_layers(model, config.get_text_config().num_hidden_layers)
    # A version 1 module has no clipping of its own, and is trained with ours.
    clip = getattr(module, "clip_grad_norm_", training.clip_grad_norm_)
    longer = groups["ep"].rank() % 2 if traced.ragged and "ep" in groups else 0
    named = dict(model.named_parameters()) | dict(model.named_buffers())
    with FakeTensorMode(shape_env=_RowCounts(), allow_non_fake_inputs=True):
        tokens = torch.zeros(traced.batch, traced.length + longer, dtype=torch.long)
        state = [
            torch.empty(t.shape, dtype=t.dtype, requires_grad=t.requires_grad)
            for t in named.values()
        ]

    def step(tokens: torch.Tensor, *state: torch.Tensor) -> Any:
        with _reparametrize_module(model, dict(zip(named, state, strict=True)), tie_weights=True):
            with _LayerDrop():
                logits = model(tokens, use_cache=False).logits
            leaves = [tensor for tensor in state if tensor.requires_grad]
            gradients = torch.autograd.grad(logits.sum(), leaves, allow_unused=True)
            if not traced.training:
                return logits, gradients
            for leaf, gradient in zip(leaves, gradients, strict=True):
                # Copies, as backward stores them: autograd may return one tensor for two leaves.
                leaf.grad = None if gradient is None else gradient.clone()
            return logits, clip(model, 1.0), [leaf.grad for leaf in leaves]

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
