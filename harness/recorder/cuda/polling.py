"""What `query()` answers, and its like on works and futures.

The true answer depends on timing, and a recording follows one path. "Done" orders the host after
the work, so to say it at once would hide the race of a program that goes on whatever the answer.
So the first answer is "not yet", and the second is "done".

A proof would then miss the paths of the other answers. There are none in `while not x.query():`
with a body that leaves no event, since every number of turns gives one trace. Any other use is
reported as unmodelled.
"""

import linecache
import re
from types import FrameType

from schedproof.recorder.cuda.unmodelled import report_unmodelled
from schedproof.recorder.trace import trace

_WAITING_LOOP = re.compile(r"\s*while not [\w.\[\]()]+\.\w+\(\)\s*:")
_TIMING = "a choice that depends on timing ({0}() outside a bare `while not x.{0}():`)"


class Poll:
    def __init__(self, method: str = "query") -> None:
        self._method = method
        #: The trace's position at the answer "not yet".
        self._asked_at: int | None = None

    def is_done(self, caller: FrameType) -> bool:
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        if not _WAITING_LOOP.match(line) or self._asked_at not in (None, trace.position):
            report_unmodelled(_TIMING.format(self._method))
        done = self._asked_at is not None
        self._asked_at = None if done else trace.position
        return done
