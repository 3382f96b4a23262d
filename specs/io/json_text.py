"""What msgspec does not say about a JSON text: repeated keys, nesting, and line numbers."""

import json
import re
from typing import NoReturn, TypeVar

import msgspec
import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at

MAX_DEPTH = 64

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = r'("[^"\\]*+(?:\\.[^"\\]*+)*+")'
_ANY_STRING = re.compile(_STRING)
_ZERO_FRACTION = re.compile(_STRING + r"|(?<=\d)\.0++(?![\deE])")
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_BLOCK = 2**22

_T = TypeVar("_T")
_Pairs = list[tuple[str, object]]


class _Repeated(Exception):
    """Stops the parser."""


def decoded(text: str, type: type[_T]) -> _T:
    """Refuses a text that is no JSON, or does not fit the type. Repeated keys pass."""
    refuse_deep_nesting(text)
    try:
        return msgspec.json.decode(text, type=type)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
    except msgspec.DecodeError as error:
        refuse_malformed(text, error)


def refuse_deep_nesting(text: str) -> None:
    """For use before a decoder that takes values of any shape, and so recurses without bound."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    depth = quoted = 0
    for start in range(0, len(marks), _BLOCK):
        block = marks[start : start + _BLOCK]
        inside = (np.cumsum(block == ord('"'), dtype=np.uint8) + quoted) & 1
        depths = np.cumsum(_DEPTH_CHANGE[block[inside == 0]], dtype=np.int32) + depth
        if depths.max(initial=0) > MAX_DEPTH:
            raise InputError(f"the JSON is nested more than {MAX_DEPTH} levels deep")
        quoted, depth = int(inside[-1]), int(depths[-1]) if len(depths) else depth


def refuse_repeated_keys(text: str) -> None:
    """Raises at a key that its object already has. The text must be valid JSON."""

    def notice(pairs: _Pairs) -> None:
        if len(dict(pairs)) < len(pairs):
            raise _Repeated

    def blame(pairs: _Pairs) -> None:
        seen = set()
        for offset, key in (numbered.split(" ", 1) for numbered, _ in pairs):
            if key in seen:
                raise _error_at_offset(text, int(offset), f"the key {key!r} is repeated")
            seen.add(key)

    # Numbers stay text, since `int` refuses very long ones.
    try:
        json.loads(text, object_pairs_hook=notice, parse_int=str)
    except _Repeated:
        # The hook is told no place, so each string gets its offset written in front of it.
        numbered = _ANY_STRING.sub(lambda found: f'"{found.start()} {found[0][1:]}', text)
        json.loads(numbered, object_pairs_hook=blame, parse_int=str)


def colons_in(value: object) -> int:
    """The colons of a decoded value when it is encoded again. Its structs must omit defaults."""
    return msgspec.json.encode(value).count(b":")


def may_repeat_keys(text: str, colons_kept: int) -> bool:
    """False only if `text` repeats no key. This is far quicker than `refuse_repeated_keys`.

    `colons_kept` counts the `colons_in` all that msgspec made of the text. That holds only keys
    and strings of the text, and lacks the loser of any two equal keys. Each key has a colon, so a
    repeat leaves fewer colons than the text has. Only an escape in a string could make up for
    that, by turning into a colon.
    """
    if "\\" in text and re.search(r"\\u003[aA]", text):
        return True
    return colons_kept != text.count(":")


def refuse_malformed(text: str, error: msgspec.DecodeError) -> NoReturn:
    if not text.strip():
        raise InputError("the file is empty")
    found = re.search(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)", str(error))
    if found is None:
        raise _error_at_offset(text, len(text), "the JSON ends early; is the file cut short?")
    offset, cause = len(text.encode()[: int(found[2])].decode(errors="ignore")), found[1]
    rest = text[offset : offset + 20].partition("\n")[0]
    if rest.startswith(("/", "#")):
        cause = "JSON has no comments"
    elif cause == "invalid character":
        cause = f"found {rest!r}"
    raise _error_at_offset(text, offset, f"this is not valid JSON ({cause})")


def without_zero_fractions(text: str) -> str:
    """Blanks the `.0` of `64.0`, which JSON Schema counts as an integer and msgspec does not."""
    return _ZERO_FRACTION.sub(lambda found: found[1] or " " * len(found[0]), text)


def _error_at_offset(text: str, offset: int, cause: str) -> InputError:
    column = offset - text.rfind("\n", 0, offset)
    return error_at(text.count("\n", 0, offset) + 1, cause, column=column)
