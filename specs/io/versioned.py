"""A JSON file of ours that states its format and version."""

from typing import TypeVar

import msgspec

from schedproof.specs.errors import InputError
from schedproof.specs.io.json_text import decoded, refuse_repeated_keys
from schedproof.specs.text.prose import clipped


class Preamble(msgspec.Struct):
    """What every version has."""

    format: str
    version: int


_T = TypeVar("_T", bound=Preamble)


def decoded_version(text: str, type: type[_T], *, format: str, version: int) -> _T:
    """Another version is refused as such, and not for the fields in which it differs."""
    preamble = decoded(text, Preamble)
    if preamble.format != format:
        raise InputError(f"its format is {clipped(preamble.format)!r}, and not {format!r}")
    if preamble.version != version:
        advice = "; upgrade schedproof" if preamble.version > version else ""
        found = clipped(str(preamble.version), 20)
        raise InputError(f"it has version {found}, and only {version} is read{advice}")
    whole = decoded(text, type)
    refuse_repeated_keys(text)
    return whole
