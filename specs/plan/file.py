"""The plan file. Version 2 adds ready windows, and a plan without them is written as version 1."""

import difflib
import gzip
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from schedproof.specs.errors import InputError
from schedproof.specs.io import json_text
from schedproof.specs.io.collector import without_gc
from schedproof.specs.io.errors import naming
from schedproof.specs.io.files import MAX_BYTES, as_text, read_bytes
from schedproof.specs.io.staging import replacing
from schedproof.specs.plan import input as plan_input
from schedproof.specs.plan import task_fields
from schedproof.specs.plan.plan import Plan
from schedproof.specs.plan.task import Name, Task
from schedproof.specs.text.places import KEPT, Excerpt
from schedproof.specs.text.prose import clipped

FORMAT, VERSION = "schedproof-plan", 2

#: It looks back only once it has the key, since `re` skips quickly to a pattern's leading text.
_ID = re.compile(r'"id"(?<!\\"id")\s*:\s*("[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d+)')


class PlanFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A schedproof plan: tasks, the queues that run them, and the channels they share."""

    format: Literal["schedproof-plan"]
    version: Literal[1, 2]
    tasks: Annotated[list[Task], msgspec.Meta(min_length=1)]
    queues: dict[str, list[Name]]
    channels: dict[str, list[str]] | None = None
    windows: dict[str, int] | None = None
    blocking: list[str] | None = None
    #: Editors look here for the schema.
    schema: str | None = msgspec.field(default=None, name="$schema")


class _Outline(PlanFile):
    """A plan file whose tasks are still text, so that they need not all be objects at once."""

    tasks: Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1)]  # type: ignore[assignment]


class _Heading(msgspec.Struct):
    format: Any = None
    version: Any = None


def read_plan(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Plan:
    """Reads a plan file in UTF-8, UTF-16 or UTF-32, gzipped or not, whatever its name."""
    with naming(path):
        return decode_plan(read_bytes(Path(path), max_bytes=max_bytes))


def write_plan(plan: Plan, path: str | os.PathLike[str]) -> None:
    """Writes a plan file, one task a line. It is gzipped if the name ends in `.gz`."""
    with replacing(Path(path)) as stream:
        if Path(path).suffix.lower() != ".gz":
            stream.writelines(_encoded(plan))
            return
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0) as zipped:
            zipped.writelines(_encoded(plan))


def lines_of(path: Path, ids: Collection[str]) -> dict[str, int]:
    """The line on which each of these tasks is declared, if `path` is a plain plan file."""
    try:
        text = as_text(read_bytes(path))
    except InputError:
        return {}
    return {id: excerpt.line for id, excerpt in declarations(text, ids).items()}


def declarations(text: str, ids: Collection[str]) -> dict[str, Excerpt]:
    """The id of each of these tasks, in its line of a plan file."""
    if not text.lstrip().startswith("{"):
        return {}
    excerpts: dict[str, Excerpt] = {}
    line, counted = 1, 0
    for found in _ID.finditer(text):
        if len(excerpts) == len(ids):
            break
        if (id := str(msgspec.json.decode(found[1]))) in ids and id not in excerpts:
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            start, stop = found.span(1)
            before = text[max(start - KEPT, 0) : start].rpartition("\n")[2].lstrip()
            after = text[stop : stop + KEPT].partition("\n")[0].rstrip()
            excerpts[id] = Excerpt(line, before, found[1][:KEPT], after)
    return excerpts


def schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(PlanFile)}


@without_gc()
def decode_plan(content: bytes) -> Plan:
    return _plan(as_text(content))


def declares_plan(content: bytes) -> bool:
    """Whether JSON is meant as a plan, even a faulty one. Raises if it is no JSON at all."""
    text = as_text(content)
    json_text.refuse_deep_nesting(text)
    try:
        top = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        try:
            msgspec.json.decode(text, type=msgspec.Raw)
        except msgspec.DecodeError as error:
            json_text.refuse_malformed(text, error)
        return False
    except msgspec.DecodeError as error:
        json_text.refuse_malformed(text, error)
    # A misspelt `format` must not let a plan slip through a gate unchecked.
    labels = [bytes(value).lower() for value in top.values() if len(value) < 100]
    return {"tasks", "queues"} <= top.keys() or f'"{FORMAT}"'.encode() in labels


def _plan(text: str) -> Plan:
    try:
        outline = msgspec.json.decode(text, type=_Outline)
        tasks = _tasks(text, outline)
        fields = task_fields.from_batches(tasks, outline.queues, outline.channels or {})
    except (msgspec.DecodeError, RecursionError):
        return _plan(_mended(text))
    if outline.version == 1 and (outline.windows or outline.blocking):
        raise InputError('`windows` and `blocking` need "version": 2')
    fields |= plan_input.windows(outline.windows, outline.blocking or [], fields["queue_names"])
    return Plan(**fields)


def _tasks(text: str, outline: _Outline) -> Iterator[list[Task]]:
    """The tasks in batches. After the last one, this refuses a repeated key anywhere."""
    decoder = msgspec.json.Decoder(list[Task])
    colons = json_text.colons_in(msgspec.structs.replace(outline, tasks=[]))
    for texts in task_fields.batched(outline.tasks):
        tasks = decoder.decode(b"[%b]" % b",".join(texts))
        colons += json_text.colons_in(tasks)
        yield tasks
    # msgspec keeps the last of two equal keys without a word, which would hide a wait or a queue.
    if json_text.may_repeat_keys(text, colons):
        json_text.refuse_repeated_keys(text)


def _mended(text: str) -> str:
    """Raises the first fault of a text that did not decode, unless that is a `64.0` for `64`."""
    json_text.refuse_deep_nesting(text)
    try:
        # Only a decoder of the whole text knows the fault's place in it.
        msgspec.json.decode(text, type=PlanFile)
    except msgspec.ValidationError as error:
        message = str(error)
        if "got `float`" in message and (whole := json_text.without_zero_fractions(text)) != text:
            return whole
        raise InputError(_invalid(text, message)) from None
    except msgspec.DecodeError as error:
        json_text.refuse_malformed(text, error)
    raise AssertionError("the text decodes as a whole, but not in batches")


def _invalid(text: str, message: str) -> str:
    """Rewords msgspec's message. A wrong format or version explains any other fault."""
    try:
        heading = msgspec.json.decode(text, type=_Heading)
    except msgspec.ValidationError:
        return "this is not a plan file: it holds no JSON object with a `format`"
    except msgspec.DecodeError as error:
        json_text.refuse_malformed(text, error)
    cause, path = message, ""
    if " - at `$" in message:
        cause, _, path = message.rpartition(" - at `$")
        path = path.strip(".`")
    unknown = re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL)
    fields = (Task if path else PlanFile).__struct_encode_fields__
    close = difflib.get_close_matches(unknown[1][:50].lower(), fields, n=1) if unknown else []
    if heading.format != FORMAT and (heading.format is not None or close != ["format"]):
        return f'this is not a plan file: it lacks "format": "{FORMAT}"'
    if type(heading.version) is int and heading.version > VERSION:
        return (
            f"the file is of version {heading.version}, and this schedproof reads up to {VERSION}"
        )
    if unknown:
        advice = f"did you mean `{close[0]}`?" if close else f"the fields are {', '.join(fields)}"
        cause = f"there is no field `{clipped(unknown[1], 80)}`; {advice}"
    elif path == "version":
        cause = "this must be the number 1, or 2 for a plan with windows"
    elif path == "tasks" and "length" in cause:
        cause = "a plan needs at least one task"
    elif re.search(r"\.waits\[", path):
        cause = f"a count must be a whole number from 0 to 2^63 - 1 ({cause})"
    elif re.search(r"\.(reads|writes|accumulates)\[", path):
        cause = f"an access is a name or [name, start, stop], from 0 to 2^63 - 1 ({cause})"
    return f"{path.replace('[...]', '')}{_task_named(text, path)}: {cause}" if path else cause


