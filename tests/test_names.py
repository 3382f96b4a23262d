"""A name that other modules can import means one thing in the whole package."""

import ast
import pickle
import re
from collections import Counter
from importlib import import_module

import pytest

from tests.support.shared import ROOT

#: Names that are defined more than once: how often, and why.
REPEATS = {
    "Block": (2, "0.2.0's name for MSCCL's ThreadBlock; the recorder has one too"),
    "Graph": (2, "0.2.0 pickled a fusion's under this name; a megakernel has one too"),
    "Lowering": (2, "one meaning: a kind's way to its plan"),
    "Operation": (2, "0.2.0 pickled a fusion's under this name; a trace has them too"),
    "Origin": (2, "the pipelines' is only there for pickles of 0.2.0"),
    "Unmodelled": (2, "0.2.0's name for a fusion's NotModelled; a trace has one too"),
}


def test_no_class_or_alias_is_defined_twice():
    layers = ("specs", "proofs", "core", "harness")
    files = (file for layer in layers for file in (ROOT / layer).rglob("*.py"))
    # The release's runtime is only text for old bundles, and has to keep its names.
    texts = (f.read_text() for f in files if f != ROOT / "core/inline/version1/runtime.py")
    counts = Counter(name for text in texts for name in defined(text))
    repeated = {name: count for name, count in counts.items() if count > 1}
    assert repeated == {name: count for name, (count, _) in REPEATS.items()}


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("schedproof.specs.msccl.algorithm", "Block", "ThreadBlock"),
        ("schedproof.proofs.fusion.sites", "Unmodelled", "NotModelled"),
    ],
)
def test_a_class_that_was_renamed_is_still_found_by_its_released_name(module, old, new):
    pickled = f"c{module}\n{old}\n.".encode()
    assert pickle.loads(pickled) is getattr(import_module(module), new)


def defined(text):
    for node in ast.parse(text).body:
        match node:
            case (
                ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ) if re.match("[A-Z][a-z]", name):
                yield name
