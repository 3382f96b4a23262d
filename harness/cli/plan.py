"""`schedproof plan`: plans a megakernel for every rank, or a pipeline, and proves the result."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from schedproof.cli import options
from schedproof.cli.layers import single_values
from schedproof.cli.output import finish, report_flags
from schedproof.cli.plan_pipeline import pipeline
from schedproof.cli.progress import progress
from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc
from schedproof.core.megakernel.moe import planned_ranks
from schedproof.core.megakernel.moe_costs import MoeCosts, rows_sent, task_costs
from schedproof.core.megakernel.moe_estimate import timing_notes
from schedproof.core.megakernel.moe_layer import MoeLayer
from schedproof.proofs.megakernel.check import check_lowered
from schedproof.proofs.passing import passes
from schedproof.proofs.settings import Settings
from schedproof.running.sweep.grid import layer_at
from schedproof.specs.claims import PLAN
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.image import decode_image, encode_image
from schedproof.specs.megakernel.image_folder import replacing_images
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.plan.file import write_plan
from schedproof.specs.report import Report
from schedproof.specs.text.prose import listed

plan = options.group("plan", "Plan a megakernel or a pipeline, and prove it.")

_output = options.path_option("-o", "--output", metavar="FILE", help="Write the plan, if proved.")
_images = options.path_option("--images", metavar="DIR", help="Replace its rank images, if proved.")


@options.command
@single_values(MoeLayer, "reuse_buffers", "no_reorder")
@_output
@_images
@report_flags
def moe(
    output: str | None, images: str | None, strict: bool, format: str, verbose: bool, **point: Any
) -> int:
    """Plan an MoE layer for every rank, and prove it."""
    layer, reorder, reuse = layer_at(point), not point["no_reorder"], point["reuse_buffers"]
    report = _deliver(
        lambda: planned_ranks(layer, reorder=reorder), output, images, strict, reuse, timed=layer
    )
    return finish([report], format, strict=strict, verbose=verbose)


@options.command
@single_values(MhcLayer, "no_reorder")
@_output
@_images
@report_flags
def mhc(
    no_reorder: bool,
    output: str | None,
    images: str | None,
    strict: bool,
    format: str,
    verbose: bool,
    **sizes: Any,
) -> int:
    """Plan an mHC layer, and prove it."""
    layer = MhcLayer(**sizes)
    report = _deliver(lambda: plan_mhc(layer, reorder=not no_reorder), output, images, strict)
    return finish([report], format, strict=strict, verbose=verbose)


plan.add_command(moe)
plan.add_command(mhc)
plan.add_command(pipeline)


def _deliver(
    planned: Callable[[], Iterable[RuntimeConfigC]],
    output: str | None,
    images: str | None,
    strict: bool,
    reuse_buffers: bool = False,
    timed: MoeLayer | None = None,
) -> Report:
    """Proves the images' bytes, and writes the outputs only then.

    No baseline is needed: the serial order is the one that any correct baseline keeps. Planning
    is deterministic and quick, so it is done again for the images. That frees the task tables,
    which would add a gigabyte to the largest proofs.
    """
    with progress(2 + len(PLAN) + bool(timed) + bool(images) + bool(output)) as step:
        step("planning")
        configs = (decode_image(encode_image(config)) for config in planned())
        step("lowering the images")
        lowered = lower(configs, reuse_buffers=reuse_buffers)
        report = check_lowered(lowered, None, Settings(progress=step))
        accepted = passes(report, strict=strict)
        costs = None
        if accepted and timed:
            step("simulating")
            priced = task_costs(lowered.reading.layout, timed, MoeCosts(), rows_sent(timed))
            report = replace(report, notes=[*report.notes, *timing_notes(lowered, priced)])
            costs = priced.total
        with ExitStack() as outputs:
            if accepted and images:
                step(f"writing {images}")
                if stale := outputs.enter_context(replacing_images(Path(images), planned())):
                    note = f"removed the images of an earlier run: {listed([*map(str, stale)])}"
                    report = replace(report, notes=[*report.notes, note])
            if accepted and output:
                step(f"writing {output}")
                write_plan(replace(lowered.plan, costs=costs), output)
    return report
