"""The groups cover the code that decides verdicts, and name only code that exists."""

import ast
import re
import tomllib
from pathlib import Path

from tests.support.shared import ROOT

TARGETS = [
    target
    for group in sorted(Path(__file__).parent.glob("*.toml"))
    for target in tomllib.loads(group.read_text())["targets"].items()
]
#: Makes a claim or a verdict, changes one in a report, or acts on one.
DECIDES = re.compile(r"\bVerdict\.[A-Z]|\b(Claim|withdraw|amend)\(")
#: Files that match, and yet pass or fail nothing.
ONLY_TELL = {
    "harness/frontends/compiling.py": "raises or warns after `checked` has refused an output",
    "harness/running/sweep/table.py": "names the undecided claims in a row",
    "harness/writers/annotations.py": "words the undecided claims for a CI system",
    "proofs/blame/__init__.py": "says whether to look for a finding's cause",
    "specs/advice.py": "words the next step for an unknown claim",
}


def test_each_file_that_decides_a_verdict_is_in_a_group():
    layers = ("specs", "proofs", "harness")
    files = (file for layer in layers for file in (ROOT / layer).rglob("*.py"))
    deciding = {str(f.relative_to(ROOT)) for f in files if DECIDES.search(f.read_text())}
    assert "proofs/plan/check.py" in deciding
    assert deciding.difference(path for path, _ in TARGETS) == ONLY_TELL.keys()


def test_each_function_that_a_group_names_exists():
    def functions(parent, prefix=""):
        for node in parent.body:
            if isinstance(node, ast.FunctionDef):
                yield prefix + node.name
            elif isinstance(node, ast.ClassDef):
                yield from functions(node, f"{node.name}.")

    for path, names in TARGETS:
        defined = {"*", *functions(ast.parse((ROOT / path).read_text()))}
        assert {name.removeprefix("-") for name in names} - defined == set(), path
