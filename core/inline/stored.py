"""Tensors of which a box can be read without the rest, even after stacking or joining them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

#: One slice for each dimension, with both its ends given.
Slices = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """It passes for a tensor in `stack`, `cat`, `chunk` and `transpose`, which read nothing."""

    shape: tuple[int, ...]
    read: Callable[[Slices], torch.Tensor]

    def whole(self) -> torch.Tensor:
        return self.read(tuple(slice(0, size) for size in self.shape))

    def contiguous(self) -> "Stored":
        return self

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _LAZY[function](*args, **kwargs or {})


def in_memory(tensor: torch.Tensor) -> Stored:
    return Stored(tuple(tensor.shape), tensor.detach().__getitem__)


def from_pieces(pieces: Mapping[tuple[int, ...], Stored], dim: int = 0) -> Stored:
    """One tensor from a grid of pieces, each given under the index of its first element."""
    if dim == len(next(iter(pieces))):
        (piece,) = pieces.values()
        return piece
    layers, passed = [], 0
    for start in sorted({offsets[dim] for offsets in pieces}):
        if start != passed:
            raise ValueError(f"a piece that starts at {passed} of dimension {dim} is missing")
        layer = {offsets: piece for offsets, piece in pieces.items() if offsets[dim] == start}
        layers.append(from_pieces(layer, dim + 1))
        passed += layers[-1].shape[dim]
    return _cat(layers, dim)


def _cat(parts: Sequence[Stored], dim: int = 0) -> Stored:
    dim %= len(parts[0].shape)
    if len({_put(part.shape, dim) for part in parts}) > 1:
        raise ValueError(f"the shapes {sorted({part.shape for part in parts})} cannot be joined")

    def read(box: Slices) -> torch.Tensor:
        pieces, passed = [], 0
        for part in parts:
            start = max(box[dim].start - passed, 0)
            stop = min(box[dim].stop - passed, part.shape[dim])
            if start < stop:
                pieces.append(part.read(_put(box, dim, slice(start, stop))))
            passed += part.shape[dim]
        return torch.cat(pieces, dim)

    return Stored(_put(parts[0].shape, dim, sum(part.shape[dim] for part in parts)), read)


def _stack(parts: Sequence[Stored], dim: int = 0) -> Stored:
    dim %= len(parts[0].shape) + 1

    def unsqueezed(part: Stored) -> Stored:
        shape = (*part.shape[:dim], 1, *part.shape[dim:])
        return Stored(shape, lambda box: part.read(_put(box, dim)).unsqueeze(dim))

    return _cat(list(map(unsqueezed, parts)), dim)


def _chunk(whole: Stored, chunks: int, dim: int = 0) -> list[Stored]:
    dim %= len(whole.shape)
    size = -(-whole.shape[dim] // chunks)

    def chunk(start: int) -> Stored:
        def read(box: Slices) -> torch.Tensor:
            return whole.read(_put(box, dim, slice(start + box[dim].start, start + box[dim].stop)))

        return Stored(_put(whole.shape, dim, min(size, whole.shape[dim] - start)), read)

    return list(map(chunk, range(0, whole.shape[dim], size)))


def _transpose(whole: Stored, dim0: int, dim1: int) -> Stored:
    def swapped(values: tuple[Any, ...]) -> tuple[Any, ...]:
        result = list(values)
        result[dim0], result[dim1] = values[dim1], values[dim0]
        return tuple(result)

    return Stored(swapped(whole.shape), lambda box: whole.read(swapped(box)).transpose(dim0, dim1))


def _put(values: tuple[Any, ...], at: int, *instead: Any) -> tuple[Any, ...]:
    return (*values[:at], *instead, *values[at + 1 :])


_LAZY: dict[Any, Any] = {
    torch.cat: _cat,
    torch.stack: _stack,
    torch.chunk: _chunk,
    torch.transpose: _transpose,
}
