"""The actions that a cell can hold, spelt as torch spells them."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.text.prose import clipped

COMPUTE = ("F", "B", "I", "W")
#: What only a training step has.
TRAINING = ("B", "I", "W", "SEND_B", "RECV_B", "REDUCE_GRAD")
SENDS = ("SEND_F", "SEND_B")
RECEIVES = ("RECV_F", "RECV_B")
SHARDING = ("UNSHARD", "RESHARD")
#: These concern a whole stage, and so name no microbatch.
STAGE_WIDE = (*SHARDING, "REDUCE_GRAD")
#: The full backward of older files. The reader translates it.
OLD_FULL = "BW"

_FLAGS = re.ASCII | re.IGNORECASE
_ACTION = re.compile(r"(\d{1,18}) *([A-Z_]+) *(\d{0,18})", _FLAGS)
_COMPOUND = re.compile(r"\((.*)\) *OVERLAP_F_B", _FLAGS)
_KINDS = (*COMPUTE, *SENDS, *RECEIVES, *STAGE_WIDE)
_BACKWARD = re.compile(r"(?<=\d)[IB](?=\d)")
#: What older files call the kinds that were renamed.
OLDER_KINDS = {"I": "B", "B": OLD_FULL}


def in_older_dialect(text: str) -> str:
    """Takes back the reader's translation: 3I0 is 3B0 again, and 3B0 is 3BW0."""
    return _BACKWARD.sub(lambda kind: OLDER_KINDS[kind[0]], text)


class Action(NamedTuple):
    stage: int
    kind: str
    microbatch: int | None = None

    def __str__(self) -> str:
        return f"{self.stage}{self.kind}{'' if self.microbatch is None else self.microbatch}"

    def numbered(self, number: int) -> str:
        """The name of an UNSHARD or a RESHARD, which may come again. The first has number 1."""
        return f"{self}#{number}" if number > 1 else str(self)


#: No action for an idle cell, and several for an `OVERLAP_F_B`.
Cell = tuple[Action, ...]


@lru_cache(maxsize=2**12)
def parse_cell(text: str, *, old: bool = False) -> Cell:
    """Unlike torch's parser, this matches the whole cell. `old` admits `BW`."""
    text = text.strip()
    compound = _COMPOUND.fullmatch(text)
    if not compound:
        return (_parse_action(text, old),) if text else ()
    parts = tuple(_parse_action(part.strip(), old) for part in compound[1].split(";"))
    if any(part.kind not in (*COMPUTE, OLD_FULL) for part in parts):
        raise InputError(f"{clipped(text, 60)!r} may overlap only F, B, I and W actions")
    return parts


def cell_text(cell: Cell) -> str:
    if len(cell) > 1:
        return f"({';'.join(map(str, cell))})OVERLAP_F_B"
    return str(cell[0]) if cell else ""


def _parse_action(text: str, old: bool) -> Action:
    match = _ACTION.fullmatch(text)
    kind = match[2].upper() if match else ""
    if not match:
        cause = "write a stage, a type and a microbatch, as in 2F0 or (0F1;3B0)OVERLAP_F_B"
    elif kind not in _KINDS and not (old and kind == OLD_FULL):
        cause = f"the types are {', '.join(_KINDS)}"
    elif bool(match[3]) == (kind in STAGE_WIDE):
        cause = f"{kind} takes no microbatch" if match[3] else f"{kind} needs a microbatch"
    else:
        return Action(int(match[1]), sys.intern(kind), int(match[3]) if match[3] else None)
    raise InputError(f"{clipped(text, 60)!r} is not an action: {cause}")
