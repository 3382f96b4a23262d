"""Describes the public interface of whichever schedproof is installed, as plain data.

`record.py` runs this under the release, and the tests run it under today's code.
"""

import dataclasses
import enum
import inspect
import re
from importlib import import_module
from pathlib import Path
from unittest import mock

import click

from schedproof.cli.main import status_of

#: What the release wrote.
STORED = Path(__file__).parent / "v0_2_0"


def resolved(path):
    """The object at `module:attribute.attribute`."""
    module, _, attributes = path.partition(":")
    found = import_module(module)
    for name in attributes.split("."):
        found = getattr(found, name)
    return found


def parameters(function):
    """Each parameter as `[name, kind]`, or as `[name, kind, default]`."""
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [_text(p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The public methods, properties, fields and enum members that are ours."""
    names = (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )
    for base in cls.__mro__:
        if base.__module__.startswith("schedproof"):
            names |= {*vars(base), *getattr(base, "__struct_fields__", ())}
    protocols = {"__len__", "__iter__", "__bool__", "__call__", "__getitem__", "__enter__"}
    return sorted(name for name in names if not name.startswith("_") or name in protocols)


def commands():
    """Each command line, such as `schedproof plan moe`, with its parameters."""
    with mock.patch.object(click.Group, "make_context", autospec=True) as make_context:
        make_context.side_effect = click.exceptions.Exit(0)
        status_of([])
    return dict(_commands("schedproof", make_context.call_args.args[0]))


def _commands(line, command):
    yield line, [_flag(parameter.to_info_dict()) for parameter in command.params]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(f"{line} {name}", command.get_command(context, name))


def _flag(info):
    is_option = info["param_type_name"] == "option"
    return {
        "spellings": [*info["opts"], *info["secondary_opts"]] if is_option else ["(argument)"],
        "required": info["required"],
        "default": _text(info["default"]),
        "values": 0 if info.get("is_flag") else info["nargs"],
        "repeats": info["multiple"],
        "choices": list(info["type"].get("choices", ())),
    }


def _text(value):
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
