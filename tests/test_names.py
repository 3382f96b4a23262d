"""A name that other modules can import means one thing in the whole package."""

import ast
import re
from collections import Counter

from tests.support.shared import ROOT

#: Names that are defined more than once: how often, and why.
REPEATS = {
    "Graph": (2, "0.2.0 pickled a fusion's under this name; a megakernel has one too"),
    "Lowering": (2, "one meaning: a kind's way to its plan"),
    "Operation": (2, "0.2.0 pickled a fusion's under this name; a trace has them too"),
    "Origin": (2, "the pipelines' is only there for pickles of 0.2.0"),
}


def test_no_class_or_alias_is_defined_twice():
    layers = ("specs", "proofs", "core", "harness")
    texts = (file.read_text() for layer in layers for file in (ROOT / layer).rglob("*.py"))
    counts = Counter(name for text in texts for name in defined(text))
    repeated = {name: count for name, count in counts.items() if count > 1}
    assert repeated == {name: count for name, (count, _) in REPEATS.items()}


def defined(text):
    for node in ast.parse(text).body:
        match node:
            case (
                ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ) if re.match("[A-Z][a-z]", name):
                yield name
