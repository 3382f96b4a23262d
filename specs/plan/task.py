"""One task as people write it, in Python or in a plan file."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec

#: The largest bound or count. A buffer's bare name stands for the range [0, LIMIT).
LIMIT = 2**63 - 1

Name = str | int
Natural = Annotated[int, msgspec.Meta(ge=0, le=LIMIT)]
Duration = Annotated[float, msgspec.Meta(ge=0)]
DeclaredRegion = str | tuple[str, Natural, Natural]


class Task(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A task starts once its queue has reached it and each event in `waits` has its count.

    When it finishes, it adds 1 to each event in `signals`. An entry of `reads`, `writes` or
    `accumulates` is a buffer's name, or `(name, start, stop)` for a part of it. `posts` gives the
    tag that it posts on each channel.

    `needs` lists the tasks that must finish first. That is a claim to prove, and synchronises
    nothing. `stage`, `cost` and `where` only describe the task.
    """

    id: Name
    op: str | None = None
    waits: Mapping[str, Natural] | None = None
    signals: Sequence[Name] = ()
    reads: Sequence[DeclaredRegion] = ()
    writes: Sequence[DeclaredRegion] = ()
    accumulates: Sequence[DeclaredRegion] = ()
    needs: Sequence[Name] = ()
    posts: Mapping[str, Name] | None = None
    stage: str | None = None
    cost: Duration | None = None
    where: str | None = None
