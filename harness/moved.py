"""Keeps the import paths of modules that moved after a release.

Programs, generated reproducers and pickles name modules by the paths of their day. Importing an old
path gives the very module that is now at the new one, so classes and patches are shared.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

#: Old names to new, both below `schedproof`. A package's row covers the modules in it.
MOVED = {
    "checked_pass": "frontends.checked_pass",
    "checkpoint": "frontends.checkpoint",
    "cluster": "running.cluster",
    "codes": "writers.codes",
    "gate": "running.gate",
    "lazy": "specs.lazy",
    "pass_testing": "testing.pass_testing",
    "project": "running.project",
    "proofs.check": "proofs.plan.check",
    "proofs.checker.jit": "specs.numbers.jit",
    "proofs.coverage": "proofs.plan.coverage",
    "pytest_items": "testing.items",
    "reproducer": "testing.reproducer",
    "sources": "discovery",
    "specs.amounts": "specs.numbers.amounts",
    "specs.columns": "specs.plan.columns",
    "specs.files": "specs.io.files",
    "specs.fx.behaviour": "specs.fx.effects",
    "specs.integers": "specs.numbers.integers",
    "specs.json_text": "specs.io.json_text",
    "specs.plan_file": "specs.plan.file",
    "specs.plan_input": "specs.plan.input",
    "specs.prose": "specs.text.prose",
    "specs.pt2": "specs.fx.pt2",
    "specs.stopping": "specs.io.stopping",
    "specs.task": "specs.plan.task",
    "specs.timing": "timing",
    "sweep": "running.sweep",
    "tracing": "frontends.tracing",
    "workers": "running.workers",
}


def new_name(name: str) -> str | None:
    """The full name that a module has now, if it moved."""
    package, _, old = name.partition(".")
    if package != "schedproof":
        return None
    if old in MOVED:
        return f"schedproof.{MOVED[old]}"
    parent, _, child = name.rpartition(".")
    home = new_name(parent)
    return f"{home}.{child}" if home else None


class _MovedModules:
    """Both the finder and the loader. It has no base from `importlib.abc`, a slow import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if new_name(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for the default, an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        # An import gives what it finds in `sys.modules` afterwards, so the empty one is dropped.
        sys.modules[module.__name__] = import_module(str(new_name(module.__name__)))


# First, or Python would find the files of a moved package itself, and run them a second time.
sys.meta_path.insert(0, _MovedModules())
