"""How much Z3 may do before a question is given up.

A limit on the clock makes a verdict depend on what else the machine is doing. So limits are on Z3's
own count of its steps (`rlimit`), which is the same in every run of one version. The clock remains
as a distant backstop, since a few of Z3's phases count no steps.
"""

import math
import time

#: Limits are written as effort. One unit takes about a second on a quiet core.
_STEPS_AN_EFFORT = 5_000_000
#: The backstop leaves this long for the solver to start, and lets it run this many times slower.
_START_SECONDS, _SLOWDOWN = 30, 20

#: The two reasons for which a budget ends.
OUT_OF_STEPS, OUT_OF_TIME = "resource limit", "timeout"


class Budget:
    """What one or more questions may take together."""

    def __init__(self, effort: float, timeout: float | None = None) -> None:
        """A user's `timeout`, in seconds on the clock, takes the place of `effort`."""
        self._steps = effort * _STEPS_AN_EFFORT if timeout is None else math.inf
        seconds = _START_SECONDS + _SLOWDOWN * effort if timeout is None else timeout
        self._deadline = time.monotonic() + seconds
        self._whole: Budget | None = None

    @property
    def steps(self) -> float:
        return min(self._steps, self._whole.steps if self._whole else math.inf)

    @property
    def seconds(self) -> float:
        own = self._deadline - time.monotonic()
        return min(own, self._whole.seconds if self._whole else math.inf)

    @property
    def ended(self) -> str:
        """Why nothing is left, or an empty string."""
        if self.seconds <= 0:
            return OUT_OF_TIME
        return OUT_OF_STEPS if self.steps < 1 else ""

    def spend(self, steps: float) -> None:
        self._steps -= steps
        if self._whole:
            self._whole.spend(steps)

    def part(self, effort: float) -> "Budget":
        """For one stage of a search: at most `effort` of this budget."""
        part = Budget(effort)
        part._whole = self
        return part

    def half(self) -> "Budget":
        """Half of what is left."""
        half = self.part(0)
        half._steps, half._deadline = self.steps / 2, time.monotonic() + self.seconds / 2
        return half
