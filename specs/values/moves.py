"""The operators that only move elements, convert them or set them to a constant.

Each meaning takes the call's own arguments, with a `View` for each tensor. It raises `Declined`
for a call that it does not cover, which is then a function of its arguments like any other.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from schedproof.specs.fx.records import Constant
from schedproof.specs.values.layouts import ELSEWHERE, computed, viewed
from schedproof.specs.values.operators import Callee, dtype_named, name_of
from schedproof.specs.values.program import NotFollowedError, View, contiguous_strides, views_in
from schedproof.specs.values.tape import Tape, may_overlap

_ATEN = torch.ops.aten
#: The most pieces that one call may cut a tensor into.
_MOST_PIECES = 2**16
#: These return views of their first argument, or a copy of its elements in row-major order.
_VIEWS = (
    "alias detach lift_fresh lift_fresh_copy view _unsafe_view reshape flatten unflatten ravel t "
    "transpose permute movedim swapaxes squeeze unsqueeze expand broadcast_to slice narrow select "
    "diagonal unfold split split_with_sizes chunk unbind getitem as_strided contiguous clone "
    "_to_copy prims.convert_element_type"
)
_SCATTERS = {
    "slice_scatter": _ATEN.slice.Tensor,
    "select_scatter": _ATEN.select.int,
    "diagonal_scatter": _ATEN.diagonal.default,
}
_FILLS = {"zeros": 0, "ones": 1, "full": None, "empty": None, "empty_strided": None}


class Declined(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Declined


def view_of(function: Callable[..., Any], source: View, *args: Any) -> Any:
    """For a call that gives views, and never a copy."""
    result = viewed(function, source, args, {}, absolute=False)
    require(result is not None)
    return result


def reshaped(tape: Tape, source: View, shape: Sequence[int]) -> View:
    result: View = view_of(_ATEN.reshape.default, source, list(shape))
    return _copied(tape, source, result) if result.storage == ELSEWHERE else result


def narrowed(source: View, axis: int, start: int, length: int) -> View:
    require(0 <= start <= start + length <= source.shape[axis])
    shape = (*source.shape[:axis], length, *source.shape[axis + 1 :])
    return source._replace(shape=shape, offset=source.offset + start * source.strides[axis])


def copy(tape: Tape, target: View, source: View, non_blocking: bool = False) -> View:
    require(isinstance(source, View) and target.is_nested())
    # Between devices, such a copy has not ended when the next node reads or writes on the host.
    require(not non_blocking or source.device == target.device)
    if source.shape != target.shape:
        source = view_of(_ATEN.expand.default, source, list(target.shape))
    require(source == target or not may_overlap(source, target))
    return tape.move(source, target)


def cat(tape: Tape, tensors: Sequence[View], dim: int = 0) -> View:
    """The result is contiguous, unless it has four or five axes, whose channels may come last."""
    parts = [part for part in tensors if part.shape != (0,)] or list(tensors)
    require(parts and -len(parts[0].shape) <= dim < len(parts[0].shape))
    first = parts[0]
    dim %= len(first.shape)
    require(len({(len(p.shape), p.shape[:dim], p.shape[dim + 1 :], p.device) for p in parts}) == 1)
    if len(first.shape) in (4, 5):
        layout = computed(_ATEN.cat.default, (list(tensors), dim), {})
        require(layout)
        assert isinstance(layout, View)
        result = tape.new(layout)
    else:
        dtype = reduce(torch.promote_types, map(dtype_named, {part.dtype for part in tensors}))
        shape = (*first.shape[:dim], sum(p.shape[dim] for p in parts), *first.shape[dim + 1 :])
        result = tape.dense(first._replace(dtype=name_of(dtype), itemsize=dtype.itemsize), shape)
    start = 0
    for part in parts:
        tape.move(part, narrowed(result, dim, start, part.shape[dim]))
        start += part.shape[dim]
    return result


def _stack(tape: Tape, tensors: Sequence[View], dim: int = 0) -> View:
    require(tensors and (len(tensors[0].shape) < 3))
    return cat(tape, [view_of(_ATEN.unsqueeze.default, part, dim) for part in tensors], dim)


def _view(callee: Callee, tape: Tape, source: View, /, *args: Any, **kwargs: Any) -> Any:
    assert callee.function is not None
    name, restrides = callee.name, callee.name == "as_strided"
    require(isinstance(source, View) and not any(views_in([args, list(kwargs.values())])))
    # Without a history, the same elements are another thing to a backward pass.
    require(name != "detach" or source.storage not in tape.tracked)
    require(not (restrides and source.storage in tape.partial))
    if isinstance(device := kwargs.get("device"), Constant | str):
        require(device == Constant("device(type='cpu')") and source.device == "cpu")
    if name == "getitem":  # A list, a tensor or a bool picks elements.
        index = args[0] if type(args[0]) is tuple else args
        require(all(each in (None, ...) or type(each) in (int, slice) for each in index))
    elif name in ("split", "chunk", "unbind"):
        require(_pieces(name, source, *args, **kwargs) <= _MOST_PIECES)
    result = viewed(callee.function, source, args, kwargs, absolute=restrides)
    if result is None and name in ("view", "_unsafe_view") and not source.is_contiguous():
        raise NotFollowedError(
            f"{tape.node} cannot view a tensor of shape {list(source.shape)} and strides "
            f"{list(source.strides)} in the way that it asks"
        )
    require(result is not None)
    if not isinstance(result, View):
        return result
    if restrides and result.end > tape.storages[source.storage].nbytes:
        raise NotFollowedError(f"{tape.node} reaches past the known end of its storage")
    if name == "prims.convert_element_type":
        require(result.dtype != source.dtype)  # Inductor may then return the argument itself.
    return _copied(tape, source, result) if result.storage == ELSEWHERE else result


def _pieces(name: str, source: View, /, *args: Any, **kwargs: Any) -> int:
    """At least as many as the call returns, unless it lists their sizes."""
    first = args[0] if args else kwargs.get("dim", 0) if name == "unbind" else None
    if type(first) is not int:
        require(isinstance(first, list | tuple))
        return 0
    if name == "unbind":
        require(-len(source.shape) <= first < len(source.shape))
        return source.shape[first]
    return first if name == "chunk" else max(source.shape, default=0) // max(first, 1)


def _copied(tape: Tape, source: View, layout: View) -> View:
    require(
        layout.numel == source.numel and (layout.shape == source.shape or layout.is_contiguous())
    )
    result = tape.new(layout)
    if layout.shape == source.shape:
        return tape.move(source, result)
    tape.move(source, result._replace(shape=source.shape, strides=contiguous_strides(source.shape)))
    return result


def _scatter(
    part: Callable[..., Any], tape: Tape, base: View, source: View, /, *args: Any, **kwargs: Any
) -> View:
    """These copy the whole storage, and keep the strides and the offset."""
    result = _twin(tape, base)
    target = viewed(part, result, args, kwargs, absolute=False)
    require(isinstance(target, View) and target.shape == source.shape)
    assert isinstance(target, View)
    tape.move(source, target)
    return result


def _twin(tape: Tape, base: View) -> View:
    require(base.is_nested() and base.storage not in tape.partial)
    whole = tape.whole(base)
    return base._replace(storage=tape.move(whole, tape.new(whole)).storage)


def _functional_copy(tape: Tape, base: View, source: View, non_blocking: bool = False) -> View:
    return copy(tape, _twin(tape, base), source, non_blocking)


def copy_each(
    tape: Tape, targets: Sequence[View], sources: Sequence[View], non_blocking: bool = False
) -> None:
    """A GPU copies all at once, so no target may overlap a source or another target."""
    require(len(targets) == len(sources) and all(target.is_nested() for target in targets))
    require({view.storage for view in targets}.isdisjoint(view.storage for view in sources))
    ordered = sorted(targets, key=lambda view: (view.storage, view.offset * view.itemsize))
    ordered = [view for view in ordered if view.numel]
    require(not any(map(may_overlap, ordered, ordered[1:])))
    require(all(t.shape == s.shape for t, s in zip(targets, sources, strict=True)))
    require(not non_blocking or len({view.device for view in (*targets, *sources)}) == 1)
    for target, source in zip(targets, sources, strict=True):
        tape.move(source, target)


def _fill(tape: Tape, target: View, value: Any = 0) -> View:
    require(type(value) in (bool, int, float) and target.is_nested())
    return tape.fill(target, value)


def padded(tape: Tape, source: View, pad: Sequence[int], value: Any = 0) -> View:
    require(len(source.shape) < 4 and len(pad) % 2 == 0 and len(pad) <= 2 * len(source.shape))
    require(any(pad) and min(pad) >= 0)
    shape = list(source.shape)
    for axis in range(len(pad) // 2):
        shape[-1 - axis] += pad[2 * axis] + pad[2 * axis + 1]
    result = inner = _fill(tape, tape.dense(source, shape), value)
    for axis, before in zip(reversed(range(len(shape))), pad[::2], strict=False):
        inner = narrowed(inner, axis, before, source.shape[axis])
    tape.move(source, inner)
    return result


def _make(callee: Callee, tape: Tape, /, *args: Any, **kwargs: Any) -> View:
    """A factory, such as `zeros`, `new_zeros` or `zeros_like`."""
    assert callee.function is not None
    require(callee.settled and not kwargs.get("pin_memory"))
    layout = computed(callee.function, args, kwargs)
    require(isinstance(layout, View) and layout.is_nested())
    assert isinstance(layout, View)
    kind = callee.name.removeprefix("new_").removesuffix("_like")
    if kind.startswith("empty"):
        return tape.new(layout)
    return _fill(tape, tape.new(layout), args[-1] if kind == "full" else _FILLS[kind])


def _with_strides(tape: Tape, source: View, stride: Sequence[int]) -> View:
    layout = source._replace(strides=tuple(stride))
    require(len(stride) == len(source.shape) and layout.is_nested())
    return tape.move(source, tape.new(layout))


_MEANINGS: dict[str, Callable[..., Any]] = {
    "cat": cat,
    "stack": _stack,
    "copy_": copy,
    "copy": _functional_copy,
    "_foreach_copy_": copy_each,
    "fill_": _fill,
    "zero_": _fill,
    "constant_pad_nd": padded,
    **{name: partial(_scatter, part) for name, part in _SCATTERS.items()},
    "prims.inductor_force_stride_order": _with_strides,
}
_BY_CALLEE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_VIEWS.split(), _view),
    **{name: _make for kind in _FILLS for name in (kind, f"new_{kind}", f"{kind}_like")},
}


def move_of(callee: Callee) -> Callable[..., Any] | None:
    if callee.function is not None and callee.name in _BY_CALLEE:
        return partial(_BY_CALLEE[callee.name], callee)
    return _MEANINGS.get(callee.name)
