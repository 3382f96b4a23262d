"""What a kind of schedule has to say about how its subject differs from its baseline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from schedproof.proofs.blame.order import QueueOrder
from schedproof.specs.blame import Alteration
from schedproof.specs.report import Finding, Report

#: Some differences, to be undone together.
Alterations = tuple[Alteration, ...]


class Delta(ABC):
    """The differences need not be all there are: one that is left out is never blamed."""

    #: The queues of both sides.
    order: QueueOrder
    #: Follows "in the baseline", if the names alone do not say where.
    scope = ""

    @abstractmethod
    def differences(self) -> Sequence[Alteration]: ...

    @abstractmethod
    def check(self, undone: Alterations) -> Report:
        """The report on a copy of the subject with these undone."""

    @abstractmethod
    def check_baseline(self) -> Report:
        """The report on the baseline alone."""

    def covers(self, finding: Finding) -> bool:
        """Whether the two checks decide this finding's claim."""
        return True

    def name_of(self, task: str) -> str:
        """What the differences call a task of the subject's plan."""
        return task

    def tasks_of(self, name: str) -> Sequence[str]:
        """The tasks of the subject's plan that a name in a difference stands for."""
        return [name]
