"""Small "cuda" programs, which all run in one recording. Each asserts what a script would see."""

import copy
import inspect
import io
import sys
import tempfile
import threading
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.optimizer import _default_to_fused_or_foreach
from torch.utils.checkpoint import checkpoint

import schedproof
from schedproof.specs.recording.events import CallSite, Guessed

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def run_all(rank):
    from schedproof.recorder.trace import trace

    for name, function in CASES.items():
        trace.add(Guessed(f"case {name}", 0))
        try:
            function()
        except (Exception, pytest.fail.Exception):
            trace.add(Guessed(f"failure {traceback.format_exc()}", 0))


@cache
def _recorded():
    events, last = {}, []
    rank = schedproof.record(run_all, 2, ranks=[1], timeout=300).ranks[1]
    assert rank.ending == "finished", rank.detail
    for event in rank.events:
        if isinstance(event, Guessed) and event.what.startswith("case "):
            last = events[event.what.removeprefix("case ")] = []
        elif not isinstance(event, CallSite):
            last.append(event)
    return events


def events_of(name, *kinds):
    """What the case left in the trace of rank 1. It fails if the case did."""
    events = _recorded()[name]
    for event in events:
        if isinstance(event, Guessed):
            pytest.fail(event.what, pytrace=False)
    return [event for event in events if not kinds or isinstance(event, kinds)]


def ones(size=4):
    return torch.ones(size, device="cuda")


@case
def devices():
    cuda = torch.cuda
    assert cuda.is_available() and cuda.is_initialized() and cuda.is_bf16_supported()
    assert (cuda.device_count(), cuda.current_device()) == (2, 1)
    assert (torch.accelerator.device_count(), torch.accelerator.current_device_index()) == (2, 1)
    assert torch.accelerator.current_accelerator(True).type == "cuda"
    assert torch.get_device_module() is cuda
    with cuda.device(0):
        assert cuda.current_device() == 0
    with torch.accelerator.device_index(0), cuda.device_of(torch.ones(4, device="cuda:1")):
        assert cuda.current_device() == 1
    assert cuda.get_device_capability() == (9, 0)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        cuda.set_device(2)


@case
def names_without_arguments():
    """Calls each listed function that needs no argument."""
    from schedproof.recorder.cuda.names import MODELLED

    called = 0
    for module, names in MODELLED.items():
        for name in names.split():
            function = getattr(import_module(module), name)
            if inspect.isfunction(function) and "custom_" not in name:
                parameters = inspect.signature(function).parameters.values()
                if all(p.default is not p.empty or "VAR" in p.kind.name for p in parameters):
                    function()
                    called += 1
    assert called > 100
    assert torch.cuda.memory_stats()["active_bytes.all.peak"] == 0
    with torch.cuda.nvtx.range("step"):
        torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("part"))


@case
def placement():
    host, own = torch.ones(4), torch.device("cuda", 1)
    for tensor in (
        *(host.cuda(), host.to("cuda"), host.to(1), host.to(device=own), host.to(ones())),
        *(host.type_as(ones()), host.type(torch.cuda.FloatTensor), copy.deepcopy(ones())),
        *(torch.tensor([1.0] * 4, device=1), torch.as_tensor(host, device="cuda")),
        *(torch.asarray([1.0] * 4, device=own), torch.as_tensor(ones()), torch.ones(4, device=1)),
        *(ones().new_tensor([1] * 4), ones().new([1] * 4), ones().new(4).fill_(1)),
        *(torch.cuda.FloatTensor([1] * 4), torch.cuda.FloatTensor(4).fill_(1)),
    ):
        assert (tensor.device, tensor.get_device()) == (own, 1)
        assert tensor.is_cuda and not tensor.is_cpu and tensor.tolist() == [1.0] * 4
        assert tensor.type() == "torch.cuda.FloatTensor"
        assert isinstance(tensor, torch.cuda.FloatTensor)
        assert tensor.cuda() is tensor and tensor.to(own) is tensor
    for tensor in (ones().cpu(), ones().to(host), ones().type("torch.FloatTensor"), host):
        assert tensor.is_cpu and not tensor.is_cuda and tensor.cpu() is tensor
    assert ones().to(torch.half).is_cuda and host.to(1, torch.half).dtype == torch.half
    assert torch.device(1) == own and nn.Linear(2, 2).to(1).weight.is_cuda
    assert host.pin_memory().is_pinned() and torch.tensor([1], pin_memory=True).is_pinned()
    assert not host.is_pinned() and host.to("meta").is_meta
    with pytest.raises(TypeError, match="cuda:1 device type tensor to numpy"):
        ones().numpy()


