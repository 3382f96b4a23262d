"""Names that are imported on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple


class Home(NamedTuple):
    #: Below `schedproof`.
    module: str
    #: The optional packages that it imports, with spaces between them.
    needs: str = ""


def exports(package: str, **homes: Home) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`.

    `help` and `inspect.getmembers` get every name that `dir` lists, so it lists only those that can
    load. The module's docstring gains the names that need a package, so `help` always shows them.
    """
    module = sys.modules[package]
    module.__doc__ = "\n\n".join([(module.__doc__ or "").rstrip(), *_needs_in_words(homes)])

    def attribute(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"schedproof.{homes[name].module}"), name)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "torch":
                raise
            cause = f"{package}.{name} needs torch, which comes with the extra schedproof[torch]"
            raise ModuleNotFoundError(cause, name="torch") from None

    def names() -> list[str]:
        absent = {n for n, home in homes.items() if not all(map(_is_installed, home.needs.split()))}
        special = (name for name in vars(module) if name.startswith("__"))
        return sorted({*special, *module.__all__} - absent)

    return attribute, names


def _needs_in_words(homes: dict[str, Home]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, home in homes.items():
        if home.needs:
            names.setdefault(", ".join(home.needs.split()), []).append(name)
    return [f"Only with {needs} installed: {', '.join(each)}." for needs, each in names.items()]


def _is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or find_spec(package) is not None
