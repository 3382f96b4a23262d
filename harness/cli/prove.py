"""`schedproof prove`."""

from typing import Annotated

import typer

from schedproof.cli.output import Format, FormatOption, finish, progress


def prove(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="The theorems to prove. Default: all of them."),
    ] = None,
    format: FormatOption = Format.TEXT,
) -> None:
    """Prove, for all sizes, the theorems about the reorders that the passes run."""
    from schedproof.proofs.theorems.table import prove_theorem, selected

    chosen = selected(names or [])
    reports = []
    with progress() as step:
        for name in chosen:
            step(f"proving {name}")
            reports.append(prove_theorem(name))
    finish(reports, format)
