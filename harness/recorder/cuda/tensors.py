"""The attributes and methods of `Tensor` that depend on where it lies."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from schedproof.recorder.blocks import block_of, extent_of, local, quietly
from schedproof.recorder.cuda.devices import as_device, own_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import (
    BASE,
    CPU,
    claimed_device,
    claims_device,
    is_truthful,
    moved,
    placing,
)
from schedproof.recorder.cuda.streams import GenericStream
from schedproof.recorder.cuda.unmodelled import report_unmodelled
from schedproof.recorder.host import host_reads, note_array
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import HOST_STREAM, Ran, UsedOn

_REPR: Any = torch.Tensor.__repr__
_DLPACK = torch.Tensor.__dlpack__
_TO_DLPACK: Any = torch._C._to_dlpack
_PARSE_TO: Any = torch._C._nn._parse_to
_GROUP: Any = torch._C._group_tensors_by_device_and_dtype


def overridable(method: Callable[..., Any]) -> Callable[..., Any]:
    """Lets modes and subclasses go first, as torch's own Python methods do.

    Otherwise the C++ method inside would hand them the stand-in again, with rewritten arguments.
    """

    @functools.wraps(method)
    def public(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function_unary(tensor):
            return handle_torch_function(public, (tensor,), tensor, *args, **kwargs)
        return method(tensor, *args, **kwargs)

    return public


def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], torch.Tensor):
        return moved(tensor, args[0].device, args[0].dtype, *args[1:], **kwargs)
    if args and not isinstance(args[0], torch.dtype | None):
        return moved(tensor, *args, **kwargs)
    if (device := kwargs.pop("device", None)) is not None:
        return moved(tensor, device, *args, **kwargs)
    return BASE.to(tensor, *args, **kwargs)


def cuda(
    tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any
) -> torch.Tensor:
    return moved(tensor, "cuda" if device is None else device, non_blocking=non_blocking, **kwargs)


def cpu(tensor: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    return moved(tensor, CPU, **kwargs)


def type_as(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return moved(tensor, other.device, other.dtype)


def get_device(tensor: torch.Tensor) -> int:
    return own_device().index if claims_device(tensor) else -1


def is_pinned(tensor: torch.Tensor, device: Any = None) -> bool:
    return torch._C._has_storage(local(tensor)) and block_of(tensor).memory == "pinned"


def pin_memory(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    if claims_device(tensor):
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    if is_pinned(tensor):
        return tensor
    with placing("pinned"):
        return tensor.clone()


def record_stream(tensor: torch.Tensor, stream: GenericStream) -> None:
    if claims_device(tensor):
        trace.add(UsedOn(block_of(tensor).number, stream.use()))


def _looked_at(tensor: torch.Tensor, operator: str) -> torch.Tensor:
    """The host reads the tensor with no operator. It first copies one that is on the device."""
    if is_truthful() or not torch._C._has_storage(local(tensor)) or tensor.is_meta:
        return tensor
    if claims_device(tensor):
        tensor = moved(tensor.detach(), CPU)
    host_reads(local(tensor), operator)
    return tensor


def tolist(tensor: torch.Tensor) -> Any:
    return BASE.tolist(_looked_at(tensor, "tolist"))


def numpy(tensor: torch.Tensor, *, force: bool = False) -> Any:
    if claims_device(tensor) and not force:
        raise TypeError(
            f"can't convert {own_device()} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    tensor = _looked_at(tensor, "numpy")
    array = BASE.numpy(tensor, force=force)
    note_array(tensor, array)
    return array


def __repr__(tensor: torch.Tensor, *, tensor_contents: Any = None) -> Any:
    # Torch prints with every dispatch mode off.
    _looked_at(tensor, "print")
    with quietly():
        return _REPR(tensor, tensor_contents=tensor_contents)


def lend(tensor: torch.Tensor, way: str) -> None:
    """Its memory gets an alias that is not known for one. On the host, that is like an array."""
    if is_truthful() or tensor.is_meta:
        return
    if claims_device(tensor) or is_pinned(tensor):
        report_unmodelled(f"memory that is lent ({way})")
    else:
        # Nothing shows when the alias ends, so it lasts as long as the memory.
        note_array(_looked_at(tensor, way), block_of(tensor))


def __dlpack__(tensor: torch.Tensor, **kwargs: Any) -> Any:
    lend(tensor, "DLPack")
    with quietly():
        return _DLPACK(tensor, **{**kwargs, "stream": None})


def _to_dlpack(tensor: torch.Tensor, **kwargs: Any) -> Any:
    lend(tensor, "DLPack")
    return _TO_DLPACK(tensor, **kwargs)


def _elementwise(name: str) -> Callable[..., Any]:
    """`apply_` and its like call Python on each element, with no operator."""

    def method(tensor: torch.Tensor, *args: Any) -> Any:
        if claims_device(tensor):
            raise TypeError(f"{name} is only implemented on CPU tensors")
        for operand in (tensor, *args[:-1]):
            _looked_at(operand, name)
        trace.add(Ran(name, HOST_STREAM, site(), (), (extent_of(local(tensor)),)))
        return getattr(BASE, name)(tensor, *args)

    method.__name__ = name
    return method


def _parse_to(*args: Any, **kwargs: Any) -> Any:
    """`Module.to` reads its arguments with this."""
    if args and isinstance(args[0], torch.Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and type(args[0]) is int:
        args = (as_device(args[0]), *args[1:])
    elif type(kwargs.get("device")) is int:
        kwargs["device"] = as_device(kwargs["device"])
    with torch._C.DisableTorchFunction():
        return _PARSE_TO(*args, **kwargs)


def _group_tensors(lists: Any, with_indices: bool = False) -> dict[Any, Any]:
    """Optimizers and gradient clipping move their scalars to the devices in these keys.

    The real keys say "cpu", which would add a copy to the host and with it a sync that hides races.
    """
    places: dict[torch.device, list[int]] = {}
    for index, tensor in enumerate(lists[0] if lists else ()):
        places.setdefault(CPU if tensor is None else tensor.device, []).append(index)
    if places.keys() <= {CPU}:
        return dict(_GROUP(lists, with_indices))
    groups = {}
    for device, indices in places.items():
        part = [[tensors[index] for index in indices] if tensors else [] for tensors in lists]
        for (_, dtype), (members, within) in _GROUP(part, with_indices).items():
            groups[device, dtype] = members, [indices[index] for index in within]
    return groups


def install() -> None:
    methods: tuple[Callable[..., Any], ...] = (
        *(to, cuda, cpu, type_as, get_device, is_pinned, pin_memory, record_stream),
        *(tolist, numpy, __repr__, __dlpack__),
        *map(_elementwise, ("apply_", "map_", "map2_")),
    )
    patch(
        torch.Tensor,
        **{method.__name__: overridable(method) for method in methods},
        device=property(claimed_device),
        is_cuda=property(claims_device),
        is_cpu=property(lambda tensor: tensor.device.type == "cpu"),
    )
    for module in (torch, torch.utils.dlpack):
        patch(module, to_dlpack=_to_dlpack)
    patch(torch._C._nn, _parse_to=_parse_to)
    patch(torch._C, _group_tensors_by_device_and_dtype=_group_tensors)
