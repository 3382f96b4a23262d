"""`schedproof prove`."""

from pathlib import Path
from typing import Annotated

import typer

from schedproof.cli.output import Format, FormatOption, finish, progress


def prove(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="The theorems to prove. Default: all of them."),
    ] = None,
    format: FormatOption = Format.TEXT,
    smtlib: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write each obligation there as SMT-LIB files."),
    ] = None,
) -> None:
    """Prove, for all sizes, the theorems about the reorders that the passes run."""
    from schedproof.proofs.theorems.export import write_smtlib
    from schedproof.proofs.theorems.table import prove_theorem, selected

    chosen = selected(names or [])
    reports = []
    with progress() as step:
        for name in chosen:
            step(f"proving {name}")
            if smtlib is not None:
                write_smtlib(name, smtlib)
            reports.append(prove_theorem(name))
    finish(reports, format)
