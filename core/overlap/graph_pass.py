"""What every graph pass looks like, and its settings."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import fx

from schedproof.specs.errors import InputError
from schedproof.specs.ranks.memory import check_growth


@dataclass
class PassConfig:
    enable_overlap: bool = True
    #: A node's time, in any one unit; for a launch, its transfer's. None counts FLOPs and bytes.
    cost: Callable[[fx.Node], float] | None = None
    #: The share by which peak live bytes may grow. None sets no limit.
    max_memory_growth: float | None = 0.05

    def __post_init__(self) -> None:
        if self.cost is not None and not callable(self.cost):
            raise InputError(f"cost must be a function of a node, not {type(self.cost).__name__}")
        if self.max_memory_growth is not None:
            check_growth(self.max_memory_growth)


class GraphPass(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """A short name for logs. A class attribute will do."""

    @abstractmethod
    def run(
        self, graph_module: fx.GraphModule, pass_config: PassConfig, **kwargs: Any
    ) -> fx.GraphModule:
        """Edits `graph_module` in place, and returns it."""