@case
def subclasses():
    class Tagged(torch.Tensor):
        pass

    tensor = torch.ones(2).as_subclass(Tagged).to("cuda")
    assert type(tensor) is Tagged and tensor.is_cuda and tensor.cpu().is_cpu


@case
def gradients_cross_back():
    host, device = torch.ones(2, requires_grad=True), ones(2).requires_grad_()
    (host.cuda() * 2).sum().backward()
    (device.cpu() * 2).sum().backward()
    assert host.grad.is_cpu and device.grad.is_cuda


@case
def integer_devices_in_backward_and_threads():
    made = []
    weight = ones().requires_grad_()
    weight.register_hook(lambda _: made.append(torch.zeros(1, device=1)))
    weight.sum().backward()
    worker = threading.Thread(target=lambda: made.append(torch.zeros(1, device=1)))
    worker.start()
    worker.join()
    assert [tensor.is_cuda for tensor in made] == [True, True]


@case
def default_device():
    torch.set_default_device("cuda")
    try:
        assert nn.Linear(2, 2).weight.is_cuda and torch.tensor([1]).is_cuda
        assert torch.get_default_device() == torch.device("cuda", 1)
        assert torch.tensor([1], device="cpu").is_cpu and ones().tolist() == [1.0] * 4
    finally:
        torch.set_default_device(None)
    with torch.device("meta"):
        assert torch.tensor([1]).is_meta
    with torch.device("cuda"):
        assert torch.as_tensor([1]).is_cuda
    assert torch.tensor([1]).is_cpu


@case
def generators():
    torch.manual_seed(0)
    host, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    assert state.tolist() == [0] * 16
    first = torch.rand(4, device="cuda").tolist()
    assert torch.rand(4, device="cuda").tolist() != first
    assert torch.equal(torch.get_rng_state(), host)
    assert torch.cuda.get_rng_state().view(torch.int64).tolist() == [0, 8]
    torch.cuda.set_rng_state(state)
    assert torch.rand(4, device="cuda").tolist() == first
    own = torch.Generator(device="cuda").manual_seed(0)
    assert isinstance(own, torch.Generator) and own.device.type == "cuda"
    assert torch.rand(4, device="cuda", generator=own).tolist() == first
    assert own.get_offset() == 4 and copy.deepcopy(own).get_offset() == 4
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.Generator().device.type == "cpu"


@case
def recomputation_draws_the_same():
    weight = ones(64).requires_grad_()
    for reentrant in (False, True):
        weight.grad = None
        kept = checkpoint(nn.functional.dropout, weight, use_reentrant=reentrant)
        kept.sum().backward()
        assert torch.equal(weight.grad, kept)


@case
def autocast():
    square = ones((4, 4))
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled("cuda") and (square @ square).dtype == torch.bfloat16
        with torch.autocast("cpu", enabled=False):
            assert (square @ square).dtype == torch.bfloat16
        with torch.autocast("cuda", enabled=False):
            assert (square @ square).dtype == torch.float32
    with torch.autocast("cuda"):
        assert (square @ square).dtype == torch.float16
    assert (square @ square).dtype == torch.float32


@case
def scaler():
    weight = nn.Parameter(ones())
    optimizer, scaler = torch.optim.SGD([weight], lr=0.5), torch.amp.GradScaler("cuda")
    for factor in (1.0, float("inf")):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert weight.tolist() == [0.5] * 4 and scaler.get_scale() == 32768


@case
def compilation():
    layer = nn.Linear(4, 4).cuda()
    compiled = torch.compile(layer, backend="eager")
    assert compiled._orig_mod is layer and compiled(ones()).is_cuda
    assert torch.compile(lambda x: (x + 1, x.is_cuda), backend="eager", fullgraph=True)(ones())[1]


@case
def profiler():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        ones().add_(1)
    assert profile.profiler.profiler_kind.name == "KINETO"
    assert "aten::add_" in {event.name for event in profile.events()}


@case
def optimizers_take_their_multi_tensor_kernels():
    assert _default_to_fused_or_foreach([nn.Parameter(ones())], False) == (False, True)


