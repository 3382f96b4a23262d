"""Each kernel has one source, interpreted for small plans and compiled by numba for large ones."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

#: Steps of work at which the interpreter costs as much as importing numba and loading a kernel.
COMPILE_ABOVE = 150_000

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def sized(kernel: _Kernel, work: int) -> _Kernel:
    return cast(_Kernel, _compiled(kernel)) if work > COMPILE_ABOVE else kernel


@cache
def _compiled(kernel: Callable[..., Any]) -> Any:
    import numba

    try:
        return numba.njit(kernel, cache=True, nogil=True)
    except RuntimeError:  # no folder to keep a cache in
        return numba.njit(kernel, nogil=True)
