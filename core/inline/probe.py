"""Check that the stock code is what the steps take it for, by running it on the meta device.

Steps assume that code treats the split axis (heads, hidden features, tokens) one index at a time.
So we run the model at two sizes of that axis and compare the operators. One that works along a
dimension whose size changed, such as a norm over all heads or a convolution over tokens, would see
only a part of its data on a rank, and is refused. This is a test of one path, and no proof.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from schedproof.core.inline.projections import Projections
from schedproof.core.inline.regions import plan_entry
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s

_LENGTHS = (5, 7)
_KERNEL = "schedproof_probe"
_MOVES = {"transpose", "permute", "unsqueeze", "squeeze", "stack"}
_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}  # Where the left factor is.
_SHAPED = {"convolution", "constant_pad_nd", "native_group_norm", "tril", "triu"}


@dataclass(frozen=True)
class _Call:
    within: tuple[str, ...]  # The modules that are running, the outermost first.
    operator: str
    reach: Any  # The sizes that the operator works along, and its real constants.
    shapes: Any  # A view's, before and after.
    spread: frozenset[tuple[int, int]]  # The arguments and dimensions that are broadcast.

    @property
    def module(self) -> str:
        return self.within[-1]


class _Recorder(TorchDispatchMode):
    def __init__(self, projections: Projections) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.projections = projections
        self.calls: list[_Call] = []
        self.stack = [""]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_").removeprefix("_unsafe_")
        if name == "_local_scalar_dense":  # There are no values to branch on.
            return torch.zeros((), dtype=args[0].dtype, device="cpu").item()
        output = func(*args, **(kwargs or {}))
        if self.projections.explains(name, args, output):
            return output
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        reach = _reach(func, name, args, given, output), [a for a in args if isinstance(a, float)]
        shapes = (args[0].shape, output.shape) if name == "view" else None
        if name not in ("clone", "detach", "alias", "expand"):  # These vary with strides.
            self.calls.append(
                _Call(tuple(self.stack), name, reach, shapes, _spread(func, args, output))
            )
        return output


def _spread(func: Any, args: Any, output: Any) -> frozenset[tuple[int, int]]:
    if torch.Tag.pointwise not in func.tags or not torch.is_tensor(output):
        return frozenset()
    return frozenset(
        (at, dim)
        for at, tensor in enumerate(args)
        if torch.is_tensor(tensor)
        for dim in range(-output.dim(), 0)
        if output.shape[dim] > 1 and (-dim > tensor.dim() or tensor.shape[dim] == 1)
    )


def _reach(func: Any, name: str, args: Any, given: dict[str, Any], output: Any) -> Any:
    first = next((leaf for leaf in tree_leaves(args) if torch.is_tensor(leaf)), None)
    if name == "arange":
        return output.shape
    if first is None or first.dim() == 0 or name in _MOVES:
        return None
    if name == "slice" and output.shape == first.shape:
        return None
    if name in _PRODUCTS:
        return args[_PRODUCTS[name]].shape[-1]
    if name in _SHAPED:
        return first.shape
    if name == "index":
        return [first.shape[dim] for dim, index in enumerate(args[1]) if index is not None]
    if "normalized_shape" in given:
        return given["normalized_shape"]
    for argument in func._schema.arguments:
        if argument.name in ("dim", "dims"):
            dims = given.get(argument.name, argument.default_value)
            dims = [dims] if isinstance(dims, int) else dims
            return [first.shape[dim] for dim in dims] if dims else first.shape
    return first.shape if torch.Tag.reduction in func.tags else None


def check_regions(model: Any, steps: s.Steps) -> tuple[str, ...]:
    """Raise InputError, naming the module, where the stock code does not suit its region.

    Returns the split modules that token ids do not reach, such as those of a vision tower. Nothing
    is known of their code.
    """
    unreached = []
    tensor = [region for region in steps.regions if isinstance(region, s.TensorRegion)]
    if tensor:
        unreached += _unreached(tensor, _check_tensor(model, tensor))
    if steps.ep > 1:
        _check_experts(model, steps)
    if steps.cp > 1:
        context = [region for region in steps.regions if isinstance(region, s.ContextRegion)]
        unreached += _unreached(context, _check_context(model))
    return tuple(dict.fromkeys(unreached))


def _unreached(regions: Sequence[s.ParallelRegion], calls: list[_Call]) -> list[str]:
    reached = {path for call in calls for path in call.within}
    return [path for region in regions for path in region.modules if path not in reached]


def _check_tensor(model: Any, regions: list[s.TensorRegion]) -> list[_Call]:
    whole, part = _copy(model, "eager"), _copy(model, "eager")
    rows, watched = set(), (Projections(), Projections())
    for region in regions:
        entry = plan_entry(model, region)
        for path in region.modules:
            rows.add(f"{path}.{region.row.name}")
            _watch_ends(whole.get_submodule(path), path, region, watched[0])
            for version, projections in zip((whole, part), watched, strict=True):
                projections.watch(version.get_submodule(path), path, region)
            module = part.get_submodule(path)
            for name, cut in entry["split"].items():
                parameter = module.get_parameter(name)
                parameter.data = parameter.data.chunk(region.degree, cut["dim"])[0].contiguous()
            for name in entry["divide"]:
                setattr(module, name, getattr(module, name) // region.degree)
    runs = [_run(whole, _LENGTHS[0], "tp", watched[0]), _run(part, _LENGTHS[0], "tp", watched[1])]
    first, second = ([call for call in run if call.module not in rows] for run in runs)
    _compare(first, second, "the features that tp splits")
    for a, b in zip(first, second, strict=True):
        if b.spread - a.spread:  # A rank's only head would meet all heads of a whole parameter.
            raise InputError(f"{b.module}: {b.operator} works across the features that tp splits")
    return runs[0]


def _watch_ends(module: Any, path: str, region: s.TensorRegion, projections: Projections) -> None:
    """Only the first argument may carry a gradient, and the row's result must leave as it is."""
    results = projections.results_of(path)

    def check(_: Any, args: Any, kwargs: Any, output: Any) -> None:
        first = args[0] if args else kwargs.get("hidden_states")
        others = [leaf for leaf in tree_leaves((args, kwargs)) if leaf is not first]
        if any(torch.is_tensor(leaf) and leaf.requires_grad for leaf in others):
            raise InputError(f"{path} has a second input with a gradient, which tp would not sum")
        if isinstance(output, tuple) != (region.heads is not None):
            raise InputError(f"{path} returns neither an attention's tuple nor an MLP's tensor")
        value = output[0] if region.heads else output
        if heads := region.heads:
            # The gradient of a value that all ranks have whole would be summed once for each.
            for leaf in filter(torch.is_tensor, tree_leaves(output[1:])):
                if leaf.requires_grad and not {heads.query, heads.kv} & set(leaf.shape[1:-1]):
                    raise InputError(
                        f"{path} returns a second value with a gradient, which is not one per head"
                    )
        if region.row.stacked and value._base is not None and value.numel() == value._base.numel():
            value = value._base  # Another shape of a partial sum is a partial sum.
        if len(results) != 1 or results[0][0] is not value or results[0][1] != value._version:
            raise InputError(
                f"{path} does more work (such as dropout or scaling) after its rowwise "
                f"{region.row.name}, where a rank has only a partial sum"
            )
        results.clear()

    module.register_forward_hook(check, with_kwargs=True)


