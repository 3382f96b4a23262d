"""What every graph pass looks like, and its settings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import fx


@dataclass
class PassConfig:
    enable_overlap: bool = True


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