@case
def checkpoints():
    from safetensors.torch import load_file, save_file

    file = io.BytesIO()
    torch.save({"device": ones(), "host": torch.ones(2)}, file)
    for location, expected in ((None, [True, False]), ("cpu", [False] * 2), ("cuda", [True] * 2)):
        file.seek(0)
        loaded = torch.load(file, map_location=location)
        assert [tensor.is_cuda for tensor in loaded.values()] == expected
        assert loaded["device"].tolist() == [1.0] * 4
    with tempfile.TemporaryDirectory() as folder:
        save_file({"x": ones()}, f"{folder}/x")
        loaded = load_file(f"{folder}/x", device="cuda:1")["x"]
        assert loaded.is_cuda and loaded.tolist() == [1.0] * 4


@case
def waits():
    side, event = torch.cuda.Stream(), torch.cuda.Event()
    event.wait()
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side == torch.accelerator.current_stream()
        event.record()
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != side
    event.wait()
    event.synchronize()
    torch.accelerator.synchronize()


@case
def generic_waits():
    side, event = torch.Stream(device="cuda"), torch.Event()
    event.wait()
    with side:
        event.record()
    torch.accelerator.current_stream().wait_event(event)
    event.synchronize()
    torch.cuda.synchronize()
    assert isinstance(torch.cuda.current_stream(), torch.Stream)
    assert torch.Stream(device="cpu").device.type == "cpu"


@case
def idle_device_sync():
    torch.cuda.synchronize(0)


@case
def known_completion():
    stream = torch.cuda.current_stream()
    event = stream.record_event()
    stream.synchronize()
    assert stream.query() and event.query() and torch.cuda.Event().query()


@case
def resize():
    tensor = torch.empty(4, device="cuda")
    tensor.untyped_storage().resize_(0)
    with torch.cuda.Stream():
        tensor.untyped_storage().resize_(16)
    assert tensor.is_cuda


#: The name under which each of the cases below is reported.
UNMODELLED = {}


def unmodelled(what):
    def register(function):
        UNMODELLED[function.__name__] = what
        return case(function)

    return register


@unmodelled("a CUDA graph")
def graph():
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        ones()
    captured.replay()


@unmodelled("a memory pool")
def pool():
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        ones()


@unmodelled("an allocator other than")
def allocator():
    torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator("a.so", "new", "free"))


@unmodelled("an external stream")
def external_stream():
    torch.cuda.ExternalStream(1234).synchronize()


@unmodelled("raw handle")
def raw_stream():
    assert torch.cuda.current_stream().cuda_stream == 0


@unmodelled("CUDA IPC")
def ipc():
    torch.cuda.Event(interprocess=True).ipc_handle()


@unmodelled("cudaHostRegister")
def registered_memory():
    torch.cuda.cudart().cudaHostRegister(0, 0, 0)


@unmodelled("symmetric memory")
def symmetric_memory():
    import_module("torch.distributed._symmetric_memory").empty(4, device="cuda")


@unmodelled("DLPack")
def dlpack():
    ones().__dlpack__()


@unmodelled("NumPy array")
def lasting_array():
    pinned = torch.ones(4).pin_memory()
    array = pinned.numpy()
    pinned.copy_(ones(), non_blocking=True)
    assert array[0] == 1


@unmodelled("a Triton kernel")
def triton():
    """Triton is not installed, so a mock has the two classes through which it launches."""
    with tempfile.TemporaryDirectory() as folder:
        runtime = Path(folder, "triton", "runtime")
        runtime.mkdir(parents=True)
        (runtime / "jit.py").write_text(
            "class KernelInterface: pass\nclass JITFunction(KernelInterface): pass"
        )
        sys.path.insert(0, folder)
        try:
            import_module("triton.runtime.jit").JITFunction()[(1,)](ones())
        finally:
            sys.path.remove(folder)
            for name in ("triton", "triton.runtime", "triton.runtime.jit"):
                sys.modules.pop(name, None)


@unmodelled("torch.cuda.current_blas_handle")
def unlisted_name():
    with pytest.raises(AttributeError):
        torch.cuda.current_blas_handle()


@unmodelled("depends on timing")
def branch_on_query():
    assert not torch.cuda.current_stream().record_event().query()


@unmodelled("depends on timing")
def work_while_polling():
    event = torch.cuda.current_stream().record_event()
    while not event.query():
        ones()


@unmodelled("a second device (cuda:0 beside cuda:1)")
def second_device():
    """It comes last, since the rank has two devices from here on."""
    torch.ones(1, device="cuda:0")
