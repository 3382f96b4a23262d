"""`schedproof plan`: plans a megakernel for every rank, and proves the result."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from schedproof.cli.output import Format, FormatOption, finish, progress

app = typer.Typer(help="Plan a megakernel for every rank, and prove it.", no_args_is_help=True)


class Mode(StrEnum):
    PUSH = "push"
    PULL = "pull"


@app.command()
def moe(
    *,
    backward: Annotated[bool, typer.Option("--backward", help="Plan the backward pass.")] = False,
    tp: Annotated[int, typer.Option(help="Tensor-parallel size.")] = 4,
    ep: Annotated[int, typer.Option(help="Expert-parallel size: the ranks to plan.")] = 4,
    seq_size: Annotated[int, typer.Option(help="Tokens; a rank holds seq-size / tp.")] = 8192,
    experts: Annotated[int, typer.Option(help="Experts over all ranks.")] = 32,
    top_k: Annotated[int, typer.Option(help="Experts a token.")] = 8,
    mode: Annotated[Mode, typer.Option(help="Whether dispatch puts or gets rows.")] = Mode.PUSH,
    dispatch_tile: Annotated[int, typer.Option(help="Rows a dispatch task.")] = 128,
    swiglu_tile: Annotated[int, typer.Option(help="Rows a SwiGLU task.")] = 128,
    combine_tile: Annotated[int, typer.Option(help="Rows a combine task.")] = 128,
    hidden: Annotated[int, typer.Option(help="Hidden size.")] = 7168,
    intermediate: Annotated[int, typer.Option(help="An expert's intermediate size.")] = 2048,
    cube_cores: Annotated[int, typer.Option(help="Cube cores a device.")] = 24,
    no_reorder: Annotated[
        bool, typer.Option("--no-reorder", help="Leave the queues in task order.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Write the plan file, if proved."),
    ] = None,
    format: FormatOption = Format.TEXT,
) -> None:
    """Plan an MoE layer, and prove the reordered queues against the originals."""
    # Imported here, so that the other commands start quickly.
    from schedproof.core.megakernel.moe import MoeLayer, plan_moe, reordered
    from schedproof.proofs.megakernel import check_configs
    from schedproof.proofs.settings import Settings
    from schedproof.specs.megakernel.lowering import lower
    from schedproof.specs.plan_file import write_plan
    from schedproof.specs.prose import counted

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
    )
    with progress() as step:
        step(f"planning {counted(ep, 'rank')}")
        original = plan_moe(layer, reorder=False)
        configs, baseline = (
            (original, None) if no_reorder else (reordered(original, layer), original)
        )
        report = check_configs(configs, baseline, Settings(progress=step))
        if report and output is not None:
            step(f"writing {output}")
            write_plan(lower(configs).plan, output)
    finish([report], format)
