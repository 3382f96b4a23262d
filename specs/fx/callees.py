"""The effects of what `symbolic_trace` and Dynamo record: functions, methods and modules.

A function or method that PyTorch binds from C++ has the effects of the `aten` operator of its name.
Those written in Python are listed here.
"""

import inspect
import sys
from functools import lru_cache
from types import BuiltinFunctionType, MethodDescriptorType

import torch
from torch.nn import functional

from schedproof.specs.fx.effects import FIRST, INERT, OPAQUE, Effects, Parameter, Result, bound
from schedproof.specs.fx.overrides import Rule, override
from schedproof.specs.fx.records import NodeRecord, Ref
from schedproof.specs.fx.schemas import FIXED, of_operator

_BINDINGS = ("torch", *(f"torch._C._{name}" for name in ("nn", "linalg", "special", "fft")))
_METHOD, _FUNCTIONAL = "torch.Tensor", "torch.nn.functional"

_TABLE = (
    (_METHOD, INERT, "size dim ndimension numel nelement stride element_size is_contiguous"),
    (_METHOD, FIXED[Rule.PURE], "item tolist norm"),
    (_METHOD, FIXED[Rule.COPY_OR_SAME], "to type type_as cpu cuda contiguous float double half"),
    (_METHOD, FIXED[Rule.COPY_OR_SAME], "bfloat16 long int short bool byte char"),
    (_METHOD, FIXED[Rule.VIEW], "unflatten"),
    (_METHOD, FIXED[Rule.VIEW]._replace(many=True), "split"),
    (_METHOD, Effects(Result.SAME, FIRST, reads=False, reshapes=FIRST), "requires_grad_ detach_"),
    ("torch.functional", FIXED[Rule.VIEW]._replace(many=True), "split"),
    ("torch.functional", FIXED[Rule.PURE], "norm cdist tensordot"),
    ("torch.functional", FIXED[Rule.WRAPS]._replace(guessed=True), "einsum"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "softmax log_softmax softmin softsign sigmoid tanh glu"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "layer_norm group_norm rms_norm normalize pad interpolate"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "max_pool1d max_pool2d max_pool3d adaptive_avg_pool2d"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "binary_cross_entropy binary_cross_entropy_with_logits"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "huber_loss kl_div triplet_margin_loss ctc_loss tanhshrink"),
    (_FUNCTIONAL, FIXED[Rule.PURE], "unfold grid_sample adaptive_avg_pool3d"),
    ("torch", FIXED[Rule.PURE], "tensor"),
)
_LISTED = {f"{home}.{name}": effects for home, effects, names in _TABLE for name in names.split()}
_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "elu", "selu", "celu", "silu", "mish"} | {
    f"hard{name}" for name in ("tanh", "swish", "sigmoid")
}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d"}
_PROPERTIES = {
    **dict.fromkeys(("shape", "ndim", "dtype", "device", "is_cuda", "layout"), INERT),
    **dict.fromkeys(("T", "mT", "data"), FIXED[Rule.VIEW]),
    **dict.fromkeys(("values", "indices", "real", "imag"), FIXED[Rule.COPY_OR_SAME]),
}


def of_callee(node: NodeRecord) -> Effects:
    if node.target == "builtins.getattr":
        return _PROPERTIES.get(str(node.args[1]), OPAQUE) if len(node.args) == 2 else OPAQUE
    effects = _of_target(node.target, tuple(node.kwargs))
    if effects is OPAQUE and node.target.startswith(_FUNCTIONAL):
        return _of_functional(node.target.removeprefix(f"{_FUNCTIONAL}."), node)
    if node.target in _LISTED and (out := _out_of(node.target)).of(node) is not None:
        return Effects(Result.EITHER, (out,), writes=(out,), reshapes=(out,))
    # The tables know the first parameter only by its position.
    if not node.args and "self" not in node.kwargs and FIRST in (effects.aliases, effects.writes):
        return OPAQUE
    return effects


def of_method(node: NodeRecord) -> Effects:
    return OPAQUE if node.foreign else _of_target(f"{_METHOD}.{node.target}", tuple(node.kwargs))


def of_module(node: NodeRecord) -> Effects:
    layer = node.layer
    if layer is None:
        return OPAQUE
    given = (Parameter("input", 0),)
    writes = tuple(bound(path, Ref(path)) for path in layer.updates)
    effects = Effects(writes=writes, random=layer.random, many=layer.many)
    if layer.in_place:
        return effects._replace(result=Result.SAME, aliases=given, writes=given)
    return effects._replace(result=Result.EITHER, aliases=None) if layer.aliases else effects


@lru_cache(maxsize=4096)
def _of_target(target: str, keywords: tuple[str, ...]) -> Effects:
    if target.startswith("torch.ops."):
        return of_operator(target, keywords)
    if target in _LISTED:
        return _LISTED[target]
    home, _, name = target.rpartition(".")
    owner = torch.Tensor if home == _METHOD else sys.modules[home] if home in _BINDINGS else None
    rule = override(target)
    if rule is Rule.OPAQUE and isinstance(
        getattr(owner, name, None), BuiltinFunctionType | MethodDescriptorType
    ):
        keywords = tuple(keyword for keyword in keywords if keyword != "requires_grad")
        return of_operator(f"torch.ops.aten.{name}", keywords, bound_in_python=True)
    return FIXED[rule]


@lru_cache(maxsize=256)
def _out_of(target: str) -> Parameter:
    """A function that is written in Python may take `out` by position, too."""
    home, _, name = target.rpartition(".")
    function = getattr(sys.modules.get(home), name, None)
    names = list(inspect.signature(function).parameters) if inspect.isfunction(function) else []
    return Parameter("out", names.index("out") if "out" in names else None)


def _of_functional(name: str, node: NodeRecord) -> Effects:
    """These take flags that decide what they do. A flag that is a node's result may be either."""
    if name not in {*_ACTIVATIONS, *_DROPOUTS, "batch_norm", "instance_norm", "embedding"}:
        return OPAQUE
    parameters = {
        p.name: Parameter(p.name, position, p.default)
        for position, p in enumerate(
            inspect.signature(getattr(functional, name)).parameters.values()
        )
    }
    given = (parameters["input"],)
    if name == "embedding":
        renormalises = parameters["max_norm"].of(node) is not None
        return Effects(writes=(parameters["weight"],) if renormalises else ())
    if name.endswith("_norm"):
        statistics = (parameters["running_mean"], parameters["running_var"])
        switch = parameters["training" if name == "batch_norm" else "use_input_stats"]
        return Effects(writes=statistics, switch=switch)
    writes = given if parameters["inplace"].of(node) else ()
    if name in _ACTIVATIONS:
        return Effects(Result.EITHER, given, writes=writes) if writes else Effects()
    draws = bool(parameters["training"].of(node) and parameters["p"].of(node))
    return Effects(Result.EITHER, given, writes=writes, random=draws)
