"""Ways to put a stand-in in place."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def patch(owner: object, /, **stand_ins: object) -> None:
    for name, stand_in in stand_ins.items():
        setattr(owner, name, stand_in)


def constant(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Patches a module that may be absent, or slow to import, once the program asks for it."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        # Another watcher may wait for the same module.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            patch(spec.loader, exec_module=exec_module)
        return spec
