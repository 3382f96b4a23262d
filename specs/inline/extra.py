"""One clear line where the packages behind `schedproof inline` are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from schedproof.specs.errors import InputError

_PACKAGES = ("libcst", "torch", "transformers", "yaml")


@contextmanager
def needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _PACKAGES:
            raise
        raise InputError(
            f"this needs {package}, which comes with the extra schedproof[inline]"
        ) from None
