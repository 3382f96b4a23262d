"""What is known of a callee by its name, and how its arguments become PyTorch's objects again."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from schedproof.specs.fx.layouts import has_settled_shapes
from schedproof.specs.fx.overrides import Rule, override
from schedproof.specs.fx.records import Constant
from schedproof.specs.fx.schemas import overloads_of

#: Beside the pointwise ones, these in-place operators compute what their functional twins do.
_TWINS = frozenset(
    {"index_put", "index_add", "index_copy", "index_fill", "masked_fill", "masked_scatter"}
    | {"scatter", "scatter_add", "scatter_reduce", "addmm", "baddbmm", "tril", "triu", "cumsum"}
)
_RUNNABLE_TAGS = {torch.Tag.core, torch.Tag.pointwise, torch.Tag.reduction}
#: The others that we run, on fake tensors or on small ones. They check their arguments.
_OTHERS = (
    "_unsafe_view copy fill zero zeros ones zeros_like ones_like full_like empty_like new_empty "
    "new_zeros new_ones new_full stack roll linear matmul dot mv arange sort argsort "
    "convert_element_type rand_like randn_like randint bernoulli uniform normal dropout "
    "_softmax_backward_data _log_softmax_backward_data nll_loss_forward nll_loss_backward "
    "silu_backward gelu_backward threshold_backward slice_backward select_backward "
    "_foreach_copy _foreach_add _foreach_mul _pre_bucket_all_gather _pre_bucket_reduce_scatter "
    "_scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_flash_attention_for_cpu_backward"
)
_RUNNABLE = _TWINS.union(_OTHERS.split())
_DEFAULTED = frozenset({int, float, bool, str, list, type(None)})
_DEVICE = re.compile(r"device\(type='(\w+)'.*\)")


class Callee(NamedTuple):
    #: As in "view", for any spelling of an operator of PyTorch's. Empty for other callees.
    name: str = ""
    function: Callable[..., Any] | None = None
    #: The layouts of its results follow from those of its arguments, and its values do not.
    settled: bool = False
    pointwise: bool = False
    #: It is an operator that we may run.
    runnable: bool = False
    #: For an in-place operator: the one that returns what this one writes.
    twin: str = ""


@lru_cache(maxsize=4096)
def callee_of(kind: str, target: str) -> Callee:
    home, _, name = target.rpartition(".")
    if kind == "call_method":
        return Callee(target, getattr(torch.Tensor, target, None))
    if kind != "call_function":
        return Callee()
    if home in ("torch", "torch.Tensor", "torch.functional"):
        return Callee(name, getattr(torch.Tensor if home == "torch.Tensor" else torch, name, None))
    if target == "_operator.getitem":
        return Callee(name, torch.Tensor.__getitem__)
    parts = target.split(".")
    if len(parts) != 5 or not (overloads := overloads_of(target, ())):
        return Callee()
    operator, (_, _, space, name, overload) = overloads[0], parts
    if space not in ("aten", "prims"):
        known = override(target) not in (Rule.OPAQUE, Rule.UNMODELLED)
        name = f"{space}.{name}"
        return Callee(name, operator, runnable=known and parts[3] in _RUNNABLE)
    functional = name.removesuffix("_")
    pointwise = torch.Tag.pointwise in operator.tags
    # The name of `__xor__` ends as an in-place operator's does.
    in_place = functional != name and operator._schema.is_mutable
    has_twin = in_place and (pointwise or functional in _TWINS or name.startswith("_foreach_"))
    runnable = (
        operator.is_view or functional in _RUNNABLE or not _RUNNABLE_TAGS.isdisjoint(operator.tags)
    )
    return Callee(
        name if space == "aten" else f"prims.{name}",
        operator,
        has_settled_shapes(target) or name == "convert_element_type",
        pointwise,
        runnable and "unsafe_index" not in name,
        f"{space}.{functional}.{overload}" if has_twin else "",
    )


def by_schema(callee: Callee, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """One spelling of a call: by position where it can be, and with no default at its end."""
    if type(callee.function) is not OpOverload:
        return args, kwargs
    positional, named = _defaults(callee.function)
    if len(args) > len(positional):
        return args, kwargs
    args, kwargs = list(args), dict(kwargs)
    for name, _ in positional[len(args) :]:
        if name not in kwargs:
            break
        args.append(kwargs.pop(name))
    while args and type(args[-1]) in _DEFAULTED and repr(args[-1]) == positional[len(args) - 1][1]:
        args.pop()
    return tuple(args), {k: v for k, v in sorted(kwargs.items()) if repr(v) != named.get(k)}


@lru_cache(maxsize=4096)
def _defaults(operator: Any) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """Of the positional parameters, and of all. As texts, since Python holds 1 and True equal."""
    parameters = operator._schema.arguments
    texts = {a.name: repr(a.default_value) if a.has_default_value() else "" for a in parameters}
    return [(a.name, texts[a.name]) for a in parameters if not a.kwarg_only], texts


def thawed(constant: Constant, device: str | None = None) -> Any:
    """The dtype, layout, memory format or device that it spells. `device` replaces any device."""
    if found := _DEVICE.fullmatch(constant.text):
        return torch.device(device or found[1])
    value = vars(torch).get(constant.text.removeprefix("torch."))
    if not isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        raise ValueError(f"{constant.text} is not a plain value")
    return value


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = vars(torch)[name]
    return dtype


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
