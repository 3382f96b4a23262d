"""SARIF 2.1.0, for code scanning."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from schedproof import __version__
from schedproof.writers.annotations import Annotation, Location, annotations
from schedproof.writers.codes import CODES
from schedproof.writers.json import json_text
from schedproof.writers.results import SourceResult, exit_status


def write(results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool) -> str:
    found = [annotation for result in results for annotation in annotations(result, strict=strict)]
    rules = [
        {
            "id": name,
            "shortDescription": _message(code.summary),
            "fullDescription": _message(code.meaning),
            "help": _message(code.remedy),
        }
        for name, code in CODES.items()
    ]
    # Only `--only-schedules` gives no results.
    status = exit_status(results, strict=strict) if results else 0
    invocation = {
        "executionSuccessful": status != 2,
        "exitCode": status,
        "toolExecutionNotifications": [{"level": "note", "message": _message(n)} for n in notes],
    }
    run = {
        "tool": {"driver": {"name": "schedproof", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "results": list(map(_result, found, _fingerprints(found))),
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json_text({"$schema": schema, "version": "2.1.0", "runs": [run]})


def _fingerprints(found: Sequence[Annotation]) -> Iterator[dict[str, str]]:
    """GitHub reads only `primaryLocationLineHash`, and merges results that have the same one."""
    seen: Counter[str] = Counter()
    for annotation in found:
        identity = ascii((annotation.locations[0].file, annotation.code, annotation.subject))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        seen[digest] += 1
        yield {"schedproof/v1": digest, "primaryLocationLineHash": f"{digest[:16]}:{seen[digest]}"}


def _result(annotation: Annotation, fingerprints: dict[str, str]) -> dict[str, Any]:
    first, *others = annotation.locations
    suppression = {"kind": "external", "status": "accepted", "justification": annotation.accepted}
    return {
        "ruleId": annotation.code,
        "level": "error" if annotation.fails and annotation.code != "unknown" else "warning",
        "message": _message(annotation.text),
        "locations": [_place(first)],
        "relatedLocations": [{"id": id, **_place(place)} for id, place in enumerate(others)],
        "partialFingerprints": fingerprints,
        **({"suppressions": [suppression]} if annotation.accepted else {}),
    }


def _message(text: str) -> dict[str, str]:
    """SARIF reads `[text](target)` as a link and `{0}` as a placeholder. Names make neither."""
    unlinked = re.sub(r"(?<!\\)(\\*)\]\(", r"\1\1\\](", text)
    return {"text": unlinked.replace("{", "{{").replace("}", "}}")}


def _place(location: Location) -> dict[str, Any]:
    path = Path(location.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(location.file))
    region = {"startLine": location.line}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
