"""`schedproof inline`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from schedproof.cli.output import Format, FormatOption, finish, progress
from schedproof.proofs.settings import Settings
from schedproof.specs.inline.extra import needing_extra

TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Run code from a model's own repository.")
]


def inline(
    model: Annotated[str, typer.Argument(help="A hub name, or a folder with a config.json.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The bundle.")],
    tp: Annotated[int, typer.Option(min=1, help="Tensor-parallel degree.")] = 1,
    ep: Annotated[int, typer.Option(min=1, help="Expert-parallel degree.")] = 1,
    cp: Annotated[int, typer.Option(min=1, help="Context-parallel degree.")] = 1,
    overrides: Annotated[Path | None, typer.Option(help="Styles for modules, in YAML.")] = None,
    trust_remote_code: TrustRemoteCode = False,
    format: FormatOption = Format.TEXT,
) -> None:
    """Write parallel strategies into a model's source, if their steps are proved."""
    with progress() as step:
        step("loading transformers")
        with needing_extra():
            from schedproof.core.inline.bundle import prepared, write_bundle
            from schedproof.proofs.inline.check import check_steps
        step("generating the module")
        metadata, files = prepared(model, tp, ep, cp, overrides, trust_remote_code)
        report = check_steps(metadata.steps, Settings(progress=step))
        if report:
            write_bundle(output, metadata, files)
    written = f"wrote {output / metadata.module}; `schedproof verify` also checks its collectives"
    finish([replace(report, source=str(output))], format, notes=[written] if report else [])
