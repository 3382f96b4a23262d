"""Lets set-up code go on when only some ranks are recorded.

A result that lacks a member's part is hollow, and nothing is computed from it. That would break
the code here, which takes sizes and pickles from its collectives.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch.distributed as dist

from schedproof.recorder.distributed.deliveries import values_stand_in
from schedproof.recorder.distributed.groups import RecordedGroup
from schedproof.recorder.distributed.link import link
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Guessed

_Function = Callable[..., Any]


def stand_ins() -> Iterator[tuple[_Function, _Function]]:
    """Each of torch's functions, with what replaces it."""
    # DDP only checks that the ranks have the same model, which is assumed of those not recorded.
    check = dist._verify_params_across_processes  # type: ignore[attr-defined]
    yield check, values_stand_in()(check)
    for gather in (dist.all_gather_object, dist.gather_object):
        yield gather, _gathering(gather)
    for receive in (dist.broadcast_object_list, dist.scatter_object_list, dist.recv_object_list):
        yield receive, _receiving(receive)


def _arguments(function: _Function, *args: Any, **kwargs: Any) -> tuple[Any, tuple[int, ...]]:
    """The call's arguments by name, and the members of its group."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    group = given.get("group") or dist.group.WORLD
    return given, group.members if isinstance(group, RecordedGroup) else ()


def _gathering(function: _Function) -> _Function:
    """A recorded member's object stands in for each that is missing."""

    @wraps(function)
    def gather(*args: Any, **kwargs: Any) -> Any:
        if not set(_arguments(function, *args, **kwargs)[1]) <= set(link.job.recorded):
            trace.add(Guessed("the objects of the ranks that are not recorded", site()))
        with values_stand_in():
            return function(*args, **kwargs)

    return gather


def _receiving(function: _Function) -> _Function:
    """Nothing can stand in for the objects of a source that is missing, so the list stays as is."""

    @wraps(function)
    def receive(*args: Any, **kwargs: Any) -> Any:
        given, members = _arguments(function, *args, **kwargs)
        if members:
            place = given.get("group_src")
            source = given.get("src") or 0 if place is None else members[place]
            if source not in link.job.recorded:
                trace.add(Guessed(f"the objects of rank {source}, which is not recorded", site()))
                return source
        return function(*args, **kwargs)

    return receive
