"""What Inductor asks of a pass in one of its hooks: a class of its own, and a `uuid`."""

import sys
from typing import Any

from torch import fx

from schedproof import __version__
from schedproof.core.overlap import AutoOverlapPass
from schedproof.specs.fx.declared import declared_operators

_HOME = "torch._inductor.custom_graph_pass"


def hook_classes(some_pass: object) -> tuple[type, ...]:
    """Inductor's classes that a wrapper of this pass must have, each before its base."""
    ours = isinstance(some_pass, AutoOverlapPass)
    if _HOME not in sys.modules and not ours:  # Importing it takes a second.
        return ()
    from torch._inductor import custom_graph_pass as hooks

    classes = (
        hooks.CustomInferenceAwareGraphPass,
        hooks.CustomGraphPass,
        hooks.CustomGraphModulePass,
    )
    own = tuple(each for each in classes if isinstance(some_pass, each))
    return (hooks.CustomGraphPass,) if ours and not own else own


def is_called_as_a_hook(some_pass: object, subject: object) -> bool:
    """Inductor calls such a pass, whatever `run` it may have too."""
    hooks = sys.modules.get(_HOME)
    if hooks is None:
        return False
    takes_a_graph = isinstance(subject, fx.Graph)
    return isinstance(
        some_pass, hooks.CustomGraphPass if takes_a_graph else hooks.CustomGraphModulePass
    )


def checked_uuid(some_pass: Any, gate: object) -> tuple[object, ...] | None:
    """None, which turns the caches off, if the pass has no `uuid`.

    No hook runs on a cached graph. So all that decides whether a graph passes is in its key.
    """
    if hasattr(some_pass, "uuid"):
        own = some_pass.uuid()
    else:  # A subclass may do anything.
        own = some_pass.name if type(some_pass) is AutoOverlapPass else None
    ours = repr((__version__, gate, declared_operators()))
    return ("schedproof", ours, own) if own else None
