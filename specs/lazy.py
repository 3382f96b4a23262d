"""Names that are imported on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

#: The optional packages that the homes of lazy names import.
_NEEDS = {
    "core.inline.applier": ("libcst",),
    "core.inline.bundle": ("libcst", "torch", "transformers", "yaml"),
    "core.inline.training": ("torch",),
    "core.inline.training_whole": ("torch",),
    "core.overlap.gain": ("torch",),
    "core.overlap.graph_pass": ("torch",),
    "core.overlap.hold_ups": ("torch",),
    "core.overlap.schedule": ("torch",),
    "frontends.checked_pass": ("torch",),
    "frontends.tracing": ("torch",),
    "inductor.options": ("torch",),
    "specs.fx.declared": ("torch",),
    "strategies.fusions": ("torch",),
    "strategies.graphs": ("torch",),
    "strategies.rewrites.drawing": ("torch",),
}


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
        # `help` and `inspect.getmembers` get every name that is listed, so each has to load.
        usable = [n for n, home in homes.items() if all(map(_is_installed, _NEEDS.get(home, ())))]
        return sorted({*vars(sys.modules[package]), *usable})

    return attribute, names


def _is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or find_spec(package) is not None
