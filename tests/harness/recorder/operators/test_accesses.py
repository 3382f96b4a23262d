from types import SimpleNamespace

import pytest
import torch

from schedproof import declare_effects
from schedproof.specs.recording import events as e
from tests.harness.recorder.operators.traces import by_function, events_of, only, stories

CASES = {}


def case(*expected):
    def add(function):
        CASES[function.__name__] = function, list(expected)
        return function

    return add


@case("add on device: device device -> device")
def arithmetic(t):
    t.device + t.device


@case()
def views_and_empty_tensors(t):
    t.device.view(2, 2).t().detach().unsqueeze_(0)
    torch.empty(4, device="cuda").new_empty_strided((2,), (1,))
    torch.ones(4, device="meta") + 1


@case("zeros_like on device: -> device", "zeros_like on host: -> host")
def shapes_alone(t):
    torch.zeros_like(t.device)
    torch.zeros_like(t.device, device="cpu")


@case("_local_scalar_dense on device: device ->", "sync", "_local_scalar_dense on host: host ->")
def items(t):
    t.device[0].item()
    t.host[0].item()


@case("_local_scalar_dense on device: device ->", "sync")
def inference_mode(t):
    with torch.inference_mode():
        t.device.narrow(0, 0, 1).contiguous().item()


@case("sync", "nonzero on device: device -> device")
def result_is_written_after_the_count(t):
    t.device.nonzero()


@case(
    "index on device: device device -> device", "sync", "index on device: device device -> device"
)
def only_masks_are_counted(t):
    t.device[t.indices]
    t.device[t.mask]


@case("index on host: host ->", "index on device: device -> device")
def mask_on_the_host(t):
    t.device[t.host_mask]


@case("repeat_interleave on device: device -> device")
def size_is_given(t):
    torch.repeat_interleave(t.indices, output_size=6)


@case("equal on device: device device ->", "equal on device: device device ->", "sync")
def unequal_shapes_need_no_values(t):
    torch.equal(t.device, t.other[:2])
    torch.equal(t.device, t.other)


@case("mul on host: host ->", "mul on device: device -> device")
def scalar_from_the_host(t):
    t.device * t.host[0]


@case("copy_ on host: host ->", "copy_ on device: -> device", "sync")
def blocking_upload(t):
    t.device.copy_(t.host)


@case("copy_ on host: host ->", "copy_ on device: -> device")
def pageable_upload(t):
    t.device.copy_(t.host, non_blocking=True)


@case("_to_copy on device: pinned -> device")
def pinned_upload(t):
    t.pinned.cuda(non_blocking=True)


@case("_to_copy on device: device -> host", "sync", "copy_ on device: device -> host", "sync")
def blocking_download(t):
    t.device.cpu()
    t.host.copy_(t.device)


@case("_to_copy on device: device -> pinned", "copy_ on device: device -> host")
def downloads_that_promise_no_sync(t):
    t.device.to("cpu", non_blocking=True)
    t.host.copy_(t.device, non_blocking=True)


@case()
def empty_copy(t):
    t.device[:0].cpu()


@case("_foreach_copy_ on device: device -> pinned", "_foreach_copy_ on device: device -> device")
def copies_in_a_list(t):
    torch._foreach_copy_([t.pinned, t.other], [t.device, t.device], non_blocking=True)


@case("copy_ on host: -> host")
def copy_of_a_number(t):
    torch.ops.aten.copy_(t.host, 1)
    assert not t.host.is_cuda


@case("_foreach_neg_ on host: -> host", "_foreach_neg_ on device: -> device")
def list_of_two_devices(t):
    torch._foreach_neg_([t.host, t.other])
    assert not t.host.is_cuda


@case("copy_ on device: device -> device")
def made_by_cpp_from_options(t):
    bucket = torch.ops.aten.empty.memory_format([4], device=torch.device("cpu"))
    bucket.copy_(t.device)
    assert bucket.is_cuda


@case(
    "native_batch_norm on device: device -> device device device device device",
    "native_batch_norm on device: device device device -> device device device",
)
def running_statistics(t):
    for training in (True, False):
        torch.native_batch_norm(t.matrix, None, None, t.device, t.other, training, 0.1, 1e-5)


@case("mul on device: device -> device", "add_ on device: -> device")
def operator_written_in_python(t):
    t.python_operator(t.device)


@case("the operator quantized.add_scalar", "quantized.add_scalar on host: host -> host")
def operator_written_in_cpp(t):
    torch.ops.quantized.add_scalar(t.quantized, 1.0)


@case("quantized.mul_scalar on host: host -> host")
def declared_operator(t):
    declare_effects(torch.ops.quantized.mul_scalar.default)
    torch.ops.quantized.mul_scalar(t.quantized, 2.0)


@case("_local_scalar_dense on device: device ->", "sync", "neg on device: device -> device")
def condition(t):
    torch.ops.higher_order.cond(t.mask[0], torch.neg, torch.abs, (t.device,))


def columns(t):
    t.matrix[:, 1:3].zero_()


def gathered_in(t):
    torch.ops.fsdp.all_gather_copy_in([t.device], t.matrix.view(-1), [4], 4, 2)


def program(rank):
    import torch.distributed.fsdp

    @torch.library.custom_op("schedproof_tests::twice", mutates_args=())
    def operator_written_in_python(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return (x * 2).add_(1)

    t = SimpleNamespace(
        device=torch.ones(4, device="cuda"),
        other=torch.ones(4, device="cuda"),
        matrix=torch.ones(4, 4, device="cuda"),
        indices=torch.arange(4, device="cuda"),
        mask=torch.ones(4, dtype=torch.bool, device="cuda"),
        host=torch.ones(4),
        host_mask=torch.ones(4, dtype=torch.bool),
        pinned=torch.ones(4, pin_memory=True),
        quantized=torch.quantize_per_tensor(torch.ones(4), 1.0, 0, torch.quint8),
        python_operator=operator_written_in_python,
    )
    for function in (*(function for function, _ in CASES.values()), columns, gathered_in):
        function(t)


@pytest.fixture(scope="module")
def events():
    return events_of(program)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_is_recorded_as_cuda_would_run_it(events, name):
    assert stories(events).get(name, []) == CASES[name][1]


def test_a_strided_view_has_its_exact_bytes(events):
    ((written,),) = (ran.writes for ran in by_function(events)["columns"])
    assert (written.start, written.length, written.repeats) == (4, 8, ((4, 16),))


def test_a_write_that_the_schema_hides_is_seen(events):
    ((written,),) = (ran.writes for ran in only(by_function(events)["gathered_in"], e.Ran))
    assert (written.start, written.length) == (32, 16)


def test_pinned_memory_is_kept_until_its_copy_has_ended(events):
    (copy,) = only(by_function(events)["pinned_upload"], e.Ran)
    assert events[events.index(copy) + 1] == e.UsedOn(copy.reads[0].buffer, e.DEFAULT_STREAM)


def test_a_dropped_result_is_freed_after_its_operator(events):
    allocated, ran = by_function(events)["arithmetic"]
    assert allocated.size == 16
    assert events[events.index(ran) + 1] == e.Freed(allocated.buffer)
