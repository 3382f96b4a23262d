"""The options that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from schedproof.cli.streams import write_out
from schedproof.running.project import FORMATS, TRANSPORTS
from schedproof.specs.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any] | click.Command)

POSITIVE = click.IntRange(min=1)


def printing_flag(
    name: str, help: str, text: Callable[[click.Context], str]
) -> Callable[[Function], Function]:
    """Prints and exits. Click's own such flags do not notice a short write."""

    def show(context: click.Context, _: click.Parameter, wanted: bool) -> None:
        if wanted:
            write_out(f"{text(context)}\n")
            context.exit()

    return click.option(
        name, is_flag=True, is_eager=True, expose_value=False, callback=show, help=help
    )


def command(function: Callable[..., int]) -> click.Command:
    return _with_help(click.command(context_settings={"show_default": True})(function))


def group(name: str, help: str) -> click.Group:
    return _with_help(click.Group(name, help=help))


def _with_help(command: Function) -> Function:
    return printing_flag("--help", "Show this message and exit.", click.Context.get_help)(command)


def not_empty(_: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """The callback of every path, since an empty one would stand for the working folder."""
    if "" in (value if isinstance(value, tuple) else [value]):
        where = f" for {parameter.opts[-1]}" if isinstance(parameter, click.Option) else ""
        raise InputError(f"a path is empty{where}; is a shell variable unset?")
    return value


def path_option(*names: str, metavar: str, **more: Any) -> Callable[[Function], Function]:
    return click.option(*names, metavar=metavar, callback=not_empty, **more)


def format_option(default: str | None = "text") -> Callable[[Function], Function]:
    choice = click.Choice(FORMATS)
    return click.option("--format", type=choice, default=default, help="The report's format.")


p2p_option = click.option(
    "--p2p",
    type=click.Choice(TRANSPORTS),
    help="How a pipeline's transfers queue. The default, rank, is the strictest.",
)
reuse_buffers_option = click.option(
    "--reuse-buffers/--no-reuse-buffers",
    default=None,
    show_default=False,
    help="In MoE backward images, dX is the receive buffer.",
)
trust_remote_code_option = click.option(
    "--trust-remote-code", is_flag=True, help="Run code from a model's own repository."
)
