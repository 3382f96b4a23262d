"""Passes that overlap communication with computation in `torch.fx` graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schedproof.core.overlap.graph_pass import GraphPass, PassConfig
    from schedproof.core.overlap.schedule import AutoOverlapPass

__all__ = ["AutoOverlapPass", "GraphPass", "PassConfig"]


def __getattr__(name: str) -> Any:
    # The theorems import `index_maps` from this package, and must run without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "schedule" if name == "AutoOverlapPass" else "graph_pass"
    return getattr(import_module(f"{__name__}.{home}"), name)
