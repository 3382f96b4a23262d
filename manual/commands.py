"""The page of commands, from the definitions that `--help` prints."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module

import click

from manual.markdown import escaped, table
from schedproof.cli.main import _COMMANDS

_COMPLETION = """\
```sh
eval "$(_SCHEDPROOF_COMPLETE=bash_source schedproof)"    # ~/.bashrc
eval "$(_SCHEDPROOF_COMPLETE=zsh_source schedproof)"     # ~/.zshrc, after compinit
_SCHEDPROOF_COMPLETE=fish_source schedproof | source     # ~/.config/fish/config.fish
```"""


def paragraphs() -> Iterator[str]:
    commands = list(contexts())
    yield "# Commands"
    yield (
        "Each command prints its part of this page with `--help`, and `schedproof --version`\n"
        "prints the version. [Reports](reports.md) explains the output, the exit statuses and the\n"
        "settings that a project can keep in `pyproject.toml`."
    )
    yield table(("Command", "Task"), map(_overview, commands))
    for context in commands:
        command, name = context.command, context.command_path
        yield f"## `{name}`"
        yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield escaped(inspect.cleandoc(command.help or "").replace("\b\n", ""))
        if options := list(_options(context)):
            yield table(("Option", "Meaning"), options)
    yield "## Shell completion"
    yield "To complete commands with the Tab key, add one of these to your shell's start-up file:"
    yield _COMPLETION


def contexts() -> Iterator[click.Context]:
    """One for each command that does something, such as `plan moe`, and none for a group."""
    root = click.Context(click.Group(), info_name="schedproof")
    for name in _COMMANDS:
        yield from _leaves(getattr(import_module(f"schedproof.cli.{name}"), name), root)


def _leaves(command: click.Command, parent: click.Context) -> Iterator[click.Context]:
    context = click.Context(command, parent, command.name, **command.context_settings)
    if isinstance(command, click.Group):
        for child in command.commands.values():
            yield from _leaves(child, context)
    else:
        yield context


def _overview(context: click.Context) -> tuple[str, str]:
    name = context.command_path
    summary = context.command.get_short_help_str(limit=200)
    return f"[`{name}`](#{name.replace(' ', '-')})", escaped(summary)


def _options(context: click.Context) -> Iterator[tuple[str, str]]:
    for option in context.command.params:
        if not isinstance(option, click.Option) or option.hidden or "--help" in option.opts:
            continue
        spelling = ", ".join(f"`{name}`" for name in (*option.opts, *option.secondary_opts))
        meaning = [escaped(option.help or "")]
        if not option.is_flag:
            value = option.make_metavar(context).removesuffix(" RANGE")
            # A list of choices is too wide for the first column.
            if listed := re.match(r"\[(.*\|.*)\]", value):
                choices = ", ".join(f"`{choice}`" for choice in listed[1].split("|"))
                meaning.append(f"The choices are {choices}.")
                value = value.replace(listed[0], "CHOICE")
            spelling = f"{spelling[:-1]} {value}`"
        if default := option.get_help_extra(context).get("default"):
            meaning.append(f"The default is `{default}`.")
        if option.required:
            meaning.append("It is required.")
        yield spelling, " ".join(meaning)
