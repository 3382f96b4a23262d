"""Each kernel has one source, interpreted for small plans and compiled by numba for large ones."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

#: Steps of work at which the interpreter costs as much as importing numba and loading a kernel.
COMPILE_ABOVE = 150_000

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def sized(kernel: _Kernel, work: int) -> _Kernel:
    """A kernel may only index, slice and iterate over the flat arrays that it is given."""
    if work > COMPILE_ABOVE:
        return cast(_Kernel, _compiled(kernel))
    return cast(_Kernel, lambda *arguments: kernel(*map(_viewed, arguments)))


def _viewed(argument: Any) -> Any:
    """Memory views give plain numbers, on which the interpreter is twice as quick."""
    if isinstance(argument, tuple):
        return type(argument)(*map(_viewed, argument))
    return argument.data if np.ndim(argument) == 1 else argument


@cache
def _compiled(kernel: Callable[..., Any]) -> Any:
    import numba

    try:
        return numba.njit(kernel, cache=True, nogil=True)
    except RuntimeError:  # no folder to keep a cache in
        return numba.njit(kernel, nogil=True)
