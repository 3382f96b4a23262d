"""What the recorder needs to know of an operator, worked out once for each."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload

from schedproof.recorder.blocks import on_device
from schedproof.recorder.cuda.storages import note_moved
from schedproof.recorder.operators.batch_norm import KERNELS
from schedproof.recorder.operators.one_hot import ONE_HOT, one_hot
from schedproof.specs.fx.declared import declared
from schedproof.specs.fx.effects import Effects, Parameter
from schedproof.specs.fx.overrides import Rule, override
from schedproof.specs.fx.schemas import of_operator

#: The keys under which Python may have registered an operator's kernel, in the order of choice.
_KERNEL_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "CUDA")
#: These set each element of what they write, and use none of its old values.
_OVERWRITES = frozenset({"copy_", "fill_", "zero_", "normal_", "uniform_"})


class Conduct(Enum):
    #: It touches no data, as a view does.
    INERT = auto()
    #: Its results are new memory, which it leaves as it is.
    ALLOCATES = auto()
    COMPUTES = auto()
    #: Its source and its target may lie in different memories.
    COPIES = auto()
    #: It is made of other operators, which are recorded in its place.
    COMPOSED = auto()
    #: It may do anything, such as communicate.
    UNKNOWN = auto()


class Traits(NamedTuple):
    name: str
    conduct: Conduct
    kernel: Callable[..., Any]
    reads: bool = True
    writes: tuple[Parameter, ...] = ()
    #: If this argument is false, it neither writes nor draws.
    switch: Parameter | None = None
    random: bool = False
    overwrites: bool = False
    #: It may give a tensor a larger storage.
    resizes: bool = False
    #: The host gets a number that depends on the operands' values.
    answers: bool = False
    #: The size of its result may depend on the operands' values.
    counts: bool = False


def traits_of(operator: OpOverload) -> Traits:
    name, kernel = str(operator.overloadpacket).removeprefix("aten."), operator._op
    target = f"torch.ops.{operator}"
    if name == "set_":
        return Traits(name, Conduct.INERT, partial(_set, kernel))
    if operator is torch.ops.aten.histc.default:
        kernel = partial(_histogram, kernel)
    if operator.namespace in ("prim", "profiler"):
        return Traits(name, Conduct.INERT, kernel)
    rule = override(target)
    if (parts := _parts(operator, rule)) is not None:
        return Traits(name, Conduct.COMPOSED, parts)
    effects = declared(target) or of_operator(target, _keywords(operator))
    foreign = effects.opaque and operator.namespace != "aten"
    if foreign or effects.unmodelled or effects.launch is not None or effects.wait:
        return Traits(name, Conduct.UNKNOWN, kernel)
    tags = operator.tags
    answers = torch.Tag.data_dependent_output in tags or name == "_linalg_check_errors"
    return Traits(
        name,
        Conduct.COMPUTES if answers else _conduct(name, operator, effects),
        kernel,
        reads=effects.reads,
        writes=effects.writes,
        switch=effects.switch,
        random=effects.random,
        overwrites=name in _OVERWRITES,
        resizes=bool(effects.reshapes),
        answers=answers,
        counts=torch.Tag.dynamic_output_shape in tags,
    )


def argument(parameter: Parameter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if parameter.position is not None and parameter.position < len(args):
        return args[parameter.position]
    return kwargs.get(parameter.name, parameter.default)


def _set(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`set_` grows a storage that is too small for the shape."""
    sizes = [(each, each.nbytes()) for each in args if isinstance(each, torch.UntypedStorage)]
    result = kernel(*args, **kwargs)
    for storage, size in sizes:
        if storage.nbytes() != size:
            note_moved(storage, size)
    return result


def _histogram(kernel: Callable[..., Any], values: torch.Tensor, *args: Any) -> Any:
    """Only CUDA's counts integers, and transformers' experts size their batches by it."""
    if values.is_floating_point() or not on_device(values):
        return kernel(values, *args)
    return kernel(values.double(), *args).to(values.dtype)


def _keywords(operator: OpOverload) -> tuple[str, ...]:
    return tuple(a.name for a in operator._schema.arguments if a.kwarg_only)


def _parts(operator: OpOverload, rule: Rule) -> Callable[..., Any] | None:
    """A kernel that acts only through operators and collectives, all of which can be seen."""
    if operator in KERNELS:
        return KERNELS[operator]
    if operator is ONE_HOT:
        return one_hot
    if not torch._C._dispatch_has_kernel(operator.name()):
        return None
    has = operator.has_kernel_for_dispatch_key
    if operator.namespace == "aten":
        # Autograd takes these apart, but it is off in inference mode and inside a subclass.
        key = DispatchKey.CompositeImplicitAutograd
        return partial(operator._op_dk, key) if has(key) and not has(DispatchKey.CPU) else None
    if rule is not Rule.OPAQUE:
        return None
    for name in _KERNEL_KEYS:
        if has(key := getattr(DispatchKey, name)):
            spelled = f"{operator.name().replace('::', '/')}/"
            in_python = spelled + name in torch.library._impls or (
                name == "CompositeImplicitAutograd" and spelled in torch.library._impls
            )
            return partial(operator._op_dk, key) if in_python else None
    return None


def _conduct(name: str, operator: OpOverload, effects: Effects) -> Conduct:
    returns = operator._schema.returns
    if name in ("copy_", "_to_copy", "_foreach_copy_", "_pin_memory"):
        return Conduct.COPIES
    if operator.namespace == "aten" and name.removeprefix("new_").startswith("empty"):
        return Conduct.ALLOCATES
    if effects.writes or effects.declared:
        return Conduct.COMPUTES
    if returns and not any("Tensor" in str(returned.type) for returned in returns):
        return Conduct.INERT
    makes = bool(returns) and not effects.aliases
    return Conduct.COMPUTES if effects.reads or makes else Conduct.INERT