def _check_experts(model: Any, steps: s.Steps) -> None:
    model = _copy(model, "eager")
    for region in steps.regions:
        if isinstance(region, s.ExpertRegion):
            for path in plan_entry(model, region)["modules"]:

                def check(_: Any, args: Any, kwargs: Any, path: str = path) -> None:
                    if kwargs or [getattr(a, "ndim", 0) for a in args] != [2, 2, 2]:
                        raise InputError(f"{path} is not called with (tokens, indices, weights)")

                model.get_submodule(path).register_forward_pre_hook(check, with_kwargs=True)
    _run(model, _LENGTHS[0], "ep")


def _check_context(model: Any) -> list[_Call]:
    def kernel(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
        name = type(module).__name__
        if mask is not None or not options.get("is_causal", getattr(module, "is_causal", False)):
            raise InputError(f"cp does not support {name}, whose mask is not the plain causal one")
        for option, given in options.items():
            extra = torch.is_tensor(given) and option not in ("position_ids", "s_aux")
            if extra or (option == "sliding_window" and given):
                raise InputError(f"cp does not support {name}, whose kernel takes {option}")
        return query.new_empty(1, query.shape[2], query.shape[1], value.shape[3]), None

    ALL_ATTENTION_FUNCTIONS[_KERNEL] = kernel
    try:
        first, second = (_run(_copy(model, _KERNEL), length, "cp") for length in _LENGTHS)
    finally:
        ALL_ATTENTION_FUNCTIONS.pop(_KERNEL)
    _compare(first, second, "the sequence that cp splits")
    return first


def _copy(model: Any, kernel: str) -> Any:
    model = copy.deepcopy(model).train()
    for module in model.modules():
        if hasattr(getattr(module, "config", None), "_attn_implementation_internal"):
            module.config._attn_implementation_internal = kernel
        if hasattr(module, "is_transposed"):  # Standard experts: token by token, but by value.
            module.forward = lambda tokens, *args, **kwargs: tokens.clone()
    return model


def _run(model: Any, length: int, axis: str, projections: Projections | None = None) -> list[_Call]:
    ids = torch.zeros(1, length, dtype=torch.long, device="meta")
    # Without a mask, transformers looks into the positions for packed sequences.
    inputs = {"position_ids": ids} if axis == "cp" else {"attention_mask": ids}
    with _recording(model, projections or Projections()) as recorder:
        try:
            model(input_ids=ids, use_cache=False, **inputs)
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            place = recorder.stack[-1] or type(model).__name__
            raise InputError(f"{place} fails a dry run for {axis} ({cause})") from error
    return recorder.calls


@contextmanager
def _recording(model: Any, projections: Projections) -> Iterator[_Recorder]:
    recorder = _Recorder(projections)

    def leave(*_: Any) -> None:
        recorder.stack.pop()

    for path, module in model.named_modules():
        module.register_forward_pre_hook(lambda *_, path=path: recorder.stack.append(path))
        module.register_forward_hook(leave)
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        recorder,
    ):
        yield recorder


def _compare(first: list[_Call], second: list[_Call], what: str) -> None:
    for a, b in zip_longest(first, second):
        same = a and b and (a.module, a.operator, a.reach) == (b.module, b.operator, b.reach)
        if not same or (a.shapes and not _keeps_blocks(a.shapes, b.shapes)):
            call = a or b
            raise InputError(f"{call.module or 'the model'}: {call.operator} works across {what}")


def _keeps_blocks(first: Any, second: Any) -> bool:
    """Whether the split axis stays outermost in a view, as in (-1, width) but not (3, -1)."""
    before = []
    for a, b in zip(first, second, strict=True):
        changed = next((i for i, (x, y) in enumerate(zip(a, b, strict=True)) if x != y), 0)
        before.append(math.prod(a[:changed]))
    return before[0] == before[1]
