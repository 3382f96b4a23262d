"""What a report's proved claims ranged over, in a line or two.

An empty proof must not pass for a strong one. So each claim's own words for what it covered are
always printed. Telling the empty claims from the others only chooses the line that they stand on.
"""

import re
from collections.abc import Iterator, Mapping

from schedproof.specs.text.prose import listed

#: Such as "no task waits", "0 calls on 2 ranks" and "2 accesses to 1 buffer, but none writes".
_NOTHING = re.compile(
    r"no task (waits|declares|posts)|no (rings|register)|0 (?!.*, and [1-9])|.*, but none writes"
)
#: A report of several parts has the figures of one, and says which.
_PART = re.compile(r" \(in ((?:(?! \(in ).)*?)(?:, and (\d{1,9}) more)?\)$", re.S)


def coverage_lines(covered: Mapping[str, str]) -> Iterator[str]:
    """`covered` has each proved claim's words, by its name."""
    parts = [found for words in covered.values() if (found := _PART.search(words))]
    covered = {name: _PART.sub("", words) for name, words in covered.items()}
    empty = {name: words for name, words in covered.items() if _NOTHING.match(words)}
    if full := {name: words for name, words in covered.items() if name not in empty}:
        yield f"  proved: {_spelled(full)}"
    if empty:
        yield f"  nothing to check: {_spelled(empty)}"
    if names := list(dict.fromkeys(found[1] for found in parts)):
        count = 1 + max(int(found[2] or 0) for found in parts)
        share = f", {'the first' if len(names) == 1 else 'out'} of {count:,}" if count > 1 else ""
        yield f"  these figures are for {' or '.join(names)}{share}"


def _spelled(covered: Mapping[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, words in covered.items():
        names.setdefault(words, []).append(name)
    return ", ".join(
        listed(alike, most=len(alike)) + (words and f" ({words})") for words, alike in names.items()
    )
