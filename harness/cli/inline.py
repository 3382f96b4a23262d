"""`schedproof inline`."""

from dataclasses import replace
from pathlib import Path

import click

from schedproof.cli import options
from schedproof.cli.output import finish, report_flags
from schedproof.cli.progress import progress
from schedproof.kinds.bundle import TRUST_REMOTE_CODE
from schedproof.proofs.passing import passes
from schedproof.proofs.settings import Settings
from schedproof.specs.inline.extra import needing_extra
from schedproof.specs.io.errors import examining
from schedproof.specs.io.stopping import uninterrupted


@options.command
@options.path_argument("model")
@options.path_option("-o", "--output", metavar="DIR", required=True, help="The bundle.")
@click.option("--tp", type=options.POSITIVE, default=1, help="Tensor-parallel degree.")
@click.option("--ep", type=options.POSITIVE, default=1, help="Expert-parallel degree.")
@click.option("--cp", type=options.POSITIVE, default=1, help="Context-parallel degree.")
@options.path_option("--overrides", metavar="FILE", help="Styles for modules, in YAML.")
@click.option(
    "--split-vocabulary", is_flag=True, help="Under --tp, also split the embedding and the head."
)
@options.flags(TRUST_REMOTE_CODE)
@report_flags
def inline(
    model: str,
    output: str,
    tp: int,
    ep: int,
    cp: int,
    overrides: str | None,
    split_vocabulary: bool,
    trust_remote_code: bool,
    strict: bool,
    format: str,
    verbose: bool,
) -> int:
    """Write parallel strategies into a model's source, if their steps are proved.

    MODEL is a hub name, or a folder with a config.json.
    """
    folder = Path(output)
    for path in (Path(model), folder):
        with examining(path):
            path.exists()  # refuses an impossible name before the slow imports
    with progress() as step:
        step("loading transformers")
        with needing_extra():
            from schedproof.core.inline.bundle import prepared, write_bundle
            from schedproof.proofs.inline.check import check_steps
        step("generating the module")
        metadata, files = prepared(
            model, tp, ep, cp, overrides, trust_remote_code, split_vocabulary
        )
        report = check_steps(metadata.steps, Settings(progress=step))
        if accepted := passes(report, strict=strict):
            with uninterrupted():
                write_bundle(folder, metadata, files)
    written = f"wrote {folder / metadata.module}; `schedproof verify` also checks its collectives"
    notes = [written] if accepted else []
    return finish(
        [replace(report, source=str(folder))], format, strict=strict, verbose=verbose, notes=notes
    )
