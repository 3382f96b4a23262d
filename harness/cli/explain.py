"""`schedproof explain`."""

import textwrap

import click

from schedproof.cli.options import command, complete_from
from schedproof.cli.streams import write_out
from schedproof.specs.errors import InputError
from schedproof.writers.codes import CODES


@command
@click.argument("code", required=False, shell_complete=complete_from(lambda: CODES))
def explain(code: str | None) -> int:
    """Say what the code of a finding or a warning means, and what usually mends it.

    With no CODE, list them all.
    """
    write_out(f"{_listing() if code is None else _entry(code)}\n")
    return 0


def _listing() -> str:
    width = max(map(len, CODES))
    return "\n".join(f"{name:<{width}}  {entry.summary}" for name, entry in CODES.items())


def _entry(code: str) -> str:
    name = code.lower().replace("_", "-").strip(":")
    if name not in CODES:
        raise InputError(f"there is no code {code!r}; the codes are {', '.join(CODES)}")
    summary, meaning, remedy = CODES[name]
    paragraphs = (f"{name}: {summary}.", meaning, f"What to try: {remedy}")
    return "\n\n".join(textwrap.fill(paragraph, 88) for paragraph in paragraphs)
