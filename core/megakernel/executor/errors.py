"""How a run can fail, apart from giving wrong numbers."""

from schedproof.specs.errors import SchedproofError


class HangError(SchedproofError):
    """No core can move, and some have tasks left."""

    def __init__(self, message: str, stuck: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        #: The task at which each unfinished core waits.
        self.stuck = stuck


class AccessError(SchedproofError):
    """A kernel touched rows that its task did not declare, so a proof does not cover it."""
