"""`schedproof run`."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from schedproof.api import answer
from schedproof.cli import options
from schedproof.cli.output import finish, verbose_flag
from schedproof.cli.progress import progress
from schedproof.cli.streams import write_error
from schedproof.discovery import refuse_running
from schedproof.recorder.job import MACHINE_DEVICES
from schedproof.recorder.launch import record_script
from schedproof.recorder.parent.options import MAX_EVENTS, MOST_PROCESSES, TIMEOUT
from schedproof.running.gate import request_of
from schedproof.running.options import ACCEPT, ENGINE, REPORT_FORMAT, STRICT
from schedproof.running.project import project_defaults
from schedproof.specs.advice import RUN_COMMAND
from schedproof.specs.errors import InputError
from schedproof.specs.recording.folder import replaced_by_saving, write_recording
from schedproof.specs.recording.recording import Recording
from schedproof.specs.text.prose import clipped
from schedproof.writers.results import Failure, SourceResult

_RENDEZVOUS = (
    *("master-addr", "master-port", "node-rank", "max-restarts"),
    *("rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf"),
)


def _rank_list(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    ranks: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise click.BadParameter(f"{clipped(text, 60)!r} is no list of ranks, such as 0,4-7")
        ranks += range(int(span[1]), int(span[2] or span[1]) + 1)[: MOST_PROCESSES + 1]
    return ranks


def _ignoring_the_rendezvous(command: Callable[..., int]) -> Callable[..., int]:
    """So that a line for torchrun needs no other change. These ranks meet with no address."""
    for name in _RENDEZVOUS:
        spellings = {f"--{name}", f"--{name.replace('-', '_')}"}
        command = click.option(*spellings, hidden=True, expose_value=False)(command)
    return click.option("--standalone", is_flag=True, hidden=True, expose_value=False)(command)


@options.command
@click.option(
    "--nproc",
    "--nproc-per-node",
    "--nproc_per_node",
    "nproc",
    metavar="N",
    type=options.POSITIVE,
    default=2,
    help="The world size, or with --nnodes the ranks of each machine.",
)
@click.option(
    "--nnodes", metavar="N", type=options.POSITIVE, default=1, help="The machines, as for torchrun."
)
@click.option("--steps", metavar="K", type=options.POSITIVE, help="End after K optimizer steps.")
@click.option("--hollow", is_flag=True, help="Give large tensors no values and no memory.")
@click.option(
    "--ranks", metavar="LIST", callback=_rank_list, help="Record only these ranks, such as 0,4-7."
)
@options.path_option("--save", metavar="DIR", help="Keep the recording, for verify and show.")
@click.option(
    "--timeout", metavar="SECONDS", type=float, default=TIMEOUT, help="How long the script may run."
)
@click.option(
    "--max-events",
    metavar="N",
    type=options.POSITIVE,
    default=MAX_EVENTS,
    help="The most events to record of one rank.",
)
@click.option(
    "--allow-writes",
    is_flag=True,
    help="Let the script change existing files, and keep its new ones.",
)
@options.flags(ENGINE, STRICT, REPORT_FORMAT)
@verbose_flag
@options.path_option("-o", "--output", metavar="FILE", help="Write the report to this file.")
@click.option("-m", "--module", is_flag=True, help="SCRIPT names a module, as for python -m.")
@_ignoring_the_rendezvous
@click.argument(
    "argv",
    metavar="SCRIPT [ARG]...",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    shell_complete=options.complete_path,
)
def run(
    argv: tuple[str, ...],
    nproc: int,
    nnodes: int,
    save: str | None,
    output: str | None,
    verbose: bool,
    **flags: Any,
) -> int:
    """Run a training script on the CPU in place of torchrun, and prove what its ranks did.

    This runs the script, and is no sandbox. The script's output goes to standard error.
    Exit status: 0 proved, 1 refuted (or a warning, with --strict), 2 an error, 3 unknown.
    """
    judging = {option.name: flags.pop(option.name) for option in (ENGINE, STRICT, REPORT_FORMAT)}
    given = project_defaults(Path()) | options.given_flags(judging)
    request = replace(request_of(given, RUN_COMMAND), given={})
    _check_destinations(Path(argv[0]), save, output)
    source, world_size = argv[0], _world_size(nproc, nnodes)
    result: SourceResult
    try:
        if not flags["module"]:
            refuse_running(Path(source), max_bytes=request.max_bytes)
        recording = _record(argv, world_size, flags)
        if save is not None:
            write_recording(recording, Path(save))
        with progress() as step:
            request = replace(request, settings=replace(request.settings, progress=step))
            result = replace(answer(recording, None, request), source=source)
    except Exception as error:
        result = Failure.of(source, error)
        write_error(f"error: {result.error}\n")  # whole, since it may hold a traceback
    format, strict, accept = REPORT_FORMAT.of(given), STRICT.of(given), ACCEPT.of(given)
    return finish([result], format, strict=strict, verbose=verbose, output=output, accept=accept)


# What follows the script's name is the script's, even if it looks like an option of ours.
run.allow_interspersed_args = False


def _world_size(nproc: int, nnodes: int) -> int:
    if nnodes > 1 and nproc != MACHINE_DEVICES:
        raise InputError(
            f"only machines of {MACHINE_DEVICES} devices can be imitated; if the script does not "
            f"depend on their size, give --nproc {nproc * nnodes} and no --nnodes"
        )
    return nproc * nnodes


def _record(argv: tuple[str, ...], world_size: int, flags: dict[str, Any]) -> Recording:
    recording = record_script(argv, world_size, **flags)
    from schedproof.recorder.parent.servers import servers  # not before the system is checked

    servers.close_idle()  # their memory is better spent on the proof
    return recording


def _check_destinations(script: Path, save: str | None, output: str | None) -> None:
    """Before the run, which may be long."""
    if save is not None:
        replaced_by_saving(Path(save))
    if output is None:
        return
    if Path(output).is_dir() or not Path(output).absolute().parent.is_dir():
        cause = "it is a folder" if Path(output).is_dir() else "its folder does not exist"
        raise InputError(f"{output}: cannot write the report: {cause}")
    if Path(output).exists() and script.exists() and script.samefile(output):
        raise InputError(f"{output}: this would overwrite the script")
