"""Layouts as PyTorch's own kernels derive them, on tensors that hold no data."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from schedproof.specs.fx.records import Constant, Meta, TensorMeta
from schedproof.specs.fx.stand_ins import faking
from schedproof.specs.values.operators import dtype_named, name_of, thawed
from schedproof.specs.values.program import View

#: The layouts of a call's results, as views of no storage. None stands for a cell.
Layouts = View | tuple["Layouts", ...] | None

NOWHERE = -1
#: The storage of a result that is not its argument's.
ELSEWHERE = -2
#: A change of type needs an offset that is a multiple of the new size, which divides this.
_ALIGNMENT = 16
_STORAGE_BYTES = 2**60


def traced(meta: Meta) -> Layouts:
    if isinstance(meta, tuple):
        return tuple(map(traced, meta))
    if not isinstance(meta, TensorMeta) or meta.subclass:
        return None
    shape: Any = meta.shape
    strides: Any = meta.strides
    if None in shape or None in strides or any(step < 0 for step in strides):
        return None
    return View(NOWHERE, meta.dtype, meta.itemsize, shape, strides, 0, meta.device or "")


def strides_of(view: View) -> tuple[int, ...]:
    """Without those of axes of size 1, which place no element."""
    if 1 not in view.shape:
        return view.strides
    return tuple(step if n != 1 else 0 for n, step in zip(view.shape, view.strides, strict=True))


def order_of(view: View) -> list[int]:
    """Its axes from the outermost in memory, without those of size 1 or stride 0."""
    strides = strides_of(view)
    return sorted((a for a, step in enumerate(strides) if step), key=lambda a: -strides[a])


def filled_in(value: Any, tensor: Callable[[View], Any], device: str | None = None) -> Any:
    """Arguments as a kernel takes them."""
    if isinstance(value, View):
        return tensor(value)
    if isinstance(value, Constant):
        return thawed(value, device)
    if isinstance(value, tuple | list):
        items = [filled_in(item, tensor, device) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return {key: filled_in(item, tensor, device) for key, item in value.items()}
    return value


def computed(function: Callable[..., Any], args: Any, kwargs: Any) -> Layouts:
    """From fake tensors. None if they cannot run the call."""
    args, kwargs = (_unplaced(each) for each in (args, kwargs))
    return _computed(function, _Arguments(args, kwargs))


def _unplaced(value: Any) -> Any:
    if isinstance(value, View):
        return value._replace(storage=NOWHERE, offset=0)
    if isinstance(value, tuple | list):
        return type(value)(map(_unplaced, value))
    return {k: _unplaced(v) for k, v in value.items()} if isinstance(value, Mapping) else value


@lru_cache(maxsize=4096)
def _computed(function: Callable[..., Any], given: "_Arguments") -> Layouts:
    def fake(view: View) -> torch.Tensor:
        dtype = dtype_named(view.dtype)
        return torch.empty_strided(
            view.shape, view.strides, dtype=dtype, device=view.device or None
        )

    try:
        with faking():
            args, kwargs = filled_in(given.args, fake), filled_in(given.kwargs, fake)
            return _layouts(function(*args, **kwargs), None)
    except Exception:  # Each operator refuses its arguments in its own way.
        return None


def viewed(
    function: Callable[..., Any], source: View, args: Any, kwargs: Any, *, absolute: bool
) -> Layouts:
    """The result of a call that takes one tensor: views of its storage, or else `ELSEWHERE`.

    None if the call fails. `absolute` is for one that may name an offset in the storage.
    """
    offset = source.offset if absolute else source.offset % _ALIGNMENT
    layout = View(NOWHERE, *source[1:5], offset, "")
    found = _viewed(function, layout, _Arguments(args, kwargs))
    return _placed(found, source, (source.offset - offset) * source.itemsize)


def _placed(view: Layouts, source: View, skipped: int) -> Layouts:
    if not isinstance(view, View):
        return view and tuple([_placed(each, source, skipped) for each in view])
    if view.storage == ELSEWHERE:
        return view._replace(device=source.device)
    at = view.offset + skipped // view.itemsize
    return View(source.storage, *view[1:5], at, source.device)


class _Arguments:
    """Compares by text, since Python holds 1 and True equal, and cannot hash a list."""

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.args, self.kwargs, self.text = args, kwargs, repr((args, kwargs))

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Arguments) and self.text == other.text


@lru_cache(maxsize=16384)
def _viewed(function: Callable[..., Any], source: View, given: _Arguments) -> Layouts:
    def empty(view: View) -> torch.Tensor:
        dtype = dtype_named(view.dtype)
        storage = torch.empty(_STORAGE_BYTES // view.itemsize, dtype=dtype, device="meta")
        return storage.as_strided(view.shape, view.strides, view.offset)

    with _disable_current_modes():
        try:
            tensor = empty(source)
            args, kwargs = (filled_in(each, empty, "meta") for each in (given.args, given.kwargs))
            return _layouts(function(tensor, *args, **kwargs), tensor.untyped_storage()._cdata)
        except (RuntimeError, IndexError, KeyError, TypeError, ValueError):
            return None


def _layouts(result: Any, storage: int | None) -> Layouts:
    if isinstance(result, tuple | list):
        return tuple(_layouts(item, storage) for item in result)
    if not isinstance(result, torch.Tensor) or result.layout is not torch.strided:
        return None
    own = storage is None or result.untyped_storage()._cdata == storage
    return View(
        NOWHERE if own else ELSEWHERE,
        name_of(result.dtype),
        result.itemsize,
        tuple(result.shape),
        result.stride(),
        int(result.storage_offset()),
        result.device.type,
    )
