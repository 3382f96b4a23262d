"""Compiled extensions of torch that Python calls directly, past the dispatcher.

They may touch any tensor, or communicate on their own.
"""

import inspect
import mmap
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.unmodelled import announcing

#: An extension that takes tensors links to these libraries, and so holds their names.
_LIBRARY = b"libtorch"


def install() -> None:
    load = ExtensionFileLoader.exec_module

    def exec_module(loader: ExtensionFileLoader, module: ModuleType) -> None:
        load(loader, module)
        if loader.name.partition(".")[0] not in ("torch", "functorch") and _uses_torch(loader.path):
            _announce(module, loader.name)

    patch(ExtensionFileLoader, exec_module=exec_module)


def _uses_torch(path: str) -> bool:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(_LIBRARY) >= 0


def _announce(owner: Any, path: str) -> None:
    """Covers a module's functions, its submodules, and the methods of pybind11's classes."""
    for name, member in list(vars(owner).items()):
        what = f"the compiled extension {path}.{name}"
        if name.startswith("__") and name not in ("__init__", "__call__"):
            continue
        if isinstance(member, BuiltinFunctionType):
            setattr(owner, name, announcing(what, member))
        elif type(member).__name__ == "instancemethod":
            setattr(owner, name, announcing(what, member.__func__))
        elif isinstance(member, staticmethod):
            setattr(owner, name, staticmethod(announcing(what, member.__func__)))
        elif inspect.ismodule(owner) and _is_part(member, owner.__name__):
            _announce(member, f"{path}.{name}")


def _is_part(member: object, module: str) -> bool:
    if inspect.ismodule(member):
        return member.__name__.startswith(f"{module}.")
    return type(member).__name__ == "pybind11_type"
