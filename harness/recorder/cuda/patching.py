"""Ways to put a stand-in in place."""

from collections.abc import Callable
from typing import Any


def patch(owner: object, /, **stand_ins: object) -> None:
    for name, stand_in in stand_ins.items():
        setattr(owner, name, stand_in)


def constant(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value
