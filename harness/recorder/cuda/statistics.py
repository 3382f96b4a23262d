"""Counters, sensors and profiler marks. They order nothing, and every one of them reads zero."""

from types import SimpleNamespace
from typing import Any

import torch
from torch._C._profiler import ProfilerState

from schedproof.recorder.cuda.devices import TOTAL_MEMORY
from schedproof.recorder.cuda.patching import constant, patch

_BY_POOL = (
    "allocation segment active inactive_split allocated_bytes reserved_bytes active_bytes"
    " inactive_split_bytes requested_bytes"
)
_TOTALS = (
    "num_alloc_retries num_ooms max_split_size num_sync_all_streams num_device_alloc"
    " num_device_free num_oom_rejections"
)
_SENSORS = "clock_rate device_memory_used memory_usage power_draw temperature utilization"
_START_PROFILE = torch.autograd.profiler.profile.__init__


def _counter() -> dict[str, int]:
    return dict.fromkeys(("current", "peak", "allocated", "freed"), 0)


def _device_statistics(index: int) -> dict[str, Any]:
    pools = ("all", "small_pool", "large_pool")
    return {
        **{name: {pool: _counter() for pool in pools} for name in _BY_POOL.split()},
        **dict.fromkeys(_TOTALS.split(), 0),
        "oversize_allocations": _counter(),
        "oversize_segments": _counter(),
    }


def _host_statistics() -> dict[str, Any]:
    names = ("allocations", "allocated_bytes", "active_requests", "active_bytes")
    return {name: _counter() for name in names}


def _profile_host_only(profile: Any, *args: Any, **kwargs: Any) -> None:
    """The fallback times each operator with a C++ event, and logs a backtrace for each."""
    _START_PROFILE(profile, *args, **kwargs)
    if getattr(profile, "profiler_kind", None) == ProfilerState.KINETO_GPU_FALLBACK:
        profile.profiler_kind = ProfilerState.KINETO


def install() -> None:
    # `empty_cache` waits for the device only if it has a block to release, so it is no sync.
    without_effect = """
        _cuda_emptyCache _cuda_ipc_collect _cuda_setMemoryFraction _host_emptyCache
        _cuda_resetAccumulatedMemoryStats _cuda_resetPeakMemoryStats
        _cuda_resetAccumulatedHostMemoryStats _cuda_resetPeakHostMemoryStats
        _cuda_record_memory_history _cuda_record_memory_history_legacy
        _cuda_attach_out_of_memory_observer _cuda_clearCublasWorkspaces
        _accelerator_emptyCache _accelerator_emptyHostCache
        _accelerator_resetAccumulatedStats _accelerator_resetPeakStats
    """
    patch(
        torch._C,
        **{name: constant(None) for name in without_effect.split()},
        _cuda_memoryStats=_device_statistics,
        _cuda_hostMemoryStats=_host_statistics,
        _cuda_memorySnapshot=lambda *args: {"segments": [], "device_traces": []},
        _cuda_getMemoryFraction=constant(1.0),
        _cuda_getAllocatorBackend=constant("native"),
        _accelerator_isAllocatorInitialized=constant(True),
        _accelerator_getDeviceStats=lambda index: _device_statistics(index),
        _accelerator_getMemoryInfo=constant((TOTAL_MEMORY, TOTAL_MEMORY)),
    )
    patch(torch.cuda, **{name: constant(0) for name in _SENSORS.split()})
    for module in (torch.cuda, torch.cuda.memory):
        patch(module, list_gpu_processes=constant("no processes are running"))
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    patch(torch.cuda.nvtx, _nvtx=SimpleNamespace(**dict.fromkeys(marks, constant(0))))
    patch(torch.autograd.profiler.profile, __init__=_profile_host_only)
