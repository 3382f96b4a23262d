"""What `query()` answers, and its like on works and futures.

The true answer depends on timing, and a recording follows one path. "Done" orders the host after
the work, so to say it at once would hide the race of a program that goes on whatever the answer.
So the answer is "not yet" for as long as the program gets on with other work. It is "done" when
the program asks again having done nothing, or has asked so often that it must be waiting.

A proof would then miss the paths of the other answers. There are none in `while not x.query():`
with a body that only sleeps, since every number of turns gives one run. Any other use is reported
as unmodelled: the run can then be refuted, but not proved.
"""

import ast
import linecache
from functools import cache
from types import FrameType

from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled

_TIMING = "a choice that depends on timing ({0}() outside a bare `while not x.{0}():`)"
_PATIENCE = 16


class Poll:
    def __init__(self, method: str = "query") -> None:
        self._method = method
        #: The trace's position at the latest answer "not yet".
        self._asked_at: int | None = None
        self._refusals = 0

    def is_done(self, caller: FrameType) -> bool:
        waits = caller.f_lineno in _waiting_loops(caller.f_code.co_filename, self._method)
        if not waits or self._asked_at not in (None, trace.position):
            trace.add(Unmodelled(_TIMING.format(self._method), site(), possible=True))
        done = self._asked_at == trace.position or self._refusals == _PATIENCE
        self._refusals = 0 if done else self._refusals + 1
        self._asked_at = None if done else trace.position
        return done


@cache
def _waiting_loops(file: str, method: str) -> set[int]:
    """The lines of a file's bare loops. One that counts its turns or breaks is a choice."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # it has been edited since it was loaded
        return set()
    lines = set()
    for node in ast.walk(tree):
        match node:
            case ast.While(ast.UnaryOp(ast.Not(), ast.Call(ast.Attribute(attr=asked))), body):
                if asked == method and all(map(_is_idle, body)):
                    lines.add(node.test.lineno)
    return lines


def _is_idle(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Continue() | ast.Expr(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Name("sleep") | ast.Attribute(attr="sleep"))):
            return True
    return False
