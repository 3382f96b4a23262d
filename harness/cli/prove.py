"""`schedproof prove`."""

from pathlib import Path

import click

from schedproof.cli import options
from schedproof.cli.output import finish, report_flags
from schedproof.cli.progress import progress
from schedproof.proofs.theorems.export import write_smtlib
from schedproof.proofs.theorems.table import THEOREMS, prove_theorem, selected


@options.command
@click.argument(
    "names", metavar="[NAME]...", nargs=-1, shell_complete=options.complete_from(lambda: THEOREMS)
)
@report_flags
@options.path_option("--smtlib", metavar="DIR", help="Also write each obligation there as SMT-LIB.")
def prove(
    names: tuple[str, ...], strict: bool, format: str, verbose: bool, smtlib: str | None
) -> int:
    """Prove the theorems about the passes' reorders, for all sizes.

    With no NAME, prove them all.
    """
    chosen, reports = selected(list(names)), []
    with progress(len(chosen)) as step:
        for name in chosen:
            step(f"proving {name}")
            if smtlib is not None:
                write_smtlib(name, Path(smtlib))
            reports.append(prove_theorem(name))
    return finish(reports, format, strict=strict, verbose=verbose)
