"""The errors that schedproof raises on purpose, and one line for any other."""

#: The environment variable that asks the command for tracebacks.
DEBUG = "SCHEDPROOF_DEBUG"


class SchedproofError(Exception):
    """Base of every error below. Its text is one line that a user can act on."""


class InputError(SchedproofError, ValueError):
    """A file or an argument is no valid schedule. The text names the place and the cause.

    The attributes `file` and `line` give the same place to programs, or are None.
    """

    def __init__(self, *args: object, file: str | None = None, line: int | None = None) -> None:
        super().__init__(*args)
        self.file = file
        self.line = line


class RecordedError(InputError):
    """A recorded rank failed. The text holds its traceback, and so has many lines."""


class CheckerError(SchedproofError):
    """The engines disagree, or a witness does not replay. This is a bug in schedproof."""

    def __str__(self) -> str:
        return f"{self.args[0]}. This is a bug in schedproof: please report it with the schedule"


def explained(error: Exception) -> str:
    if isinstance(error, SchedproofError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"a bug in schedproof: {error!r}; set {DEBUG}=1 for the traceback"