def _task_named(text: str, path: str) -> str:
    found = re.match(r"tasks\[(\d+)\]", path)
    if found is None:
        return ""
    try:
        tasks = msgspec.json.decode(text, type=dict[str, msgspec.Raw])["tasks"]
        task = msgspec.json.decode(tasks, type=list[msgspec.Raw])[int(found[1])]
        return f" (task {clipped(repr(msgspec.json.decode(task)['id']), 80)})"
    except (msgspec.DecodeError, LookupError, TypeError):
        return ""


def _encoded(plan: Plan) -> Iterator[bytes]:
    encode = msgspec.json.Encoder().encode
    windows = plan.windows
    version = 2 if windows else 1
    yield b'{\n"format": "%b",\n"version": %d,\n"tasks": [' % (FORMAT.encode(), version)
    for index, task in enumerate(plan.tasks()):
        yield (b",\n  " if index else b"\n  ") + encode(task)
    yield b"\n]"
    for name, lists in (("queues", plan.queues), ("channels", plan.channels)):
        if lists or name == "queues":
            lines = (b"\n  %b: %b" % (encode(key), encode(list(v))) for key, v in lists.items())
            yield b',\n"%b": {%b\n}' % (name.encode(), b",".join(lines))
    if windows:
        yield b',\n"windows": ' + encode(windows)
    if plan.blocking:
        yield b',\n"blocking": ' + encode(plan.blocking)
    yield b"\n}\n"
