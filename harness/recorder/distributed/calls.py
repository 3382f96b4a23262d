"""Each kind of collective as one member sees it: what it gives, takes, reads and writes.

Arguments that torch would refuse before it communicates are refused here too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from schedproof.recorder.blocks import extent_of
from schedproof.specs.recording.events import Contents, Operation

Tensors = Sequence[Tensor]


class GroupSeat(NamedTuple):
    """A member's place in its group."""

    rank: int
    size: int


class Reduction(NamedTuple):
    name: str = ""
    #: For "premul_sum": what this member multiplies its input by. Members may differ in it.
    factor: float | Tensor | None = None


_NO_REDUCTION = Reduction()


@dataclass(frozen=True, kw_only=True)
class GroupCall:
    collective: str
    #: Their types and sizes must be the same on all who meet.
    alike: Tensors = ()
    reads: Tensors = ()
    writes: Tensors = ()
    #: What goes out: one list for everybody, or one for each member. By default, all that it reads.
    cut: Callable[[], Sequence[Tensors]] | None = None
    #: The members whose values fill `writes`. Their first tensors come first, joined or reduced,
    #: and then their second ones.
    sources: Sequence[int] = ()
    reduction: Reduction = _NO_REDUCTION
    peer: int | None = None
    tag: int = 0
    gives: tuple[int, ...] = ()
    takes: tuple[int, ...] = ()
    site: int | None = None
    #: What `Work.result` gives, and so what the work keeps alive.
    results: Tensors = ()

    @property
    def is_message(self) -> bool:
        return self.collective in ("isend", "irecv")

    @property
    def tensors(self) -> list[Tensor]:
        factor = self.reduction.factor
        return [*self.reads, *([factor] if isinstance(factor, Tensor) else []), *self.writes]

    def signature(self) -> str:
        """Unless this is the same on all who meet, no values can be exchanged."""
        if self.is_message:
            return str(self.alike[0].nbytes)
        sizes = [(tensor.dtype, 0 if self.gives else tensor.numel()) for tensor in self.alike]
        return f"{self.collective} {self.reduction.name} {self.peer} {sizes}"

    def operation(self) -> Operation:
        contents = tuple(
            Contents(str(t.dtype).removeprefix("torch."), () if self.gives else tuple(t.shape))
            for t in self.alike
        )
        tensors = self.tensors
        reads = tensors[: len(tensors) - len(self.writes)]
        return Operation(
            self.collective,
            contents,
            tuple(extent_of(tensor) for tensor in reads if tensor.numel()),
            tuple(extent_of(tensor) for tensor in self.writes if tensor.numel()),
            self.reduction.name,
            self.peer,
            self.tag,
            self.gives,
            self.takes,
            self.site,
        )


def all_reduce(seat: GroupSeat, tensors: Tensors, reduction: Reduction) -> GroupCall:
    return GroupCall(
        collective="all_reduce",
        alike=tensors,
        reads=tensors,
        writes=tensors,
        sources=range(seat.size),
        reduction=reduction,
        results=tensors,
    )


def reduce(
    seat: GroupSeat, tensors: Tensors, reduction: Reduction, root: int, *, gloo: bool
) -> GroupCall:
    """gloo leaves partial results in the tensors of the other members."""
    is_root = _is_root(seat, root)
    return GroupCall(
        collective="reduce",
        alike=tensors,
        reads=tensors,
        writes=tensors if is_root or gloo else (),
        sources=range(seat.size) if is_root else (),
        reduction=reduction,
        peer=root,
        results=tensors,
    )


def broadcast(seat: GroupSeat, tensors: Tensors, root: int) -> GroupCall:
    is_root = _is_root(seat, root)
    return GroupCall(
        collective="broadcast",
        alike=tensors,
        reads=tensors if is_root else (),
        writes=() if is_root else tensors,
        sources=() if is_root else (root,),
        peer=root,
        results=tensors,
    )


def all_gather(seat: GroupSeat, outputs: Tensors, inputs: Tensors) -> GroupCall:
    """Each output has room for every member's input."""
    for whole, part in zip(outputs, inputs, strict=True):
        _check_whole(seat, whole, part, "output", "input")
    return _gathering(seat, outputs, inputs, inputs)


def all_gather_lists(seat: GroupSeat, lists: Sequence[Tensors], inputs: Tensors) -> GroupCall:
    """Each input has a list, with a tensor for every member. Members may differ in size."""
    alike: list[Tensor] = []
    for parts, part in zip(lists, inputs, strict=True):
        _check_list(seat, parts, part)
        alike += _distinct(parts, part)
    return _gathering(seat, [part for parts in lists for part in parts], inputs, alike)


def _gathering(seat: GroupSeat, outputs: Tensors, inputs: Tensors, alike: Tensors) -> GroupCall:
    return GroupCall(
        collective="all_gather",
        alike=alike,
        reads=inputs,
        writes=outputs,
        sources=range(seat.size),
        results=outputs,
    )


def reduce_scatter(
    seat: GroupSeat, outputs: Tensors, inputs: Tensors, reduction: Reduction
) -> GroupCall:
    for part, whole in zip(outputs, inputs, strict=True):
        _check_whole(seat, whole, part, "input", "output")
    return GroupCall(
        collective="reduce_scatter",
        alike=outputs,
        reads=inputs,
        writes=outputs,
        cut=lambda: list(zip(*(t.flatten().tensor_split(seat.size) for t in inputs), strict=True)),
        sources=range(seat.size),
        reduction=reduction,
        results=outputs,
    )


