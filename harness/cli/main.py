"""The entry point. Whatever goes wrong, it ends in one line and a status that is not 0."""

import os
import sys
from typing import Annotated

import typer

from schedproof import __version__
from schedproof.cli import plan, sweep
from schedproof.cli.explain import explain
from schedproof.cli.inline import inline
from schedproof.cli.output import complain
from schedproof.cli.prove import prove
from schedproof.cli.show import show
from schedproof.cli.verify import verify
from schedproof.specs.errors import SchedproofError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(verify)
app.command()(prove)
app.command()(inline)
app.command()(show)
app.command()(explain)
app.add_typer(plan.app, name="plan", help="Plan a megakernel for every rank, and prove it.")
app.add_typer(sweep.app, name="sweep", help="Plan and prove a grid of layers.")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"schedproof {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Plan, reorder and prove the schedules of ML systems."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="schedproof")
    except SchedproofError as error:
        complain(error)
    except MemoryError:
        complain("there is not enough memory")
    except OSError as error:
        complain(error)
    except Exception as error:  # Python's own status would be 1, which means refuted
        if os.environ.get("SCHEDPROOF_DEBUG"):
            raise
        complain(f"a bug in schedproof: {error!r}; set SCHEDPROOF_DEBUG=1 for the traceback")
    raise SystemExit(2)
