"""A stand-in for Triton, which comes with torch's CUDA build and not with its CPU build.

Some libraries import it outright, to define kernels that a run may never launch. Only such an
import gets the stand-in. It never enters `sys.modules`, so whoever asks whether Triton is there,
as torch does, still hears that it is not, and takes the path that can be recorded.
"""

import ast
import builtins
import linecache
import sys
from importlib.util import find_spec
from types import FrameType
from typing import Any, Self

from schedproof.recorder.cuda.patching import constant, patch
from schedproof.recorder.cuda.unmodelled import TRITON, announcing

_IMPORT = builtins.__import__


class _Anything:
    """Each of Triton's modules, decorators, types and kernels."""

    __version__ = "3.0.0"

    def __getattr__(self, name: str) -> Self:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def __getitem__(self, grid: object) -> Any:
        return announcing(TRITON, constant(None))

    @staticmethod
    def cdiv(size: int, block: int) -> int:
        return -(-size // block)

    @staticmethod
    def next_power_of_2(size: int) -> int:
        return 1 << (size - 1).bit_length()


def _is_required(frame: FrameType | None) -> bool:
    """The import is at the top of a module, and no module that is being loaded would catch it."""
    if frame is None or frame.f_code.co_name != "<module>":
        return False
    while frame is not None:
        if frame.f_code.co_name == "<module>" and _is_guarded(frame):
            return False
        frame = frame.f_back
    return True


def _is_guarded(frame: FrameType) -> bool:
    """The frame stands in the body of a `try` that has an `except`."""
    return any(
        isinstance(node, ast.Try)
        and node.handlers
        and node.body[0].lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename))))
    )


def _import(name: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return _IMPORT(name, *args, **kwargs)
    except ModuleNotFoundError as error:
        if error.name == name.partition(".")[0] == "triton" and _is_required(sys._getframe(1)):
            return _Anything()
        raise


def install() -> None:
    if find_spec("triton") is None:
        patch(builtins, __import__=_import)
