"""Passes that overlap communication with computation in `torch.fx` graphs."""

from typing import TYPE_CHECKING

from schedproof.specs.lazy import exports

if TYPE_CHECKING:
    from schedproof.core.overlap.gain import Gain
    from schedproof.core.overlap.graph_pass import GraphPass, PassConfig
    from schedproof.core.overlap.hold_ups import HoldUp, Obstacle
    from schedproof.core.overlap.schedule import AutoOverlapPass
else:
    # The theorems import `index_maps` from this package, and must run without torch.
    __getattr__, __dir__ = exports(
        __name__,
        AutoOverlapPass="core.overlap.schedule",
        Gain="core.overlap.gain",
        GraphPass="core.overlap.graph_pass",
        HoldUp="core.overlap.hold_ups",
        Obstacle="core.overlap.hold_ups",
        PassConfig="core.overlap.graph_pass",
    )

__all__ = ["AutoOverlapPass", "Gain", "GraphPass", "HoldUp", "Obstacle", "PassConfig"]
