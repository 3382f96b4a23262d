"""Sends a function to the ranks, even one of a module that they could not import."""

import io
import marshal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from importlib.machinery import PathFinder
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from schedproof.specs.errors import InputError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle drops the file's name, which findings and tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)  # such as `torch.ops`
        return super().reducer_override(value)


def pickled(function: Callable[[int], object]) -> bytes:
    home = getattr(getattr(function, "func", function), "__module__", None)
    with ExitStack() as registered:
        for name, module in list(sys.modules.items()):
            if name in cloudpickle.list_registry_pickle_by_value():
                continue
            if _is_test(module) or (name == home and not _is_importable(name)):
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(written := io.BytesIO()).dump(function)
            return written.getvalue()
        except Exception as error:
            raise InputError(
                f"the function cannot be sent to the ranks' processes ({error}); "
                "make what it needs inside it"
            ) from error


def _is_test(module: object) -> bool:
    """pytest loads tests and conftest files by their paths. Its plugins are installed packages."""
    if type(module) is not ModuleType:
        return False
    names = vars(module)
    rewritten = type(names.get("__loader__")).__name__ == "AssertionRewritingHook"
    last = str(names.get("__name__")).rpartition(".")[2]
    installed = "site-packages" in str(names.get("__file__"))
    return rewritten and not installed and (last.startswith("test") or last.endswith("test"))


def _is_importable(name: str) -> bool:
    return name == "__main__" or PathFinder.find_spec(name.partition(".")[0]) is not None
