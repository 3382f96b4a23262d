"""What comes back from a worker, whether it is a local process or one of a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class WorkerLost:
    """Stands in for the value of an item that no worker lived to finish."""

    reason: str

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class CallResult:
    """What a call returned or raised, which a failure of the worker cannot be mistaken for."""

    value: Any = None
    error: Exception | None = None

    @classmethod
    def of(cls, function: Callable[[_Item], object], item: _Item) -> "CallResult":
        try:
            return cls(function(item))
        except Exception as error:
            return cls(error=error)

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value
