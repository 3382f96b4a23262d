"""`schedproof explain`."""

import textwrap
from typing import Annotated

import typer

from schedproof.codes import CODES
from schedproof.specs.errors import InputError


def explain(
    code: Annotated[str | None, typer.Argument(help="A finding's code; none lists them.")] = None,
) -> None:
    """Say what a finding's code means, and what usually mends it."""
    if code is None:
        width = max(map(len, CODES))
        print("\n".join(f"{name:<{width}}  {entry.summary}" for name, entry in CODES.items()))
        return
    name = code.lower().replace("_", "-").strip(":")
    if name not in CODES:
        raise InputError(f"there is no code {code!r}; the codes are {', '.join(CODES)}")
    summary, meaning, remedy = CODES[name]
    paragraphs = (f"{name}: {summary}.", meaning, f"What to try: {remedy}")
    print("\n\n".join(textwrap.fill(paragraph, 88) for paragraph in paragraphs))
