"""SARIF 2.1.0, for code scanning."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from schedproof import __version__
from schedproof.writers.annotations import Annotation, Location, annotations
from schedproof.writers.codes import CODES
from schedproof.writers.results import SourceResult, exit_status


def write(results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool) -> str:
    found = [annotation for result in results for annotation in annotations(result, strict=strict)]
    rules = [
        {
            "id": name,
            "shortDescription": {"text": code.summary},
            "fullDescription": {"text": code.meaning},
            "help": {"text": code.remedy},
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
        "results": list(map(_result, found)),
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(annotation: Annotation) -> dict[str, Any]:
    first, *others = annotation.locations
    identity = ascii((first.file, annotation.code, annotation.subject))
    return {
        "ruleId": annotation.code,
        "level": "error" if annotation.fails and annotation.code != "unknown" else "warning",
        "message": _message(annotation.text),
        "locations": [_place(first)],
        "relatedLocations": [{"id": id, **_place(place)} for id, place in enumerate(others)],
        "partialFingerprints": {"schedproof/v1": hashlib.sha256(identity.encode()).hexdigest()},
    }


def _message(text: str) -> dict[str, str]:
    """SARIF reads `[text](target)` as a link, so a name must not be able to make one."""
    return {"text": text.replace("](", "\\](")}


def _place(location: Location) -> dict[str, Any]:
    path = Path(location.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(location.file))
    region = {"startLine": location.line}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
