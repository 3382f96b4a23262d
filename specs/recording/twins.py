"""Reuses of memory between two `Stream` objects that may be one stream.

torch hands out 32 streams in turn, to the program, to NCCL and to the callbacks of futures. A trace
cannot say which of them coincide once they have run out, so any two may, and none is taken to.

Twins share a pool, and also run in order. So a block passes safely from one to the other if the
first had waited for its old uses by the time of the new allocation, and if the new uses follow the
second's place at that time. Anything else may be a race.
"""

from schedproof.specs.recording.acts import spelled_site
from schedproof.specs.recording.events import DEFAULT_STREAM, CallSite
from schedproof.specs.recording.issued import Issued, IssueOrder

POOLED_STREAMS = 32
_DEFAULT = str(DEFAULT_STREAM)


class TwinStreams:
    def __init__(self, order: IssueOrder) -> None:
        #: The first reuse that may race, in words.
        self.doubt = ""
        self._order = order
        #: The lanes whose pools have had a block back.
        self._stocked: set[str] = set()
        #: By a pool's lane and a queue, the latest use of its blocks that the lane may not follow.
        self._strays: dict[tuple[str, str], Issued] = {}
        #: For each buffer that may be a twin's old block, its allocation on its own stream.
        self._births: dict[int, Issued] = {}

    def give_back(self, home: str, use: Issued) -> None:
        if home != _DEFAULT:
            self._stocked.add(home)
            if use.index >= self._strays.get((home, use.queue), use).index:
                self._strays[home, use.queue] = use

    def allocate(self, buffer: int, birth: Issued) -> None:
        """For a pooled stream, once the streams have run out."""
        for (home, queue), use in list(self._strays.items()):
            if any(map(use.ends_by, self._order.ends(home))):
                del self._strays[home, queue]
            elif home != birth.lane and not use.ends_by(birth):
                self._note(use.act.site, birth.act.site)
        if len(self._stocked) > (birth.lane in self._stocked):
            self._births[buffer] = birth

    def touch(self, buffer: int, use: Issued) -> None:
        if (birth := self._births.get(buffer)) is not None and not birth.ends_by(use):
            self._note(use.act.site, birth.act.site)

    def _note(self, use: CallSite, allocation: CallSite) -> None:
        self.doubt = self.doubt or (
            f"more than {POOLED_STREAMS} streams were made, so two may be one and share freed "
            f"memory: no wait orders the use at {spelled_site(use)} and the allocation at "
            f"{spelled_site(allocation)}"
        )
