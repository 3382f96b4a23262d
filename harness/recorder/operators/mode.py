"""The dispatch mode, through which every operator of a rank passes."""

import sys
from types import FrameType
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from schedproof.recorder.arrivals import land_results
from schedproof.recorder.cuda.devices import use_device
from schedproof.recorder.distributed.operators import COLLECTIVES, before_use
from schedproof.recorder.operators import higher_order, subclasses
from schedproof.recorder.operators.call import OperatorCall
from schedproof.recorder.operators.operands import tensors_in
from schedproof.recorder.operators.traits import Conduct, Traits, traits_of
from schedproof.recorder.sites import package_of, site
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import Unmodelled

_CPU = torch.device("cpu")
_EMPTY = torch.ops.aten.empty.memory_format
_FAKE = torch._C._TorchDispatchModeKey.FAKE
#: By the operator's `id`, since its hash is Python's work. Holding it keeps that `id` its own.
_known: dict[int, tuple[Any, Traits]] = {}


class RecordingMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, *, hollow: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._hollow = hollow

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """`compiled/frames.py` keeps Dynamo out. This guard would double each operator's cost."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise Dynamo would compile nothing under this mode."""
        return True

    def __torch_dispatch__(
        self,
        func: Any,
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        known = _known.get(id(func))
        if known is None:
            if isinstance(func, HigherOrderOperator):
                return higher_order.run(self, func, args, kwargs)
            known = _known[id(func)] = func, _traits(func)
        traits = known[1]
        if types and subclasses.take_over(func, types):
            return NotImplemented
        placing = _placing(kwargs) if kwargs else thread.placing
        if func is _EMPTY and placing is None and _calls_legacy_constructor(sys._getframe(1)):
            placing = "host"
        # DTensor works out shapes on fake tensors.
        unseen = thread.quiet or FakeTensor in types or torch._C._get_dispatch_mode(_FAKE)
        was, thread.in_kernel = thread.in_kernel, True
        try:
            if unseen:
                return func(*args, **kwargs)
            with DisableTorchFunction():
                tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
                before_use(tensors)
                conduct = traits.conduct
                if conduct is Conduct.INERT:
                    return traits.kernel(*args, **kwargs)
                if conduct is Conduct.UNKNOWN:
                    trace.add(Unmodelled(f"the operator {traits.name}", site()))
                if conduct is not Conduct.COMPOSED:
                    if traits.reads:
                        land_results(tensors)
                    call = OperatorCall(func, traits, args, kwargs, tensors)
                    return call.record(placing, hollowing=self._hollow)
            # Python's kernels ask where tensors lie, and must hear what they would on a GPU.
            thread.in_kernel = False
            # They were not compiled either, so their "cpu" is the host.
            asked = thread.placing, thread.cpu_means_device
            thread.placing, thread.cpu_means_device = placing, False
            try:
                with self:
                    return traits.kernel(*args, **kwargs)
            finally:
                thread.placing, thread.cpu_means_device = asked
        finally:
            thread.in_kernel = was


def _traits(operator: Any) -> Traits:
    if operator in COLLECTIVES:
        return Traits(str(operator), Conduct.COMPOSED, COLLECTIVES[operator])
    return traits_of(operator)


def _calls_legacy_constructor(frame: FrameType) -> bool:
    """`torch.Tensor(4)` and `torch.FloatTensor(4)` pass no function mode, just as C++ does not."""
    code = frame.f_code
    named = any(name.endswith("Tensor") for name in code.co_names)
    return named and package_of(code.co_filename) not in (None, "torch")


def _placing(kwargs: dict[str, Any]) -> Any:
    """Where the results are asked to lie. The keywords are left with what the CPU can do."""
    device = kwargs.get("device")
    pinned = kwargs.get("pin_memory")
    if pinned:
        kwargs["pin_memory"] = False
    if isinstance(device, torch.device) and device.type == "cuda":
        use_device(device)
        kwargs["device"] = _CPU
        return "device"
    if thread.cpu_means_device and device == _CPU:
        return "device"
    return "pinned" if pinned else thread.placing
