"""`schedproof plan pipeline`: plans a pipeline schedule, and writes it once it is proved."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from schedproof.cli import options
from schedproof.cli.output import finish, verbose_flag
from schedproof.cli.progress import progress
from schedproof.kinds.pipeline import refuse_overwriting_costs
from schedproof.running.options import REPORT_FORMAT
from schedproof.specs.report import NotProvedError

_count = partial(click.option, metavar="N", type=options.POSITIVE, required=True)


@options.command
@_count("--ranks", help="The pipeline's ranks.")
@_count("--stages", help="The stages of all ranks together.")
@_count("--microbatches", help="The microbatches of one step.")
@click.option(
    "--placement",
    type=click.Choice(["loop", "v"], case_sensitive=False),
    default="loop",
    help="After the last rank, go on with the first (loop), or turn back (v).",
)
@options.path_option(
    "--costs",
    metavar="FILE",
    help="Each stage's F, I and W, as JSON or CSV. Without it, all are 1.",
)
# Any whole number, so that 0 too is answered with the least limit that works.
@click.option("--memory", metavar="N", type=int, help="The most activations that a rank may hold.")
@options.path_option("-o", "--output", metavar="FILE", help="Write the plan as CSV, if proved.")
@options.flags(REPORT_FORMAT, defaults=True)
@verbose_flag
def pipeline(
    costs: str | None, output: str | None, format: str, verbose: bool, **shape: Any
) -> int:
    """Plan the quickest pipeline schedule that fits, and prove it."""
    from schedproof.planning import plan_pipeline  # the other planners need not wait for it

    if output:
        refuse_overwriting_costs(Path(output), {"costs": costs})
    try:
        with progress() as step:
            planned = plan_pipeline(costs=costs, progress=step, **shape)
    except NotProvedError as error:
        return finish([error.report], format, strict=True, verbose=verbose)
    report = planned.report
    if output:
        planned.schedule.write_csv(output)
        report = replace(report, notes=[*report.notes, f"wrote {output}"])
    return finish([report], format, strict=True, verbose=verbose)
