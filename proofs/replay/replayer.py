"""From a fault to its finding."""

from functools import cached_property

from schedproof.proofs.problem import (
    Deadlock,
    Fault,
    Mismatch,
    Misqueued,
    Outsider,
    Problem,
    Unordered,
)
from schedproof.proofs.replay.deadlock import deadlock_finding
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.proofs.replay.mismatch import mismatch_finding, outsider_finding
from schedproof.proofs.replay.misqueued import misqueued_finding
from schedproof.proofs.replay.unordered import unordered_finding
from schedproof.specs.report import Finding


class Replayer:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def finding(self, fault: Fault) -> Finding:
        match fault:
            case Misqueued():
                return misqueued_finding(self._problem, fault)
            case Deadlock():
                return deadlock_finding(self._interpreter)
            case Unordered():
                return unordered_finding(self._problem, self._interpreter, fault)
            case Mismatch():
                return mismatch_finding(self._interpreter, fault)
            case Outsider():
                return outsider_finding(self._interpreter, fault)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._problem.plan)
