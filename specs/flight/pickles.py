"""Reads a pickle of plain data, and no other.

An `Unpickler` that allows no class runs no code, but a few bytes can still make it fill the memory
(by a memo's index) or overflow the C stack (by hashing a deep tuple). So `pickletools` parses, and
the values are built here: tuples become lists, only strings are hashed, and nothing is shared.
"""

import pickletools
from typing import Any

from schedproof.specs.errors import InputError
from schedproof.specs.io.collector import without_gc

MAX_PICKLE_BYTES = 2**26
#: Limits on what a pickle refers to again. Torch does that with strings and stack frames.
_COPIES_PER_BYTE, _MAX_COPY_DEPTH = 4, 8

_SCALARS = frozenset(
    {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "NONE"}
)
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def unpickled(content: bytes) -> object:
    if len(content) > MAX_PICKLE_BYTES:
        raise InputError("the pickle is more than the limit of 64 MiB; dump it as JSON")
    builder = _ValueBuilder(_COPIES_PER_BYTE * len(content))
    try:
        with without_gc():
            for opcode, argument, _ in pickletools.genops(content):
                builder.take(opcode.name, argument)
        (value,) = builder.stack
    except InputError:
        raise
    except (ValueError, LookupError):
        raise InputError("the pickle is cut short or damaged") from None
    return value


class _ValueBuilder:
    def __init__(self, copies: int) -> None:
        #: The values since the latest mark. Those before each mark are in `_marked`.
        self.stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, object] = {}
        self._copies_left = copies

    def take(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "BINGET" | "LONG_BINGET":
                stack.append(self._copy(self._memo[argument], _MAX_COPY_DEPTH))
            case _ if opcode in _SCALARS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "MARK":
                self._marked.append(stack)
                self.stack = []
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode == "EMPTY_LIST" else {})
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "APPENDS" | "SETITEMS":
                self.stack = self._marked.pop()
                _fill(self.stack[-1], stack, list if opcode == "APPENDS" else dict)
            case "APPEND" | "SETITEM":
                items = self._popped(1 if opcode == "APPEND" else 2)
                _fill(stack[-1], items, list if opcode == "APPEND" else dict)
            case "TUPLE":
                self.stack = self._marked.pop()
                self.stack.append(stack)
            case _ if opcode in _TUPLES:
                stack.append(self._popped(_TUPLES[opcode]))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise InputError(
                    f"the pickle has the opcode {opcode}, but a dump holds only plain data; "
                    "no class is ever loaded"
                )

    def _popped(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _copy(self, value: object, depth: int) -> object:
        if not isinstance(value, list | dict):
            return value
        self._copies_left -= len(value) + 1
        if self._copies_left < 0 or not depth:
            raise InputError("the pickle repeats its own parts far more than a dump does")
        if isinstance(value, list):
            return [self._copy(each, depth - 1) for each in value]
        return {key: self._copy(each, depth - 1) for key, each in value.items()}


def _fill(container: object, items: list[Any], wanted: type) -> None:
    if wanted is list and isinstance(container, list):
        container += items
    elif wanted is dict and isinstance(container, dict):
        if not all(type(key) is str for key in items[::2]):
            raise InputError("the pickle has a key that is no string, so it is no dump")
        container.update(zip(items[::2], items[1::2], strict=True))
    else:
        raise ValueError
