"""`schedproof plan`: plans a megakernel for every rank, and proves the result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schedproof.cli.output import Format, FormatOption, finish, progress
from schedproof.specs.errors import InputError
from schedproof.specs.prose import listed, printable

# The rest is imported on use, so that the other commands start quickly.
if TYPE_CHECKING:
    from schedproof.specs.megakernel.config import RuntimeConfigC

app = typer.Typer(help="Plan a megakernel for every rank, and prove it.", no_args_is_help=True)


class Mode(StrEnum):
    PUSH = "push"
    PULL = "pull"


class Order(StrEnum):
    STAGE = "stage"
    VECTOR_PIPELINE = "vector-pipeline"
    CUBE_PIPELINE = "cube-pipeline"
    PIPELINE = "pipeline"


Backward = Annotated[bool, typer.Option("--backward", help="Plan the backward pass.")]
Hidden = Annotated[int, typer.Option(help="Hidden size.")]
CubeCores = Annotated[int, typer.Option(help="Cube cores a device.")]
NoReorder = Annotated[bool, typer.Option("--no-reorder", help="Leave the queues in task order.")]
Output = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE", help="Write the plan file, if proved."),
]
Images = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Replace this folder's rank images, if proved."),
]


@app.command()
def moe(
    *,
    backward: Backward = False,
    tp: Annotated[int, typer.Option(help="Tensor-parallel size.")] = 4,
    ep: Annotated[int, typer.Option(help="Expert-parallel size: the ranks to plan.")] = 4,
    seq_size: Annotated[int, typer.Option(help="Tokens; a rank holds seq-size / tp.")] = 8192,
    experts: Annotated[int, typer.Option(help="Experts over all ranks.")] = 32,
    top_k: Annotated[int, typer.Option(help="Experts a token.")] = 8,
    mode: Annotated[Mode, typer.Option(help="Whether dispatch puts or gets rows.")] = Mode.PUSH,
    dispatch_tile: Annotated[int, typer.Option(help="Rows a dispatch task.")] = 128,
    swiglu_tile: Annotated[int, typer.Option(help="Rows a SwiGLU task.")] = 128,
    combine_tile: Annotated[int, typer.Option(help="Rows a combine task.")] = 128,
    hidden: Hidden = 7168,
    intermediate: Annotated[int, typer.Option(help="An expert's intermediate size.")] = 2048,
    cube_cores: CubeCores = 24,
    order: Annotated[Order, typer.Option(help="Which queues go expert by expert.")] = Order.STAGE,
    reuse_buffers: Annotated[
        bool, typer.Option("--reuse-buffers", help="Backward, let dX be the receive buffer.")
    ] = False,
    no_reorder: NoReorder = False,
    output: Output = None,
    images: Images = None,
    format: FormatOption = Format.TEXT,
) -> None:
    """Plan an MoE layer for every rank, and prove it."""
    from schedproof.core.megakernel.moe import MoeLayer, plan_moe

    if no_reorder and order is not Order.STAGE:
        raise InputError(f"--order {order} is a reorder, so it cannot go with --no-reorder")
    layer = MoeLayer(
        backward=backward,
        tp=tp,
        ep=ep,
        seq_size=seq_size,
        experts=experts,
        top_k=top_k,
        mode=mode.value,
        dispatch_tile=dispatch_tile,
        swiglu_tile=swiglu_tile,
        combine_tile=combine_tile,
        hidden=hidden,
        intermediate=intermediate,
        cube_cores=cube_cores,
        order=order.value,
    )
    _deliver(lambda: plan_moe(layer, reorder=not no_reorder), output, images, format, reuse_buffers)


@app.command()
def mhc(
    *,
    tokens: Annotated[int, typer.Option(help="Tokens, after flattening.")],
    backward: Backward = False,
    tile: Annotated[int, typer.Option(help="Tokens a task; raised until the events fit.")] = 32,
    hidden: Hidden = 4096,
    cube_cores: CubeCores = 24,
    no_reorder: NoReorder = False,
    output: Output = None,
    images: Images = None,
    format: FormatOption = Format.TEXT,
) -> None:
    """Plan an mHC layer, and prove it."""
    from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc

    layer = MhcLayer(
        tokens=tokens, backward=backward, tile=tile, hidden=hidden, cube_cores=cube_cores
    )
    _deliver(lambda: plan_mhc(layer, reorder=not no_reorder), output, images, format)


def _deliver(
    plan: "Callable[[], list[RuntimeConfigC]]",
    output: Path | None,
    images: str | None,
    format: Format,
    reuse_buffers: bool = False,
) -> None:
    """Proves the images' bytes, and writes the outputs only then.

    No baseline is needed: the serial order is the one that any correct baseline keeps. Planning
    is deterministic and quick, so it is done again for the images. That frees the task tables,
    which would add a gigabyte to the largest proofs.
    """
    from schedproof.proofs.check import CLAIMS
    from schedproof.proofs.megakernel import check_lowered
    from schedproof.proofs.settings import Settings
    from schedproof.specs.megakernel.image import decode_image, encode_image
    from schedproof.specs.megakernel.image_folder import replacing_images
    from schedproof.specs.megakernel.lowering import lower
    from schedproof.specs.plan_file import write_plan

    if images == "":
        raise InputError("the path of --images is empty; is a shell variable unset?")
    with _bar(2 + len(CLAIMS) + bool(images) + bool(output)) as step:
        step("planning")
        configs = (decode_image(encode_image(config)) for config in plan())
        step("lowering the images")
        lowered = lower(configs, reuse_buffers=reuse_buffers)
        report = check_lowered(lowered, None, Settings(progress=step))
        with ExitStack() as outputs:
            if report and images:
                step(f"writing {images}")
                if stale := outputs.enter_context(replacing_images(Path(images), plan())):
                    note = f"removed the images of an earlier run: {listed([*map(str, stale)])}"
                    report = replace(report, notes=[*report.notes, note])
            if report and output:
                step(f"writing {output}")
                write_plan(lowered.plan, output)
    finish([report], format)


@contextmanager
def _bar(steps: int) -> Iterator[Callable[[str], None]]:
    """Like `progress`, but a terminal gets a bar, since the number of steps is known."""
    if not sys.stderr.isatty():
        with progress() as step:
            yield step
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task, begun = bar.add_task("", total=steps), iter(range(steps))
        yield lambda step: bar.update(
            task, completed=next(begun, steps - 1), description=printable(step), refresh=True
        )
