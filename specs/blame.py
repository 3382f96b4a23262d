"""The part of a change that causes a finding, as data. Tasks and queues are given by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reordered:
    """`task` and `other` have changed order. To undo it, put `task` right beside `other`."""

    task: str
    other: str
    #: Whether `task` was the earlier of the two in the baseline.
    before: bool


@dataclass(frozen=True)
class Requeued:
    """`task` was in `queue`. To undo it, put it right behind `after`, or first if that is None."""

    task: str
    queue: str
    after: str | None


@dataclass(frozen=True)
class Added:
    task: str


@dataclass(frozen=True)
class WaitChanged:
    """The counts that `task` waits for. 0 stands for no wait."""

    task: str
    event: str
    was: int
    now: int


@dataclass(frozen=True)
class SignalChanged:
    """How many times `task` signals `event`."""

    task: str
    event: str
    was: int
    now: int


@dataclass(frozen=True)
class NeedAdded:
    task: str
    needed: str


@dataclass(frozen=True)
class WindowChanged:
    """The baseline's ready window of `queue`. A depth of 0 is plain order."""

    queue: str
    depth: int
    blocking: bool


@dataclass(frozen=True)
class StageMoved:
    """A pipeline's `stage` was on `rank`."""

    stage: int
    rank: int


@dataclass(frozen=True)
class BackwardSplit:
    """A pipeline's `I` and `W` were one `B`. To undo it, put that in the place of the `I`."""

    stage: int
    microbatch: int


@dataclass(frozen=True)
class Overlapped:
    """A pipeline's cell is new. To undo it, put its `actions` there, one after the other."""

    task: str
    #: In the baseline's order.
    actions: tuple[str, ...]


@dataclass(frozen=True)
class DependencyChanged:
    """The `depid` and `deps` that an MSCCL step had, if any."""

    task: str
    was: tuple[int, int] | None


@dataclass(frozen=True)
class HasdepChanged:
    task: str
    was: int


@dataclass(frozen=True)
class ProtocolChanged:
    was: str


Alteration = (
    Reordered
    | Requeued
    | Added
    | WaitChanged
    | SignalChanged
    | NeedAdded
    | WindowChanged
    | StageMoved
    | BackwardSplit
    | Overlapped
    | DependencyChanged
    | HasdepChanged
    | ProtocolChanged
)


@dataclass(frozen=True, kw_only=True)
class Blame:
    #: A copy with all of these undone was checked, and lacks the finding. To undo all but one
    #: is not enough. There are none if the baseline has the fault too.
    differences: tuple[Alteration, ...]
    #: The tasks that they name, by their ids in the subject's plan.
    tasks: tuple[str, ...]
    #: The sentence, which is also the last line of the finding's witness.
    text: str
