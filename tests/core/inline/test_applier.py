import difflib
import sys
from types import SimpleNamespace

import pytest

from schedproof import InputError
from schedproof.core.inline import (
    ClassMarkerPatch,
    ClassRemovalPatch,
    ConstructorReplacePatch,
    ForwardBodyPatch,
    ForwardExtractPatch,
    ImportPatch,
    InlinePatchSet,
    apply_patches,
)
from schedproof.core.inline.applier import absolute_imports

SOURCE = """\
from math import log2   # odd   spacing stays


class Größe:
    def __init__(self):
        self.näme = "größe"; self.part = dict(a = 1)

    def run(self, x):
        return x + 1
"""
DOUBLE = ForwardExtractPatch("Größe", "run", "return 2 * self._run_impl(x)")


def patched(**patches):
    return apply_patches(SOURCE, InlinePatchSet(**patches))


def instance(**patches):
    scope = {}
    exec(patched(**patches), scope)
    return scope["Größe"]()


def test_a_method_of_any_name_keeps_its_original():
    assert instance(forward_extracts=[DOUBLE]).run(1) == 4


def test_only_what_a_patch_names_changes():
    text = patched(forward_bodies=[ForwardBodyPatch("Größe", "run", "y = x\n\nreturn y")])
    diff = difflib.ndiff(SOURCE.splitlines(), text.splitlines())
    assert [line for line in diff if line[0] == "-"] == ["-         return x + 1"]
    assert "y = x\n\n" in text


@pytest.mark.parametrize(
    ("patches", "message"),
    [
        ({"forward_extracts": [ForwardExtractPatch("Other", "run", "pass")]}, "no class Other"),
        ({"forward_bodies": [ForwardBodyPatch("Größe", "forward", "pass")]}, "no method forward"),
        ({"class_markers": [ClassMarkerPatch("Other", "a", 1)]}, "no class Other"),
        ({"class_removals": [ClassRemovalPatch("Other", "New")]}, "no class Other"),
        ({"constructor_replaces": [ConstructorReplacePatch("list", "set")]}, "has no `self"),
    ],
)
def test_a_patch_that_finds_nothing_raises(patches, message):
    with pytest.raises(InputError, match=message):
        patched(**patches)


def test_a_second_application_is_refused():
    patches = InlinePatchSet(forward_extracts=[DOUBLE])
    with pytest.raises(InputError, match="patched already"):
        apply_patches(apply_patches(SOURCE, patches), patches)


def test_a_name_is_not_imported_just_because_a_longer_one_is():
    text = patched(imports=[ImportPatch("math", ("log", "log2"))])
    assert "from math import log\n" in text
    assert text.count("log2") == 1


def test_an_edit_lands_rightly_on_a_line_that_is_not_ascii():
    wrap = ConstructorReplacePatch("dict", "dict", "wrap_source", (("b", "2"),), ("part",))
    made = instance(constructor_replaces=[wrap])
    assert vars(made) == {"näme": "größe", "part": {"module": {"a": 1}, "b": 2}}


def test_a_markers_text_stays_text():
    text = '"""\nraise SystemExit'
    assert instance(class_markers=[ClassMarkerPatch("Größe", "note", text)]).note == text


def test_a_models_own_files_are_imported_from_a_package_that_is_no_python_name(monkeypatch):
    package, names = "transformers_modules.own.7e", {}
    monkeypatch.setitem(sys.modules, f"{package}.parts", SimpleNamespace(a=1, b=2))
    exec(absolute_imports("from .parts import (\n    a,\n    b as c,\n); d = 3\n", package), names)
    assert [names.get(name) for name in "abcd"] == [1, None, 2, 3]
    with pytest.raises(InputError, match="list the names"):
        absolute_imports("from .parts import *\n", package)
