"""Which files are dumps. A dump does not hold its rank, so its name has to."""

import re
from pathlib import Path
from typing import NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import as_text, read_head

PICKLE = b"\x80"
_NAME = re.compile(r"(.*?)([0-9]{1,7})((?:\.json|\.pkl|\.pickle)?(?:\.gz)?)", re.IGNORECASE)
_KEYS = "(pg_config|collective_seq_id|comm_lib_version)"
#: What torch's own writer puts before the rank.
_TORCHS = ("nccl_trace_rank_", "comm_lib_trace_rank_")


class DumpName(NamedTuple):
    prefix: str
    rank: int
    suffix: str


def name_of(file: Path) -> DumpName | None:
    found = _NAME.fullmatch(file.name)
    return DumpName(found[1], int(found[2]), found[3]) if found else None


def is_dump(file: Path) -> bool:
    name = name_of(file)
    return name is not None and (name.prefix in _TORCHS or starts_as_dump(file))


def starts_as_dump(file: Path) -> bool:
    try:
        head = read_head(file, 2**13) if file.is_file() else b""
    except InputError:
        return False
    if head.startswith(PICKLE):
        return re.search(_KEYS.encode(), head) is not None
    text = as_text(head, errors="replace").lstrip()
    return text.startswith("{") and re.search(rf'"{_KEYS}"\s*:', text) is not None