def reduce_scatter_list(
    seat: GroupSeat, output: Tensor, parts: Tensors, reduction: Reduction
) -> GroupCall:
    _check_list(seat, parts, output)
    return GroupCall(
        collective="reduce_scatter",
        alike=_distinct(parts, output),
        reads=parts,
        writes=[output],
        cut=lambda: [[part] for part in parts],
        sources=range(seat.size),
        reduction=reduction,
        results=[output],
    )


def gather(seat: GroupSeat, parts: Tensors, tensor: Tensor, root: int) -> GroupCall:
    if is_root := _is_root(seat, root):
        _check_list(seat, parts, tensor, even=True)
    return GroupCall(
        collective="gather",
        alike=[tensor],
        reads=[tensor],
        writes=parts,
        sources=range(seat.size) if is_root else (),
        peer=root,
        results=parts,
    )


def scatter(seat: GroupSeat, tensor: Tensor, parts: Tensors, root: int) -> GroupCall:
    if _is_root(seat, root):
        _check_list(seat, parts, tensor, even=True)
    return GroupCall(
        collective="scatter",
        alike=[tensor],
        reads=parts,
        writes=[tensor],
        cut=lambda: [[part] for part in parts],
        sources=(root,),
        peer=root,
        results=[tensor],
    )


def all_to_all(
    seat: GroupSeat, output: Tensor, tensor: Tensor, rows_in: Sequence[int], rows_out: Sequence[int]
) -> GroupCall:
    """`rows_in` come from each member, and `rows_out` go to each. If empty, they are equal."""
    if output.dtype != tensor.dtype:
        raise TypeError("output tensor must have the same type as input tensor")
    gives = _elements(seat, tensor, rows_out)
    return GroupCall(
        collective="all_to_all",
        alike=[tensor],
        reads=[tensor],
        writes=[output],
        cut=lambda: [[part] for part in tensor.flatten().split_with_sizes(gives)],
        sources=range(seat.size),
        gives=gives,
        takes=_elements(seat, output, rows_in),
        results=[output],
    )


def all_to_all_lists(seat: GroupSeat, outputs: Tensors, inputs: Tensors) -> GroupCall:
    if not len(outputs) == len(inputs) == seat.size:
        raise ValueError(f"all_to_all needs lists of {seat.size} tensors, one for each member")
    return GroupCall(
        collective="all_to_all",
        alike=inputs[:1],
        reads=inputs,
        writes=outputs,
        cut=lambda: [[part] for part in inputs],
        sources=range(seat.size),
        gives=tuple(tensor.numel() for tensor in inputs),
        takes=tuple(tensor.numel() for tensor in outputs),
        results=outputs,
    )


def message(seat: GroupSeat, tensor: Tensor, peer: int, tag: int, *, sends: bool) -> GroupCall:
    if not 0 <= peer < seat.size:
        raise ValueError(f"invalid peer {peer} in a group of {seat.size}")
    return GroupCall(
        collective="isend" if sends else "irecv",
        alike=[tensor],
        reads=[tensor] if sends else (),
        writes=() if sends else [tensor],
        # The two ends are the members of their meeting, and the sender comes first.
        sources=() if sends else (0,),
        peer=peer,
        tag=tag,
        results=[tensor],
    )


def _is_root(seat: GroupSeat, root: int) -> bool:
    if not 0 <= root < seat.size:
        raise ValueError(f"invalid root rank {root} in a group of {seat.size}")
    return root == seat.rank


def _distinct(parts: Tensors, own: Tensor) -> Tensors:
    """One member's share if all are of a size, and otherwise every member's."""
    return [own] if all(part.numel() == own.numel() for part in parts) else parts


def _check_whole(seat: GroupSeat, whole: Tensor, part: Tensor, whole_is: str, part_is: str) -> None:
    if whole.dtype != part.dtype:
        raise TypeError("output tensor must have the same type as input tensor")
    if whole.numel() != seat.size * part.numel():
        raise ValueError(
            f"the {whole_is} has {whole.numel()} elements, which is not the group's size, "
            f"{seat.size}, times the {part.numel()} of the {part_is}"
        )


def _check_list(seat: GroupSeat, parts: Tensors, own: Tensor, *, even: bool = False) -> None:
    if len(parts) != seat.size:
        raise ValueError(f"the list has {len(parts)} tensors, but the group {seat.size} members")
    for place, part in enumerate(parts):
        if part.dtype != own.dtype or ((even or place == seat.rank) and part.nbytes != own.nbytes):
            raise ValueError(
                f"tensor {place} of the list is {part.dtype} {list(part.shape)}, "
                f"but this member's is {own.dtype} {list(own.shape)}"
            )


def _elements(seat: GroupSeat, tensor: Tensor, rows: Sequence[int]) -> tuple[int, ...]:
    if not rows:
        if len(tensor) % seat.size:
            raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
        return (tensor.numel() // seat.size,) * seat.size
    if len(rows) != seat.size or sum(rows) != len(tensor):
        raise RuntimeError(
            f"the splits {list(rows)} do not share {len(tensor)} rows among {seat.size} members"
        )
    return tuple(int(count) * math.prod(tensor.shape[1:]) for count in rows)
