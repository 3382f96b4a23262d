"""From a fault to its evidence."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from schedproof.proofs.problem import (
    Deadlock,
    Fault,
    Mismatch,
    Misqueued,
    Outsider,
    Problem,
    Unordered,
)
from schedproof.proofs.replay.interpreter import Interpreter

if TYPE_CHECKING:  # `evidence_base` says why
    from schedproof.specs.evidence import PlanEvidence


class Replayer:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def evidence(self, fault: Fault) -> PlanEvidence:
        from schedproof.proofs.replay.deadlock import standstill
        from schedproof.proofs.replay.mismatch import stray_post, unlike_posts
        from schedproof.proofs.replay.misqueued import misfits
        from schedproof.proofs.replay.unordered import overtaking

        match fault:
            case Misqueued():
                return misfits(self._problem, fault)
            case Deadlock():
                return standstill(self._interpreter, fault)
            case Unordered():
                return overtaking(self._problem, self._interpreter, fault)
            case Mismatch():
                return unlike_posts(self._interpreter, fault)
            case Outsider():
                return stray_post(self._interpreter, fault)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._problem.plan)
