"""What a command found for each source: a report, or the error that stopped it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from schedproof.specs.errors import DEBUG, InputError, explained
from schedproof.specs.report import Report


@dataclass(frozen=True)
class Failure:
    source: str
    error: str
    verdict: str = "error"

    @classmethod
    def of(cls, source: str, error: Exception) -> "Failure":
        """Whatever goes wrong with one source must not stop the others."""
        if isinstance(error, InputError):  # which names its file
            return cls(source, str(error))
        if os.environ.get(DEBUG):
            raise error
        return cls(source, f"{source}: {explained(error)}" if source else explained(error))


Result = Report | Failure


def tally(results: Sequence[Result]) -> str:
    counts = Counter(str(result.verdict) for result in results)
    return (
        ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()) or "nothing checked"
    )


def exit_status(results: Sequence[Result]) -> int:
    """An error wins, then a refutation, then an unknown. Checking nothing is an error."""
    verdicts = {str(result.verdict) for result in results} or {"error"}
    ranked = (("error", 2), ("refuted", 1), ("unknown", 3))
    return next((status for verdict, status in ranked if verdict in verdicts), 0)
