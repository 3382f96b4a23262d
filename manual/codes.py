"""The page of finding and warning codes, from the texts of `schedproof explain`."""

from collections.abc import Iterator

from manual.markdown import escaped
from schedproof.writers.codes import CODES

_WARNING = " (a warning)"
_NO_FINDING = ("unknown", "error")


def paragraphs() -> Iterator[str]:
    yield "# Finding and warning codes"
    yield (
        "Each finding and each warning in a [report](reports.md) starts with one of these codes.\n"
        "`schedproof explain CODE` prints the same text."
    )
    warnings = [name for name, code in CODES.items() if code.summary.endswith(_WARNING)]
    findings = [name for name in CODES if name not in (*warnings, *_NO_FINDING)]
    sections = [
        ("Findings", "A finding refutes a claim.", sorted(findings)),
        ("Warnings", "A warning changes no verdict, and fails only `--strict`.", sorted(warnings)),
        ("Other results", "Reports for CI give these results a code too.", _NO_FINDING),
    ]
    for title, introduction, names in sections:
        yield from (f"## {title}", introduction)
        for name in names:
            summary, meaning, remedy = map(escaped, CODES[name])
            yield f"### `{name}`"
            yield f"**{summary.removesuffix(_WARNING)}.** {meaning}"
            yield f"What to try: {remedy}"
