"""What msgspec does not say about a JSON text: repeated keys, nesting, and line numbers."""

import json
import re
from collections.abc import Iterator
from typing import NoReturn

import msgspec
import numpy as np

from schedproof.specs.errors import InputError

MAX_DEPTH = 64

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'":[]{}'))
_STRING = rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")'
_TOKEN = re.compile(_STRING + rb"(\s*:)?|[{}\[\]]")
_ZERO_FRACTION = re.compile(_STRING + rb"|(?<=\d)\.0++(?![\deE])")
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
_BLOCK = 2**22


def count_keys(text: bytes) -> int:
    """How many keys the text has, repeated ones included. Refuses deep nesting on the way."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(text.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    keys = depth = quoted = 0
    for start in range(0, len(marks), _BLOCK):
        block = marks[start : start + _BLOCK]
        inside = (np.cumsum(block == ord('"'), dtype=np.uint8) + quoted) & 1
        outside = block[inside == 0]
        depths = np.cumsum(_STEP[outside], dtype=np.int32) + depth
        if depths.max(initial=0) > MAX_DEPTH:
            raise InputError(f"the JSON is nested more than {MAX_DEPTH} levels deep")
        keys += int(np.count_nonzero(outside == ord(":")))
        quoted, depth = int(inside[-1]), int(depths[-1]) if len(depths) else depth
    return keys


def refuse_repeated_keys(text: bytes) -> None:
    """Raises at the first key that its object already has. The text must be valid JSON."""
    objects: list[set[str]] = []
    for token, start in _tokens(text):
        if token in ("{", "["):
            objects.append(set())
        elif token in ("}", "]"):
            objects.pop()
        elif token in objects[-1]:
            raise InputError(f"{place(text, start)}: the key {token[1:]!r} is repeated")
        else:
            objects[-1].add(token)


def refuse_malformed(text: bytes, error: msgspec.DecodeError) -> NoReturn:
    if not text.strip():
        raise InputError("the file is empty")
    found = re.search(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)", str(error))
    if found is None:
        raise InputError(f"{place(text, len(text))}: the JSON ends early; is the file cut short?")
    offset, cause = int(found[2]), found[1]
    rest = text[offset : offset + 20].decode(errors="replace").partition("\n")[0]
    if rest.startswith(("/", "#")):
        cause = "JSON has no comments"
    elif cause == "invalid character":
        cause = f"found {rest!r}"
    raise InputError(f"{place(text, offset)}: this is not valid JSON ({cause})")


def without_zero_fractions(text: bytes) -> bytes:
    """Blanks the `.0` of `64.0`, which JSON Schema counts as an integer and msgspec does not."""
    return _ZERO_FRACTION.sub(lambda found: found[1] or b" " * len(found[0]), text)


def place(text: bytes, offset: int) -> str:
    line_start = text.rfind(b"\n", 0, offset) + 1
    line = text.count(b"\n", 0, offset) + 1
    return f"line {line}, column {len(text[line_start:offset].decode(errors='replace')) + 1}"


def _tokens(text: bytes) -> Iterator[tuple[str, int]]:
    """Each bracket, and each key with a colon put in front of it."""
    for match in _TOKEN.finditer(text):
        if match[2]:
            key = json.loads(match[1]) if b"\\" in match[1] else match[1][1:-1].decode()
            yield f":{key}", match.start()
        elif not match[1]:
            yield match[0].decode(), match.start()
