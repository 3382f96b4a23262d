"""What each function and method does that Inductor's wrappers are known to call."""

from collections.abc import Callable
from functools import partial

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.program import HOST
from schedproof.specs.wrapper.invocation import Invocation
from schedproof.specs.wrapper.issuer import reading, writing_to
from schedproof.specs.wrapper.kernels import KernelValue
from schedproof.specs.wrapper.operators import call_operator
from schedproof.specs.wrapper.step import NotUnderstood, StepKind
from schedproof.specs.wrapper.streams import STREAM_CALLS
from schedproof.specs.wrapper.values import (
    DeviceGuard,
    Dotted,
    RunTimeValue,
    StreamValue,
    TensorValue,
    device_of,
    dtype_of,
    is_sized,
    item_size,
    tensors_in,
)

_GUARDS = "torch._C._dynamo.guards."
_EXTERN = "torch._inductor.select_algorithm.extern_kernels."
#: These read their tensors, and write only `out=` or a new result.
_EXTERN_KERNELS = frozenset(
    {"mm", "mm_dtype", "addmm", "bias_addmm", "bmm", "bmm_dtype", "baddbmm", "_mm_plus_mm"}
    | {"_int_mm", "_scaled_mm", "_grouped_mm", "_scaled_grouped_mm", "_weight_int8pack_mm"}
    | {"_sparse_semi_structured_mm", "convolution", "conv1x1_via_mm"}
)
_ON_NUMBERS = (
    *(f"builtins.{name}" for name in ("max", "min", "abs", "int", "float", "bool", "round")),
    "torch._inductor.codegen.memory_planning._align",
    "torch._inductor.runtime.triton_heuristics.grid",
    "torch._inductor.triton_heuristics.grid",
    "torch.sym_float",
)


def call_function(name: str, call: Invocation) -> object:
    if known := _FUNCTIONS.get(name.removeprefix("torch.ops.").removesuffix(".default")):
        return known(call)
    if name.startswith("torch.ops."):
        return call_operator(name, call)
    if name.removeprefix(_EXTERN) in _EXTERN_KERNELS:
        return _pure(call, "extern")
    if (name in _ON_NUMBERS or name.startswith("math.")) and not call.tensors():
        return _number(call)
    raise NotUnderstood(f"it is not known what {name.removeprefix('builtins.')} does")


def call_method(method: str, call: Invocation) -> object:
    """The tensor is the first argument."""
    if method not in _METHODS:
        raise NotUnderstood(f"it is not known what the method {method} does")
    return _METHODS[method](call)


def call_kernel(kernel: KernelValue, call: Invocation) -> None:
    issuer = call.issuer
    stream = call.kwargs.get("stream", StreamValue(issuer.stream))
    if not isinstance(stream, StreamValue):
        raise NotUnderstood("its stream is not known")
    by_keyword = [None] * len(kernel.uses) + list(call.kwargs.values())
    label = call.step.label
    issuer.issue(
        call.of_kind("kernel"),
        accesses=[*kernel.accesses(label, call.args), *kernel.accesses(label, by_keyword)],
        stream=stream.name if issuer.has_streams and not kernel.on_host else HOST,
    )


def read_on_host(call: Invocation) -> RunTimeValue:
    issuer, tensors = call.issuer, [call.tensor()]
    read = issuer.issue(call.step, stream=issuer.stream_for(tensors), accesses=reading(tensors))
    issuer.hold_host(call.step, read)
    return _number(call)


def _number(call: Invocation) -> RunTimeValue:
    return RunTimeValue(call.issuer.unique(call.step.result or f"the value at {call.step.line}"))


def _pure(call: Invocation, kind: StepKind = "operator") -> object:
    out = call.kwargs.get("out")
    read = tensors_in([call.args, [v for name, v in call.kwargs.items() if name != "out"]])
    device = next((tensor.storage.device for tensor in read), None)
    result = call.new(None, device) if out is None else out
    written = tensors_in(result)
    stream = call.issuer.stream_for([*read, *written])
    accesses = [*reading(read), *writing_to(written)]
    call.issuer.issue(call.of_kind(kind), stream=stream, accesses=accesses)
    return result


def _empty(device: str | None, call: Invocation, *, pinned: bool = False) -> TensorValue:
    device = device or device_of(call.argument(3, "device", None))
    tensor = call.new(dtype_of(call.argument(2, "dtype", None)), device)
    tensor.storage.pinned = pinned
    tensor.state_layout(call.argument(0), call.argument(1))
    return tensor


def _reinterpret(call: Invocation) -> TensorValue:
    shift = call.argument(3, "offset_increment", 0)
    return call.tensor().restrided(call.argument(1), call.argument(2), shift)


def _as_strided(call: Invocation) -> TensorValue:
    """Inductor pads an allocation so, and its kernels may then touch the padding too."""
    base = call.tensor()
    if len(call.args) != 3 or call.kwargs or base.place != Place(base.storage.name):
        raise NotUnderstood("as_strided is known only on a whole buffer")
    view = _reinterpret(call)
    view.place = view.place.or_beyond(f"whether the padding of {base.storage.name} is touched")
    return view


