"""Dynamo compiles the program's frames, and never the recorder's.

A frame that cannot be compiled here runs as it is written, and the trace says so.
"""

import warnings
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import compiled_autograd, eval_frame, trace_rules
from torch._dynamo.convert_frame import CatchErrorsWrapper
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.variables.functions import SkipFunctionVariable
from torch.utils._python_dispatch import _disable_current_modes, any_torch_dispatch_mode_on_stack

from schedproof.recorder.cuda.patching import constant, patch
from schedproof.recorder.cuda.placement import BASE
from schedproof.recorder.cuda.unmodelled import report_unmodelled
from schedproof.recorder.operators import steps
from schedproof.recorder.regions import note_uncompiled
from schedproof.recorder.trace import thread
from schedproof.specs.errors import SchedproofError
from schedproof.specs.text.prose import clipped, encodable

_OURS = Path(__file__).parent.parent
#: Dynamo is to put their stand-ins in the graph, as it does the methods themselves.
_TRACED_METHODS = (
    *("to", "cuda", "cpu", "pin_memory", "record_stream", "type_as", "expand_as"),
    *("new", "new_tensor", "tolist"),
)
_CONVERT: Any = CatchErrorsWrapper.__call__
_CALL_SKIPPED: Any = SkipFunctionVariable.call_function


class UncompilableError(Exception):
    """The frame would be compiled otherwise here than in a real run."""


def install() -> None:
    trace_rules.SKIP_DIRS.append(f"{_OURS}/")
    trace_rules._recompile_re()
    methods = trace_rules.get_tensor_method
    ours = [getattr(owner, name) for owner in (Tensor, BASE) for name in _TRACED_METHODS]
    patch(trace_rules, get_tensor_method=cache(lambda: methods().union(ours)))
    patch(CatchErrorsWrapper, __call__=_convert)
    patch(SkipFunctionVariable, call_function=_call_skipped)
    # With `fullgraph`, it would be an error that a frame was left uncompiled.
    patch(eval_frame, set_fullgraph_compiled_frame_count=constant(0))
    warnings.filterwarnings("ignore", ".*`schedproof run` checks the whole program")


def _convert(converter: Any, frame: Any, *args: Any) -> ConvertFrameReturn:
    if (file := frame.f_code.co_filename).startswith(str(_OURS)):
        # An optimizer's step is the program's own, though it is called through the counter.
        return ConvertFrameReturn() if file == steps.__file__ else _left_alone()
    if compiled_autograd.in_compiled_autograd_region:
        report_unmodelled("compiled autograd")
    was = thread.quiet, thread.compiling
    thread.quiet = thread.compiling = True
    try:
        # Under DDP, Dynamo would leave our mode on. Under one of the program's, it skips the frame.
        with nullcontext() if any_torch_dispatch_mode_on_stack() else _disable_current_modes():
            return _CONVERT(converter, frame, *args)  # type: ignore[no-any-return]
    except Exception as error:
        inner = getattr(error, "inner_exception", error)
        if isinstance(inner, SchedproofError):  # Our back end would refuse a real run too.
            raise
        cause = _cause(inner)
    finally:
        thread.quiet, thread.compiling = was
    note_uncompiled(frame.f_code, cause)
    return _left_alone()


def _left_alone() -> ConvertFrameReturn:
    """Neither the frame nor what it calls is compiled."""
    return ConvertFrameReturn(_FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))


def _cause(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0].removeprefix(f"{UncompilableError.__name__}: ")
    return encodable(clipped(line or type(error).__name__))


def _call_skipped(variable: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo knows much of `torch.cuda`, so a stand-in could break a graph that is whole."""
    file = getattr(getattr(variable.value, "__code__", None), "co_filename", "")
    if file.startswith(str(_OURS / "cuda")):
        raise UncompilableError(f"it calls {variable.value.__name__} of torch.cuda")
    return _CALL_SKIPPED(variable, *args, **kwargs)
