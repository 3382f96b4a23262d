"""What the meanings of all regions are stated in: a group of any size, goals and partial sums."""

from typing import NamedTuple

from schedproof.proofs.smt.symbolic import Bool, Int, as_int, below, variables

degree, rank = variables("degree rank")
GROUP = [degree >= 2, below(rank, degree)]


class Goal(NamedTuple):
    claim: str
    sentence: str
    #: The step to look at if it fails.
    step: str
    formula: Bool
    given: list[Bool] = GROUP


class Misstep(Exception):
    """The steps cannot run at all, or hang."""

    def __init__(self, step: str, why: str, *, code: str = "wrong-result") -> None:
        super().__init__(f"{step} {why}")
        self.code = code


class PartialSum(NamedTuple):
    """A rank's value: its own partial term so many times, and each other rank's so many."""

    own: Int = as_int(1)
    others: Int = as_int(0)

    def all_reduced(self) -> "PartialSum":
        total = self.own + (degree - 1) * self.others
        return PartialSum(total, total)

    def whole(self) -> Bool:
        return (self.own == 1) & (self.others == 1)