def _from_pool(call: Invocation) -> TensorValue:
    """The offset is in bytes."""
    pool, start, dtype = call.tensor(), call.argument(1), dtype_of(call.argument(2))
    base = pool.retyped(dtype)
    known = type(start) is int and base.offset == 0 and is_sized(dtype)
    base.offset = start if known and start % item_size(dtype) == 0 else None
    return base.restrided(call.argument(3), call.argument(4), 0)


def _retyped(call: Invocation) -> TensorValue:
    if (dtype := dtype_of(call.argument(1))) is None:
        raise NotUnderstood("view is known only with a dtype")
    return call.tensor().retyped(dtype)


def _assert_layout(call: Invocation) -> None:
    if isinstance(tensor := call.argument(0), TensorValue):
        tensor.state_layout(call.argument(1), call.argument(2))


def _copy(call: Invocation) -> TensorValue:
    target, source = call.tensor(0), call.tensor(1)
    blocks = call.argument(2, "non_blocking", False) is False
    accesses = [*reading([source]), *writing_to([target])]
    call.issuer.issue_copy(call.step, [target, source], accesses, blocks=blocks)
    return target


def _resize_storage(call: Invocation) -> None:
    tensor = call.tensor()
    whole = TensorValue(tensor.storage, Place(tensor.storage.name))
    if call.issuer.has_streams:
        raise NotUnderstood("it frees or allocates a storage by hand, in a wrapper with streams")
    call.issuer.issue(call.step, accesses=writing_to([whole]))


def _set(call: Invocation) -> TensorValue:
    if any(call.tensor(0).storage in held for held in call.issuer.in_flight.values()):
        raise NotUnderstood("it gives other memory to a tensor that a transfer may be using")
    vars(call.tensor(0)).update(vars(call.tensor(1)))
    return call.tensor(0)


def _gather_copy_in(call: Invocation) -> list[TensorValue]:
    """FSDP's: it copies the inputs into this rank's part of the output, and returns both."""
    sources = tensors_in(call.argument(0))
    if isinstance(out := call.argument(1), TensorValue):
        count, rank = call.argument(3), call.argument(4)
    else:  # in older versions of torch, it also allocated the output
        out = call.new(dtype_of(call.argument(5)), device_of(call.argument(6)))
        count, rank = call.argument(2), call.argument(4)
    shift = count * rank if type(count) is int and type(rank) is int else None
    part = out.restrided([count], [1], shift)
    accesses = [*reading(sources), *(Access(place, Mode.WRITE) for place in part.places())]
    call.issuer.issue(call.step, stream=call.issuer.stream_for([out]), accesses=accesses)
    return [part, out]


def _zero(call: Invocation) -> TensorValue:
    tensors = [call.tensor()]
    call.issuer.issue(
        call.step, stream=call.issuer.stream_for(tensors), accesses=writing_to(tensors)
    )
    return call.tensor()


def _is_tensor(call: Invocation) -> bool:
    if call.argument(1) != Dotted("torch.Tensor"):
        raise NotUnderstood("isinstance is known only for torch.Tensor")
    return isinstance(call.argument(0), TensorValue)


def _nothing(call: Invocation) -> None:
    pass


_FUNCTIONS: dict[str, Callable[[Invocation], object]] = {
    **STREAM_CALLS,
    **{
        f"{_GUARDS}_empty_strided_{device}": partial(_empty, device)
        for device in ("cpu", "cuda", "xpu", "mtia")
    },
    f"{_GUARDS}_empty_strided_cpu_pinned": partial(_empty, "cpu", pinned=True),
    "torch.empty_strided": partial(_empty, None),
    f"{_GUARDS}_reinterpret_tensor": _reinterpret,
    "inductor._reinterpret_tensor": _reinterpret,
    "inductor._alloc_from_pool": _from_pool,
    "inductor.resize_storage_bytes_": _resize_storage,
    f"{_GUARDS}assert_size_stride": _assert_layout,
    f"{_GUARDS}assert_alignment": _nothing,
    f"{_GUARDS}copy_if_misaligned": Invocation.tensor,
    "aten.view.dtype": _retyped,
    "aten.set_.source_Tensor": _set,
    "fsdp.chunk_cat": _pure,
    "fsdp.split_with_sizes_copy": _pure,
    "fsdp.copy_": _copy,
    "fsdp.all_gather_copy_in": _gather_copy_in,
    "builtins.isinstance": _is_tensor,
    "torch.device": lambda call: call.argument(0, "type"),
    "torch.cuda._DeviceGuard": lambda call: DeviceGuard(call.argument(0)),
    "torch.xpu._DeviceGuard": lambda call: DeviceGuard(call.argument(0)),
    "torch.cuda.set_device": _nothing,
    "torch.xpu.set_device": _nothing,
    "torch.cuda.nvtx.range_push": _nothing,
    "torch.cuda.nvtx.range_pop": _nothing,
}

_METHODS: dict[str, Callable[[Invocation], object]] = {
    **dict.fromkeys(("size", "stride", "storage_offset", "numel", "dim"), _number),
    **dict.fromkeys(("clone", "isnan", "isinf", "any"), _pure),
    "item": read_on_host,
    "copy_": _copy,
    "zero_": _zero,
    "view": _retyped,
    "as_strided": _as_strided,
}
