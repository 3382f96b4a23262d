"""Results of collectives that are still with the relay. Whatever touches them fetches them first.

They usually land at the wait. But a sound program can also rely on `synchronize`, or on the order
of a communicator's operations.
"""

from collections.abc import Iterable
from typing import Protocol

import torch


class DueResult(Protocol):
    def fills(self, storage: torch.UntypedStorage, start: int, end: int) -> bool: ...

    def fetch(self, *, can_go_on: bool) -> None: ...


#: By the `id` of each storage that they fill.
due: dict[int, list[DueResult]] = {}


def land_results(tensors: Iterable[torch.Tensor]) -> None:
    """Call it before these plain tensors are read or written. A view does neither."""
    if not due:
        return
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            if torch._C._has_storage(tensor):
                storage = tensor.untyped_storage()
                for result in tuple(due.get(id(storage), ())):
                    if result.fills(storage, *bounds(tensor)):
                        result.fetch(can_go_on=False)


def bounds(tensor: torch.Tensor) -> tuple[int, int]:
    """Its first byte, and the one after its last."""
    first = int(tensor.storage_offset())
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    end = first + reach + 1 if tensor.numel() else first
    return first * tensor.itemsize, end * tensor.itemsize
