"""The flags that several commands take, and the flag that an option stands for."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, TypeVar

import click

from schedproof.cli.streams import write_out
from schedproof.kinds.options import (
    Choice,
    Count,
    Denial,
    Flag,
    OnePath,
    Option,
    Seconds,
    Share,
    Switch,
)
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


def complete_path(_: click.Context, __: click.Parameter, typed: str) -> list[Any]:
    """Leaves it to the shell. `click.Path` would too, but it also checks, in words of its own."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]


def complete_from(names: Callable[[], Iterable[str]]) -> Callable[..., list[str]]:
    return lambda _, __, typed: [name for name in names() if name.startswith(typed)]


def path_option(*names: str, metavar: str, **more: Any) -> Callable[[Function], Function]:
    return click.option(
        *names, metavar=metavar, callback=not_empty, shell_complete=complete_path, **more
    )


def path_argument(name: str, **more: Any) -> Callable[[Function], Function]:
    return click.argument(name, callback=not_empty, shell_complete=complete_path, **more)


def flags(*options: Option[Any], defaults: bool = False) -> Callable[[Function], Function]:
    """A flag for each of these that can have one.

    Without `defaults`, a flag that is left out is None if a project's key can stand in for it.
    """

    def declare(function: Function) -> Function:
        for option in reversed(options):
            if isinstance(option, Flag):
                default = option.default if defaults or not option.in_project else None
                function = _flag(option, default)(function)
        return function

    return declare


def given_flags(values: dict[str, Any]) -> dict[str, Any]:
    """Only those that were on the command line, so that they alone win over a project's keys."""
    return {name: value for name, value in values.items() if value not in (None, ())}


def refuse_comparing(flags: dict[str, Any], options: Iterable[Option[Any]]) -> None:
    """For a run with no baseline at all. A key may wait for one, but a flag is a mistake."""
    for option in options:
        if isinstance(option, Flag) and option.needs_baseline and option.asks(flags):
            raise InputError(f"--{option.key} needs a baseline: give --against")


def _flag(option: Flag[Any], default: object) -> Callable[[Function], Function]:
    name = f"--{option.key}"
    declare = partial(click.option, metavar=option.metavar, help=option.help, default=default)
    match option:
        case Denial():
            both = f"{name}/--no-{option.key}"
            return declare(both, option.name, callback=_denied, show_default=False)
        case Switch(in_project=True):  # the key may be true, so there has to be a way back
            return declare(f"{name}/--no-{option.key}", show_default=False)
        case Switch():
            return declare(name, is_flag=True, show_default=False)
        case Choice():
            return declare(name, type=_LateChoice(option.names))
        case Count():
            return declare(name, type=POSITIVE)
        case Seconds():
            return declare(name, type=float)
        case Share():
            return declare(name, type=click.FloatRange(min=0))
        case OnePath():
            return declare(name, callback=not_empty, shell_complete=complete_path)
    raise TypeError(f"{type(option).__name__} has no flag")


def _denied(_: click.Context, __: click.Parameter, value: bool | None) -> bool | None:
    return None if value is None else not value


class _LateChoice(click.Choice[str]):
    """Asks for the names only when the flag is used or shown in the help."""

    case_sensitive = True

    def __init__(self, names: Callable[[], Iterable[str]]) -> None:
        self._names = names

    @cached_property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._names())
