"""The one way to ask Z3 a question.

Z3's limits are cooperative and some of its phases overrun them. So it runs in a child process,
which is killed when time is up. The child is kept between questions, to pay for its start once.
"""

import atexit
import json
import math
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from schedproof.proofs.smt.budget import OUT_OF_STEPS, OUT_OF_TIME, Budget
from schedproof.specs.errors import CheckerError

_LONGEST_SECONDS = 10**6  # a longer wait overflows
_MOST_STEPS = 2**32 - 1  # Z3 takes its limit in 32 bits
#: Starts each reply. The child may print other lines, as a site's `sitecustomize` does.
_MARK = "schedproof-reply:"

#: What a script is about, which picks Z3's method: integers, or a plan's states.
Logic = Literal["linear", "nonlinear", "states"]


@dataclass(frozen=True)
class Answer:
    status: Literal["sat", "unsat", "unknown"]
    #: If sat, the model's value of each term asked for. True and false are 1 and 0.
    values: dict[str, int] = field(default_factory=dict)
    #: If unknown, why.
    reason: str = ""


def solve(
    script: str,
    budget: Budget,
    *,
    values: Sequence[str] = (),
    seed: int = 0,
    logic: Logic = "linear",
) -> Answer:
    """Decides SMT-LIB declarations and assertions, given without `(check-sat)`.

    `values` names constants of sort Bool, Int or BitVec, by plain symbols that we made up.
    Users' text never goes into a script.
    """
    if reason := budget.ended:
        return Answer("unknown", reason=reason)
    seconds, steps = min(budget.seconds, _LONGEST_SECONDS), budget.steps
    limit = None if math.isinf(steps) else min(int(steps), _MOST_STEPS)
    question = {"script": script, "values": list(values), "seed": seed, "logic": logic}
    question |= {"seconds": seconds, "limit": limit}
    child = _take_child()
    try:
        reply = child.ask(question, seconds)
    except BaseException as error:
        child.kill()
        if isinstance(error, queue.Empty):
            budget.spend(limit or 0)
            return Answer("unknown", reason=OUT_OF_TIME)
        raise
    if reply is None:
        child.kill()
        return Answer("unknown", reason="the solver's process ended, perhaps for lack of memory")
    _idle.append(child)
    if "error" in reply:
        raise CheckerError(f"Z3 rejected a query: {reply['error']}")
    budget.spend(taken := reply.pop("steps", 0))
    if reply["status"] == "unknown" and limit and taken >= limit:
        return Answer("unknown", reason=OUT_OF_STEPS)
    return Answer(**reply)


def warm_up() -> None:
    """Starts the child now, so that it loads Z3 while the caller does other work."""
    _idle.append(_take_child())


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("solver_process.py")), _MARK],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, question: dict[str, Any], seconds: float) -> dict[str, Any] | None:
        """The reply, or None if the child died. Raises `queue.Empty` when time is up."""
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._exchange, args=(question, replies), daemon=True).start()
        line = replies.get(timeout=max(seconds, 0))
        return json.loads(line) if line.endswith(b"\n") else None

    def _exchange(self, question: dict[str, Any], replies: queue.SimpleQueue[bytes]) -> None:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(json.dumps(question).encode() + b"\n")
            self._process.stdin.flush()
            mark = _MARK.encode()
            marked = (line for line in self._process.stdout if line.startswith(mark))
            replies.put(next(marked, b"").removeprefix(mark))
        except (OSError, ValueError):
            replies.put(b"")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()


_idle: list[_Child] = []


def _take_child() -> _Child:
    """A child that no other thread holds."""
    with suppress(IndexError):
        while not (child := _idle.pop()).alive():
            child.kill()
        return child
    return _Child()


@atexit.register
def _kill_idle() -> None:
    while _idle:
        _idle.pop().kill()


if hasattr(os, "register_at_fork"):  # two processes on one pipe would get each other's answers
    os.register_at_fork(after_in_child=_idle.clear)
