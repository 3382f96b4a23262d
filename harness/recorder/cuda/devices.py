"""The machine's devices, of which a rank may use one."""

import threading
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from schedproof.recorder.cuda.patching import constant, patch
from schedproof.recorder.cuda.unmodelled import announcing, report_unmodelled
from schedproof.recorder.job import Job

TOTAL_MEMORY = 80 << 30


class _Selection(threading.local):
    #: As on CUDA, each thread starts on device 0, whatever its rank.
    index = 0


_selected = _Selection()
#: The devices that the rank has used, by index, in the order of their first use.
_used: dict[int, torch.device] = {}


def as_device(device: Any) -> torch.device:
    if isinstance(device, torch.device):
        return device
    with torch._C.DisableTorchFunction():
        return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)


def index_of(device: Any) -> int:
    index = None if device is None else as_device(device).index
    return _selected.index if index is None else index


def use_device(device: Any) -> None:
    """The program puts memory or work there. The trace has the streams of one device only."""
    index = index_of(device)
    if index not in _used:
        _check(index)
        torch.cuda._lazy_init()
        if _used:
            report_unmodelled(f"a second device (cuda:{index} beside {own_device()})")
        _used[index] = as_device(index)


def own_device() -> torch.device:
    """Where the rank's device tensors claim to lie."""
    for device in _used.values():
        return device
    return as_device(_selected.index)


def is_idle(index: int) -> bool:
    """The rank's work is all on another device."""
    return bool(_used) and index not in _used


def _check(index: int) -> None:
    if index >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}, of {count} devices")


def _exchange(index: int) -> int:
    if index < 0:
        return -1
    _check(index)
    # A device mesh selects the local rank's device only if CUDA is not yet initialized.
    torch.cuda._lazy_init()
    was, _selected.index = _selected.index, index
    return was


def _properties(index: int) -> SimpleNamespace:
    """Those of an H100, under a name that misleads nobody."""
    return SimpleNamespace(
        name="schedproof stand-in",
        gcnArchName="schedproof stand-in",
        major=9,
        minor=0,
        total_memory=TOTAL_MEMORY,
        multi_processor_count=132,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=227 << 10,
        shared_memory_per_multiprocessor=228 << 10,
        L2_cache_size=50 << 20,
        warp_size=32,
        clock_rate=1_980_000,
        memory_clock_rate=2_619_000,
        memory_bus_width=5120,
        is_integrated=0,
        is_multi_gpu_board=0,
        pci_bus_id=index,
        pci_device_id=0,
        pci_domain_id=0,
        uuid=uuid.UUID(int=index),
    )


class _Runtime:
    """`torch.cuda.cudart()`. `cudaHostRegister`, for one, pins memory behind the trace's back."""

    cudaError = SimpleNamespace(success=0)
    cudaProfilerStart = cudaProfilerStop = constant(0)
    cudaMemGetInfo = constant((TOTAL_MEMORY, TOTAL_MEMORY))

    def __getattr__(self, name: str) -> Callable[..., int]:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return announcing(f"a direct call of the CUDA runtime ({name})", constant(0))


def install(job: Job) -> None:
    cuda, count = torch.device("cuda"), job.local_world_size
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    patch(
        torch._C,
        _cuda_init=constant(None),
        _cuda_getDeviceCount=constant(count),
        _cuda_getDevice=lambda: _selected.index,
        _cuda_setDevice=_exchange,
        _cuda_canDeviceAccessPeer=lambda device, peer: device != peer,
        _cuda_getArchFlags=constant("sm_90"),
        _cuda_set_sync_debug_mode=constant(None),
        _cuda_get_sync_debug_mode=constant(0),
        _cuda_sleep=constant(None),
        _get_accelerator=constant(cuda),
        _accelerator_getAccelerator=constant(cuda),
        _accelerator_getDeviceIndex=lambda: _selected.index,
        _accelerator_setDeviceIndex=lambda index: _exchange(index),
        _accelerator_exchangeDevice=lambda index: _exchange(index),
        _accelerator_maybeExchangeDevice=lambda index: _exchange(index),
        _accelerator_getDeviceCapability=constant({"supported_dtypes": dtypes}),
    )
    patch(
        torch.cuda,
        _is_compiled=constant(True),
        _nvml_based_avail=constant(False),
        _device_count_nvml=constant(count),
        _cudart=_Runtime(),
        _exchange_device=lambda index: _exchange(index),
        _maybe_exchange_device=lambda index: _exchange(index),
        _get_device_properties=_properties,
    )
    patch(torch.cuda.nccl, version=constant((2, 29, 0)))
    torch.get_device_module.cache_clear()
