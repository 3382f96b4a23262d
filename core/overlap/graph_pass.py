"""What every graph pass looks like, and its settings."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from torch import fx

from schedproof.specs.errors import InputError
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.ranks.memory import check_growth


@dataclass
class PassConfig:
    """The settings of the overlap pass. With `enable_overlap=False`, it changes nothing."""

    enable_overlap: bool = True
    #: A node's time, in any one unit; for a launch, its transfer's. None counts FLOPs and bytes.
    cost: Callable[[fx.Node], float] | None = None
    #: The share by which peak live bytes may grow. None sets no limit.
    max_memory_growth: float | None = 0.05
    _: KW_ONLY
    #: Whether all-gathers may share a launch. Each `bucket_` setting must be alike on all ranks.
    bucket_all_gathers: bool = False
    bucket_reduce_scatters: bool = False
    bucket_all_reduces: bool = False
    #: The most bytes that one bucket may gather early or hold back. None follows the budget.
    bucket_bytes: int | None = None
    #: The part of a transfer's cost that a bucket pays only once. None estimates it.
    latency: float | None = None

    def __post_init__(self) -> None:
        if self.cost is not None and not callable(self.cost):
            raise InputError(f"cost must be a function of a node, not {type(self.cost).__name__}")
        if self.max_memory_growth is not None:
            check_growth(self.max_memory_growth)
        for name in ("bucket_all_gathers", "bucket_reduce_scatters", "bucket_all_reduces"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {value!r}")
        size = self.bucket_bytes
        if size is not None and (type(size) is not int or size < 0):
            raise InputError(f"bucket_bytes must be a whole number of at least 0, not {size!r}")
        if self.latency is not None and not is_amount(self.latency):
            raise InputError(f"latency must be a time of at least 0, not {self.latency!r}")

    @classmethod
    def of(cls, config: object) -> "PassConfig":
        """Takes the settings from any object's attributes, and the defaults for those it lacks."""
        return cls(
            **{f.name: getattr(config, f.name) for f in fields(cls) if hasattr(config, f.name)}
        )

    @property
    def rewrites(self) -> bool:
        """Whether the pass may add and remove nodes, so that it must be checked as a rewrite."""
        return self.enable_overlap and (
            self.bucket_all_gathers or self.bucket_reduce_scatters or self.bucket_all_reduces
        )


class GraphPass(ABC):
    """The base class of a pass over a `GraphModule`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A short name for logs. A class attribute will do."""

    @abstractmethod
    def run(
        self, graph_module: fx.GraphModule, pass_config: PassConfig, **kwargs: Any
    ) -> fx.GraphModule:
        """Edits `graph_module` in place, and returns it."""
