"""The JSON report, version 1."""

import json
from collections.abc import Sequence

from schedproof.specs.report import stored
from schedproof.writers.results import SourceResult


def write(results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool) -> str:
    entries = [{"source": r.source, "verdict": r.verdict, **stored(r)} for r in results]
    for entry in entries:
        entry.setdefault("warnings", [])  # a failure has none
    document = {"format": "schedproof-report", "version": 1, "results": entries, "notes": notes}
    return json_text(document)


def json_text(document: object) -> str:
    """GitHub's runner obeys `##[` anywhere in a log. In JSON it can stand only inside a string."""
    return json.dumps(document, indent=2).replace("##[", "##\\u005b") + "\n"
