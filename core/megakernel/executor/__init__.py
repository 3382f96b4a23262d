"""Runs a megakernel's runtime configs on the CPU, with torch kernels, in any order they allow."""

from typing import TYPE_CHECKING, Any

from schedproof.core.megakernel.executor.errors import AccessError, HangError

if TYPE_CHECKING:
    from schedproof.core.megakernel.executor.launch import execute

__all__ = ["AccessError", "HangError", "execute"]


def __getattr__(name: str) -> Any:
    # The routing theorem imports `offsets` from this package, and must not need torch.
    if name == "execute":
        from schedproof.core.megakernel.executor.launch import execute

        return execute
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
