"""What `query()` answers, and its like on works and futures.

The true answer depends on timing, and a recording follows one path. "Done" orders the host after
the work, so to say it at once would hide the race of a program that goes on whatever the answer.
So the answer is "not yet" for as long as the program gets on with other work. It is "done" when
the program asks again having done nothing, or has asked so often that it must be waiting.

A proof would then miss the paths of the other answers. There are none in `while not x.query():`
with a body that leaves no event, since every number of turns gives one trace. Any other use is
reported as unmodelled: the run can then be refuted, but not proved.
"""

import linecache
import re
from types import FrameType

from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled

_WAITING_LOOP = re.compile(r"\s*while not [\w.\[\]()]+\.\w+\(\)\s*:")
_TIMING = "a choice that depends on timing ({0}() outside a bare `while not x.{0}():`)"
_PATIENCE = 16


class Poll:
    def __init__(self, method: str = "query") -> None:
        self._method = method
        #: The trace's position at the latest answer "not yet".
        self._asked_at: int | None = None
        self._refusals = 0

    def is_done(self, caller: FrameType) -> bool:
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        if not _WAITING_LOOP.match(line) or self._asked_at not in (None, trace.position):
            trace.add(Unmodelled(_TIMING.format(self._method), site(), possible=True))
        done = self._asked_at == trace.position or self._refusals == _PATIENCE
        self._refusals = 0 if done else self._refusals + 1
        self._asked_at = None if done else trace.position
        return done
