"""Passes that overlap communication with computation in `torch.fx` graphs."""

from typing import TYPE_CHECKING

from schedproof.specs.lazy import Home, exports

if TYPE_CHECKING:
    from schedproof.core.overlap.gain import Gain
    from schedproof.core.overlap.graph_pass import GraphPass, PassConfig
    from schedproof.core.overlap.hold_ups import HoldUp, Obstacle
    from schedproof.core.overlap.schedule import AutoOverlapPass
else:
    # The theorems import `index_maps` from this package, and must run without torch.
    __getattr__, __dir__ = exports(
        __name__,
        AutoOverlapPass=Home("core.overlap.schedule", needs="torch"),
        Gain=Home("core.overlap.gain", needs="torch"),
        GraphPass=Home("core.overlap.graph_pass", needs="torch"),
        HoldUp=Home("core.overlap.hold_ups", needs="torch"),
        Obstacle=Home("core.overlap.hold_ups", needs="torch"),
        PassConfig=Home("core.overlap.graph_pass", needs="torch"),
    )

__all__ = ["AutoOverlapPass", "Gain", "GraphPass", "HoldUp", "Obstacle", "PassConfig"]
