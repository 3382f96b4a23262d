"""The errors that schedproof raises on purpose."""


class SchedproofError(Exception):
    """Base of every error below. Its text is one line that a user can act on."""


class InputError(SchedproofError, ValueError):
    """A file or an argument is no valid schedule. The text names the place and the cause."""


class CheckerError(SchedproofError):
    """The engines disagree, or a witness does not replay. This is a bug in schedproof."""

    def __init__(self, what: str) -> None:
        super().__init__(what)

    def __str__(self) -> str:
        return f"{self.args[0]}. This is a bug in schedproof: please report it with the schedule"
