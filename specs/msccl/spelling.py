"""Where RCCL's own reader, which knows only a small part of XML, parts from ours.

The text is known to be well formed, and to hold only the four elements, each in its place.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from schedproof.specs.msccl.algorithm import ACTIONS, BUFFERS, SLOT_BYTES, Remark
from schedproof.specs.text.prose import clipped, listed

_COLLECTIVES = (
    *("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce"),
    *("alltoallv", "gather", "scatter", "send", "recv"),
)
_NEEDED = {
    "algo": "proto nchannels nchunksperloop ngpus coll inplace outofplace minBytes maxBytes",
    "gpu": "id i_chunks o_chunks s_chunks",
    "tb": "id send recv chan",
    "step": "s type srcbuf srcoff dstbuf dstoff cnt depid deps hasdep",
}
_WORDS = {
    "proto": tuple(SLOT_BYTES),
    "coll": _COLLECTIVES,
    "type": tuple(ACTIONS),
    "srcbuf": BUFFERS,
    "dstbuf": BUFFERS,
}
_MOST_ATTRIBUTES = 16
#: In bytes. RCCL checks the length of an attribute's name, but not that of its value.
_LONGEST_NAME, _LONGEST_VALUE = 254, 255
_GAP = re.compile(r"[ \r\n]*")
_NODE = re.compile(
    # A comment's first word is read as if it were a name: with no `=`, and up to 254 bytes.
    r"<!--(?=[^= >/\r\n]{0,251}[ >/\r\n]).*?-->"
    r"|</\w+>"
    r'|<(?P<name>\w+)(?P<attributes>(?: [^= >/\r\n]*+(?:="[^"]*")?)*+)/?>',
    re.DOTALL,
)
# Each space starts an attribute, which may lack its name, its value or both.
_ATTRIBUTE = re.compile(r' ([^= ]*)(?:="([^"]*)")?')
_FORMS = {
    r"\xef\xbb\xbf|\xff\xfe|\xfe\xff|.?\0": "a byte order mark, UTF-16 or UTF-32; save it as ASCII",
    r"<\?": "a declaration such as <?xml ...?>; remove it",
    r"\t": "a tab between elements; indent with spaces",
    r"<!--": "a comment whose first word is very long or has an =; put a space after <!--",
    r"": 'this markup; write each tag on one line, as <name key="value" key="value">',
}


class Spelling(NamedTuple):
    #: Why RCCL would refuse the text.
    rejections: list[Remark]
    #: Where it would take the text, but for another algorithm than we do.
    misreadings: list[Remark]


def spelling_of(content: bytes) -> Spelling:
    """The first place of each sort. Nothing after markup that RCCL cannot read is looked at."""
    text = content.decode("latin-1")
    rejections: dict[str, int] = {}
    misreadings: dict[str, int] = {}
    at = _after_gap(text, 0)
    while node := _NODE.match(text, at):
        name = node["name"]
        if name in _NEEDED:
            pairs = _ATTRIBUTE.findall(node["attributes"])
            values = dict(pairs[:_MOST_ATTRIBUTES])
            for cause in _refused(name, values, crowded=len(pairs) > _MOST_ATTRIBUTES):
                rejections.setdefault(cause, at)
            for cause in _misread(name, values):
                misreadings.setdefault(cause, at)
            if any(len(key) > _LONGEST_NAME for key, _ in pairs):
                rejections.setdefault(f"RCCL takes names of at most {_LONGEST_NAME} bytes", at)
            if any(len(value) > _LONGEST_VALUE for _, value in pairs):
                cause = f"a value of more than {_LONGEST_VALUE} bytes overruns RCCL's room for it"
                misreadings.setdefault(cause, at)
        elif name and name.lower() == "algo":
            rejections.setdefault(f"RCCL knows <{name}> only in lower case", at)
        elif name:
            misreadings.setdefault(f"RCCL passes over <{name}>, which is not in lower case", at)
        at = _after_gap(text, node.end())
    if at < len(text):
        form = next(words for start, words in _FORMS.items() if re.match(start, text[at : at + 4]))
        rejections[f"RCCL cannot read {form}"] = at
    return Spelling(_placed(rejections, text), _placed(misreadings, text))


def _after_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _refused(name: str, values: dict[str, str], *, crowded: bool) -> Iterator[str]:
    needed = _NEEDED[name].split()
    if lacking := [key for key in needed if key not in values]:
        among = f", among its first {_MOST_ATTRIBUTES} attributes and spare spaces" * crowded
        yield f"RCCL needs {listed(lacking)} on each <{name}>, spelt exactly so{among}"
    for key in needed:
        if key in _WORDS and key in values and values[key] not in _WORDS[key]:
            words = ", ".join(_WORDS[key])
            yield f"{key} is {clipped(values[key], 40)!r}, and RCCL takes only {words}"


def _misread(name: str, values: dict[str, str]) -> Iterator[str]:
    for key in _NEEDED[name].split():
        if key in values and key not in _WORDS:
            if "&" in values[key]:
                yield "RCCL does not decode the & in a number"
            # No value is empty but that of a name with a space after it, or one that is not used.
            elif not values[key] and "" in values:
                yield f"RCCL reads {key} as 0, since a space stands before its ="


def _placed(causes: dict[str, int], text: str) -> list[Remark]:
    remarks, line, counted_to = [], 1, 0
    for cause, at in causes.items():
        line += len(re.findall(r"\r\n|\r|\n", text[counted_to:at]))
        counted_to = at
        remarks.append(Remark(line, cause))
    return remarks
