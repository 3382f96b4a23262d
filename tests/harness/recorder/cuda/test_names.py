"""Fails when torch gains, loses or changes a name that the stand-ins cover.

After a change of torch, decide for each line of the difference whether it needs a stand-in, may
be listed in `names.py`, or stays unmodelled. Then run this file as a script to rewrite the list.
"""

import inspect
import pkgutil
import re
from importlib import import_module

import pytest
import torch

from schedproof.recorder.cuda import generators, streams
from schedproof.recorder.cuda.names import MODELLED, public_names
from tests.support.shared import ROOT

LIST = ROOT / "tests" / "data" / "cuda_names.txt"
STAND_INS = {
    torch.Stream: streams.GenericStream,
    torch.Event: streams.GenericEvent,
    torch.cuda.Stream: streams.Stream,
    torch.cuda.Event: streams.Event,
    torch.Generator: generators.DeviceGenerator,
}


def parameters(function):
    """Names, kinds and which have defaults. A C++ function may give none."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    words = (
        f"{stars.get(p.kind.name, '')}{p.name}{'' if p.default is p.empty else '='}"
        for p in signature.parameters.values()
    )
    return f"({', '.join(words)})"


def members(kind):
    return [name for name in dir(kind) if not name.startswith("_")]


def bindings(function):
    """The private bindings that it calls, which are what most stand-ins replace."""
    try:
        source = inspect.getsource(function)
    except (TypeError, OSError):
        return []
    return sorted(set(re.findall(r"_C\.(_(?:cuda|accelerator)_\w+)\(", source)))


def lines():
    for package in (torch.cuda, torch.accelerator):
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                yield f"module {package.__name__}.{module.name}"
    for module, modelled in MODELLED.items():
        for name, value in public_names(import_module(module)):
            if name in modelled.split():
                yield " ".join([f"modelled {module}.{name}{parameters(value)}", *bindings(value)])
            else:
                yield f"unmodelled {module}.{name}"
    for kind in STAND_INS:
        for name in members(kind):
            signature = parameters(getattr(kind, name))
            yield f"member {kind.__module__}.{kind.__name__}.{name}{signature}"


def test_torch_has_the_names_that_were_reviewed():
    assert list(lines()) == LIST.read_text().splitlines()


def test_every_listed_name_exists():
    for module, names in MODELLED.items():
        assert [name for name in names.split() if not hasattr(import_module(module), name)] == []


@pytest.mark.parametrize(("real", "stand_in"), STAND_INS.items())
def test_a_stand_in_has_every_member_with_the_same_parameters(real, stand_in):
    source = "".join(inspect.getsource(k) for k in stand_in.__mro__ if "schedproof" in k.__module__)
    for name in members(real):
        assert re.search(rf"def {name}\(|\b{name}\b.* = ", source), name
        if inspect.isfunction(getattr(real, name)):
            assert parameters(getattr(stand_in, name)) == parameters(getattr(real, name))


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in lines()))
