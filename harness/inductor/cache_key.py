"""Everything outside Inductor's own key that decides which code our hook leads it to emit."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._inductor.codecache import BypassFxGraphCache
from torch._inductor.custom_graph_pass import get_hash_for_files

from schedproof.specs.fx.declared import declared_operators
from schedproof.specs.fx.groups import live_groups


def cache_key(options: Mapping[str, Any]) -> tuple[Any, ...]:
    """Asked for at each lookup, since groups and declarations may come after the options."""
    if options.get("show") is not None:
        raise BypassFxGraphCache("inductor_options: a cache hit would leave no graph to draw")
    given = [(name, _identity(name, options[name])) for name in sorted(options)]
    return _sources(), given, repr(declared_operators()), _position()


def _identity(name: str, value: Any) -> Any:
    """What a function does cannot be read off it, so only its author can say when it changes.

    Inductor would take a uuid of None from a scheduler's hook for a key like any other.
    """
    if not callable(value):
        return value
    if not hasattr(value, "uuid") or (uuid := value.uuid()) is None:
        raise BypassFxGraphCache(f"inductor_options: {name} has no uuid()")
    return uuid


def _position() -> tuple[Any, ...]:
    """Inductor's bucketing writes the rank into the code, and leaves it out of the key."""
    if not dist.is_available() or not dist.is_initialized():
        return ()
    return dist.get_rank(), live_groups()


@cache
def _sources() -> bytes:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return get_hash_for_files(tuple(map(str, files)))
