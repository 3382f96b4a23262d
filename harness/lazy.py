"""Exports that are imported on first use."""

from collections.abc import Callable
from importlib import import_module


def exports(package: str, **homes: str) -> Callable[[str], object]:
    """A module's `__getattr__`. `homes` gives each name's module, below `schedproof`."""

    def attribute(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"schedproof.{homes[name]}"), name)

    return attribute
