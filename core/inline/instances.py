"""A patch edits a class, and a rule names instances. This joins the two at run time."""

from typing import Any

from schedproof.specs.errors import InputError

#: The end of the name of a class attribute that gives each matched path's options.
TABLE = "_by_inlined_path"


def bind_instances(model: Any) -> None:
    """Switches on the new bodies in the modules that the rules matched, with their options."""
    modules = dict(model.named_modules())
    for owner in dict.fromkeys(base for each in modules.values() for base in type(each).__mro__):
        for name, table in vars(owner).items():
            if not name.endswith(TABLE):
                continue
            for path, options in table.items():
                if not isinstance(modules.get(path), owner):
                    raise InputError(f"a rule matches {path}, which is no {owner.__name__} here")
                setattr(modules[path], name.removesuffix(TABLE), dict(options))
