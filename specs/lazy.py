"""Names that are imported on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, **homes: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `homes` has each name's module below `schedproof`."""

    def attribute(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"schedproof.{homes[name]}"), name)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "torch":
                raise
            cause = f"{package}.{name} needs torch, which comes with the extra schedproof[torch]"
            raise ModuleNotFoundError(cause, name="torch") from None

    def names() -> list[str]:
        return sorted({*vars(sys.modules[package]), *homes})

    return attribute, names


def on_use(module: str, name: str) -> Callable[..., Any]:
    """Stands for a function of a module below `schedproof`."""

    def call(*arguments: Any, **options: Any) -> Any:
        return getattr(import_module(f"schedproof.{module}"), name)(*arguments, **options)

    return call
