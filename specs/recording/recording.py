"""A recorded run: what each rank did, and how it ended."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import msgspec

from schedproof.specs.recording.events import TraceEvent


class Ending(StrEnum):
    #: The program came to its end, or exited with status 0. Only then is its trace whole.
    FINISHED = "finished"
    #: It had made the optimizer steps that were asked for.
    STEPS = "steps"
    #: The recorder ended it, since it was stuck, met a mismatch, or another rank had failed.
    STOPPED = "stopped"
    #: It raised, exited with another status, or died.
    FAILED = "failed"
    #: It ran past the limit on time or on events.
    LIMIT = "limit"


class RankTrace(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    events: Sequence[TraceEvent]
    ending: Ending
    #: For `FAILED`, the traceback or the cause of death. For `LIMIT`, which, and where it stood.
    detail: str = ""


class Recording(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """A subject for `verify`. Get one from `record`, or from a folder that `run --save` wrote."""

    #: The script and its arguments, or the function's name.
    source: str
    world_size: int
    #: By global rank. Those that were not recorded are absent.
    ranks: Mapping[int, RankTrace]
    #: Large tensors had no values.
    hollow: bool = False
    torch_version: str = ""
    #: When it was made or its folder was written, as a file's time. It is not stored.
    made_at: float = 0.0

    def __repr__(self) -> str:
        return f"<Recording of {self.source}: {len(self.ranks)} of {self.world_size} ranks>"
