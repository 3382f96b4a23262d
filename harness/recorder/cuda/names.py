"""Every public name of torch's CUDA modules that may be called without a remark.

A name that is not listed, such as one that a later torch adds, is reported as unmodelled when it
is called.
"""

import inspect
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.unmodelled import announcing

_DEVICES = """
    can_device_access_peer check_error cudart cudaStatus current_device device device_count
    device_of get_arch_list get_device_capability get_device_name get_device_properties
    get_gencode_flags get_sync_debug_mode init is_available is_bf16_supported is_initialized
    is_tf32_supported set_device set_sync_debug_mode
"""
_STREAMS = "StreamContext current_stream default_stream set_stream stream synchronize"
_SENSORS = """
    clock_rate device_memory_used ipc_collect memory_usage power_draw temperature utilization
"""
_COUNTERS = """
    empty_cache max_memory_allocated max_memory_reserved memory_allocated memory_reserved
    memory_stats reset_accumulated_memory_stats reset_peak_memory_stats
"""
_MEMORY = f"""
    {_COUNTERS} get_allocator_backend get_per_process_memory_fraction host_memory_stats
    host_memory_stats_as_nested_dict list_gpu_processes max_memory_cached mem_get_info
    memory_cached memory_snapshot memory_stats_as_nested_dict memory_summary
    reset_accumulated_host_memory_stats reset_max_memory_allocated reset_max_memory_cached
    reset_peak_host_memory_stats set_per_process_memory_fraction
"""
_ACCELERATOR_MEMORY = f"{_COUNTERS} empty_host_cache get_memory_info"
_RANDOM = """
    get_rng_state get_rng_state_all initial_seed manual_seed manual_seed_all seed seed_all
    set_rng_state set_rng_state_all
"""
_TYPES = """
    BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor
    LongTensor ShortTensor BFloat16Storage BoolStorage ByteStorage CharStorage ComplexDoubleStorage
    ComplexFloatStorage DoubleStorage FloatStorage HalfStorage IntStorage LongStorage ShortStorage
"""
_CAPTURE = "graph_pool_handle is_current_stream_capturing"

#: By module: the names that are stood in for, or that work as they are on top of stand-ins.
MODELLED = {
    "torch.cuda": f"""
        {_DEVICES} {_STREAMS} {_SENSORS} {_MEMORY} {_RANDOM} {_TYPES} {_CAPTURE} Event Stream
        CudaError DeferredCudaCallError
    """,
    "torch.cuda.amp": "GradScaler amp_definitely_not_available autocast custom_bwd custom_fwd",
    "torch.cuda.gds": "",
    "torch.cuda.graphs": _CAPTURE,
    "torch.cuda.green_contexts": "",
    "torch.cuda.memory": _MEMORY,
    "torch.cuda.nccl": "version",
    "torch.cuda.nvtx": "mark range range_end range_pop range_push range_start",
    "torch.cuda.profiler": "profile start stop",
    "torch.cuda.random": _RANDOM,
    "torch.cuda.streams": "Event Stream",
    "torch.cuda.tunable": "",
    "torch.accelerator": f"""
        {_ACCELERATOR_MEMORY} current_accelerator current_device_idx current_device_index
        current_stream device_count device_index get_device_capability is_available set_device_idx
        set_device_index set_stream synchronize
    """,
    "torch.accelerator.graphs": "",
    "torch.accelerator.memory": _ACCELERATOR_MEMORY,
}


def public_names(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """The functions and classes of the module and of those below it, without what it borrows."""
    for name, value in sorted(vars(module).items()):
        home = getattr(value, "__module__", None) or ""
        if callable(value) and name[0] != "_" and f"{home}.".startswith(f"{module.__name__}."):
            yield name, value


def install() -> None:
    """Comes first, so that a stand-in with a better wording can take a name's place."""
    for module_name, modelled in MODELLED.items():
        module, known = import_module(module_name), modelled.split()
        for name, value in public_names(module):
            if name in known:
                continue
            what = f"{module_name}.{name}"
            if inspect.isclass(value):
                patch(value, __init__=announcing(what, value.__init__))
            else:
                setattr(module, name, announcing(what, value))
