"""Counts the optimizer's steps, and ends the rank after those that were asked for."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch.optim import Optimizer

from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.job import StepsDone
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Stepped


class _StepCounter:
    """Optimizers may share a step: one wraps another, or each has a part of the model.

    So only the outermost call counts, and only if its optimizer had a part in the latest step or
    there has been none. Ranks with different numbers of optimizers then count alike.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._steps = 0
        self._depth = 0

    def counting(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(step)
        def counted(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            self._depth += 1
            try:
                result = step(optimizer, *args, **kwargs)
            finally:
                self._depth -= 1
            if not self._depth:
                self._stepped(optimizer)
            return result

        return counted

    def _stepped(self, optimizer: Optimizer) -> None:
        if vars(optimizer).get("_schedproof_step", 0) == self._steps:
            self._steps += 1
            trace.add(Stepped())
        vars(optimizer)["_schedproof_step"] = self._steps
        if self._steps == self._limit:
            raise StepsDone


def install(limit: int | None) -> None:
    """Torch wraps each optimizer class's `step` in this function, when it first makes one."""
    counter, hooked = _StepCounter(limit), Optimizer.profile_hook_step
    wrap = staticmethod(lambda step: counter.counting(hooked(step)))
    patch(Optimizer, profile_hook_step=wrap)
