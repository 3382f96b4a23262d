"""Whether the kernels stay inside the views that the file gives their tasks.

A kernel gets only a pointer for each tensor. Its element type, its rows and their pitch are
compiled into the task's variant, mostly from the shape of the first output. So a view describes the
bytes that are touched only if it has the layout that the kernel takes for granted.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from schedproof.specs.mirage.file import TaskRecord, TensorRecord
from schedproof.specs.mirage.strides import element_bytes
from schedproof.specs.mirage.task_types import DECLARED, Shape, Use


class _Rows(NamedTuple):
    """In elements."""

    height: int
    width: int
    pitch: int


class Overreach(NamedTuple):
    """A task whose kernel may go beyond its views."""

    position: int
    cause: str


def first_overreach(tasks: Iterable[tuple[int, TaskRecord]], written: set[str]) -> Overreach | None:
    """Among declared tasks that have tensors, with their positions. Only written ones can race."""
    variants: dict[tuple[int, int], tuple[int, _Rows]] = {}
    request_pitches: dict[str, int] = {}
    # By tensor, in bytes: the end of its last view, and of the fewest rows taken for the batch.
    ends: dict[str, int] = {}
    batches: dict[str, tuple[int, int]] = {}
    for position, task in tasks:
        known = DECLARED[task.task_type]
        assert known.target is not None
        target = task.tensors[known.target]
        output = _rows(target.dims, target.strides)
        if output is None:
            return Overreach(position, _not_rows(target))
        for view, use in zip(task.tensors, known.uses, strict=True):
            if not use or view.base_ptr not in written:
                continue
            rows = _rows(view.dims, view.strides)
            if rows is None:
                return Overreach(position, _not_rows(view))
            if cause := _cause(view, use, rows, output):
                return Overreach(position, cause)
            name, size = view.base_ptr, rows.height * rows.pitch * use.element
            end = view.offset + size - (rows.pitch - rows.width) * use.element
            ends[name] = max(ends.get(name, end), end)
            if use.every_row and len(view.dims) > 1:
                batches[name] = min(batches.get(name, (size, position)), (size, position))
            if use.by_request and request_pitches.setdefault(name, rows.pitch) != rows.pitch:
                return Overreach(position, f"other tasks give {name} another row stride")
        compiled = output if output.height > 1 else output._replace(pitch=0)
        first, theirs = variants.setdefault((task.task_type, task.variant_id), (position, compiled))
        if theirs != compiled:
            cause = (
                f"task {first} runs the same variant {task.variant_id} on an output of another "
                f"shape than this {target.base_ptr}"
            )
            return Overreach(position, cause)
    for name, (size, position) in batches.items():
        if size < ends[name]:
            cause = f"it goes through every row of {name}, and another view has rows past its own"
            return Overreach(position, cause)
    return None


def _cause(view: TensorRecord, use: Use, rows: _Rows, output: _Rows) -> str | None:
    name = view.base_ptr
    if element_bytes(view) != use.element:
        return f"it takes the elements of {name} to have {use.element} bytes"
    leaves_first_row = view.offset > (rows.pitch - rows.width) * use.element
    if use.every_row and len(view.dims) > 1 and leaves_first_row:
        return f"it counts the rows of {name} from the first, and its view is shifted from there"
    if use.shape is Shape.OWN:
        return None
    if rows.height < output.height:
        return f"it reads a row of {name} for each row of its output"
    match use.shape:
        case Shape.WHOLE_ROWS if rows.pitch != rows.width:
            return f"it takes whole rows of {name}"
        case Shape.TWICE_AS_WIDE if rows.width < 2 * output.width:
            return f"it reads twice as many columns of {name} as it writes"
        case Shape.AS_OUTPUT if rows.width < output.width or (
            output.height > 1 and rows.pitch != output.pitch
        ):
            return f"it reads {name} with the width and the row stride of its output"
    return None


def _not_rows(view: TensorRecord) -> str:
    return (
        f"it takes {view.base_ptr} to be row-major, and its view is {list(view.dims)} with the "
        f"strides {list(view.strides)}"
    )


@lru_cache(maxsize=1024)
def _rows(dims: tuple[int, ...], strides: tuple[int, ...]) -> _Rows | None:
    """The view as evenly spaced rows of adjacent elements, if it is that and is not empty."""
    if not dims or 0 in dims or (dims[-1] > 1 and strides[-1] != 1):
        return None
    height, width = 1, dims[-1]
    pitch = strides[-2] if len(dims) > 1 else width
    for size, stride in zip(dims[-2::-1], strides[-2::-1], strict=True):
        if size == 1:
            continue
        if height == 1:
            pitch = stride
        elif stride != height * pitch:
            return None
        height *= size
    return _Rows(height, width, pitch) if pitch >= width else None
