"""Storages on the device, and the writers that read memory with no operator.

Once a storage says where it lies, torch's own code copies it across for `torch.save`,
`torch.load` and `deepcopy`.
"""

from typing import Any

import torch

from schedproof.recorder.blocks import block_in, quietly, renew_block
from schedproof.recorder.cuda.devices import as_device, own_device, use_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import CPU, is_truthful
from schedproof.recorder.cuda.tensors import lend
from schedproof.recorder.host import host_reads
from schedproof.recorder.imports import after_import
from schedproof.recorder.sites import site
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import HOST_STREAM, Extent, Ran

_BASE: Any = torch._C.StorageBase
_GET_ITEM: Any = torch.UntypedStorage.__getitem__


def _new(cls: type, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or as_device(device).type != "cuda":
        return _BASE.__new__(cls, *args, **kwargs)
    use_device(device)
    storage = _BASE.__new__(cls, *args, **{**kwargs, "device": CPU})
    block_in(storage, "device")
    return storage


def _device(storage: torch.UntypedStorage) -> Any:
    if not is_truthful() and block_in(storage).memory == "device":
        return own_device()
    return _BASE.device.__get__(storage)


def _resize(storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    before = storage.nbytes()
    with quietly():
        _BASE.resize_(storage, size)
    note_moved(storage, before)
    return storage


def note_moved(storage: torch.UntypedStorage, before: int) -> None:
    """It had `before` bytes. As on CUDA, it takes a new block, copies, and frees the old one."""
    old, kept = block_in(storage), min(storage.nbytes(), before)
    if old.memory:
        new = renew_block(storage, old.memory)
        if kept:
            reads, writes = Extent(old.number, 0, kept), Extent(new.number, 0, kept)
            stream = thread.stream if old.memory == "device" else HOST_STREAM
            trace.add(Ran("resize_", stream, site(), (reads,), (writes,)))
    elif before:
        # Pageable memory has no pool that could show its reuse, so to free it counts as a write.
        trace.add(Ran("resize_", HOST_STREAM, site(), (), (Extent(old.number, 0, before),)))


def _item(storage: torch.UntypedStorage, index: Any) -> Any:
    if isinstance(index, slice) and storage.device.type != "meta":
        lend(_whole(storage), "a slice of a storage")
    return _GET_ITEM(storage, index)


def _whole(storage: Any) -> torch.Tensor:
    with quietly():
        return torch.empty(0, dtype=torch.uint8).set_(storage)


def _note_saved(storage: Any) -> None:
    """`torch.save` asks this for each storage's location. None passes the question on."""
    if is_truthful() or storage.device.type == "meta":
        return
    host_reads(_whole(storage).cpu(), "torch.save")


def _note_safetensors(module: Any) -> None:
    """Its writers take addresses. Both check their tensors with this function first."""
    check = module._evaluate_tensors_for_save

    def read(tensors: dict[str, torch.Tensor]) -> None:
        check(tensors)
        for tensor in tensors.values():
            host_reads(tensor.detach().cpu(), "safetensors")

    patch(module, _evaluate_tensors_for_save=read)


def install() -> None:
    patch(
        torch.UntypedStorage, __new__=staticmethod(_new), device=property(_device), resize_=_resize
    )
    patch(torch.UntypedStorage, __getitem__=_item)
    torch.serialization.register_package(0, _note_saved, lambda storage, location: None)
    after_import("safetensors.torch", _note_safetensors)
